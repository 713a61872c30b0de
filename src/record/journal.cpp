#include "record/journal.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <utility>

namespace tenun {
namespace {

bool may_undo(const Journal::Thread& thread, const std::weak_ptr<Journal::Thread>& writer) {
  const std::shared_ptr<Journal::Thread> alive = writer.lock();
  return !alive || alive.get() == &thread;
}

bool is_recent(std::optional<int64_t> pass, const std::weak_ptr<Journal::Thread>& writer) {
  const std::shared_ptr<Journal::Thread> alive = writer.lock();
  return alive && pass >= alive->last_pass;
}

}  // namespace

const std::shared_ptr<Journal::Thread>& Journal::thread() {
  thread_local std::shared_ptr<Thread> own;
  if (!own) {
    own = std::make_shared<Thread>();
    own->last_pass = passes_begun_++;
    own->pass = passes_begun_++;
  }
  return own;
}

void Journal::end_pass() {
  Thread& own = *thread();
  own.last_pass = own.pass;
  own.pass = passes_begun_++;
}

void Journal::end_backward_pass(Variables gradients) {
  for (FirstGradients& first : first_gradients_) {
    if (first.pass == thread()->pass) first.gradients = gradients;
  }
  thread()->gradients = std::move(gradients);
  end_pass();
}

void Journal::replace(Variable& variable, const Tensor& before, Write kind, const std::optional<Step>& step) {
  const auto is_of_variable = [&](const Entry& entry) { return entry.variable.lock().get() == &variable; };
  const auto last = std::ranges::find_if(entries_.rbegin(), entries_.rend(), is_of_variable);
  const bool is_noted = last != entries_.rend() && last->before.lock().value_ == before.value_;
  if (is_noted && !last->pinned) entries_.erase(std::prev(last.base()));
  add(variable, before, kind, step);
}

void Journal::add(Variable& variable, const Tensor& before, Write kind, const std::optional<Step>& step) {
  const std::shared_ptr<Thread>& own = thread();
  const bool repeats = kind == Write::Statistic && variable.pinned_in_pass_ == own->pass;
  if (repeats && before.value_->stored.buffer && !step) end_pass();

  Entry entry{variable.weak_from_this(), next_number_++, WeakTensor(before), {}, {}, {}, own};
  if (kind != Write::Plain) entry.pass = own->pass;
  if (kind != Write::Pass && step && variable.birth_ <= step->time) entry.step = step->number;
  const Tensor after = variable.get();
  const bool cannot_fail = !after || (after.value_->stored.buffer && !after.value_->failure);
  if (!entry.pass && !entry.step && cannot_fail) return forget(variable);

  // One old value is enough to undo all writes of a pass or of a step.
  if (kind == Write::Statistic && variable.pinned_in_pass_ != own->pass) {
    variable.pinned_in_pass_ = own->pass;
    entry.pinned = before;
  }
  if (entry.step && variable.pinned_in_step_ != *entry.step) {
    variable.pinned_in_step_ = *entry.step;
    entry.pinned = before;
  }
  entries_.push_back(std::move(entry));
}

void Journal::forget(Variable& variable) const {
  variable.first_entry_ = next_number_;
  variable.pinned_in_pass_ = -1;
  variable.pinned_in_step_ = -1;
}

bool Journal::has_failed(const std::weak_ptr<Variable>& variable) {
  const std::shared_ptr<Variable> alive = variable.lock();
  const Tensor value = alive ? alive->get() : Tensor();
  return value && value.value_->failure;
}

/// Walks back through each variable's writes for as long as they are selected. The result is the earliest old value on
/// that way which still exists and is sound.
std::vector<Journal::Entry*> Journal::find(const Thread& owner, const Selection& selection) {
  struct Walk {
    Tensor value;  ///< What the entry at hand wrote.
    Entry* found = nullptr;
    bool has_ended = false;
  };
  const auto is_oversized = [&](const Tensor::Value& value) {
    return selection.oversized != nullptr && !value.stored.buffer && value.node >= 0 &&
           (*selection.oversized)[value.node];
  };
  std::map<std::shared_ptr<Variable>, Walk> walks;
  for (Entry& entry : std::views::reverse(entries_)) {
    const std::shared_ptr<Variable> variable = entry.variable.lock();
    if (!variable || entry.number < variable->first_entry_) continue;
    Walk& walk = walks.try_emplace(variable, Walk{variable->get()}).first->second;
    if (walk.has_ended || !walk.value) continue;

    const Tensor::Value& written = *walk.value.value_;
    // What was made after the call that failed has no earlier state to go back to.
    const bool is_spoiled = written.failure && variable->birth_ < written.failure->time;
    const bool is_in_passes = selection.first_pass && entry.pass >= selection.first_pass && !entry.thread.expired();
    const bool is_in_step = selection.step && entry.step == selection.step;
    const bool is_selected = is_spoiled || is_oversized(written) || is_in_passes || is_in_step;
    walk.has_ended = !is_selected || !may_undo(owner, entry.thread);
    const Tensor before = entry.before.lock();
    if (walk.has_ended || !before) continue;
    walk.value = before;
    if (!before.value_->failure && !is_oversized(*before.value_)) walk.found = &entry;
  }
  std::vector<Entry*> found;
  for (const Walk& walk : std::views::values(walks)) {
    if (walk.found != nullptr) found.push_back(walk.found);
  }
  return found;
}

std::optional<int64_t> Journal::pass_at_fault(const Thread& owner, int64_t reach) {
  std::set<int64_t> passes;
  if (owner.unthrown && owner.unthrown->pass >= reach) passes.insert(owner.unthrown->pass);
  std::set<std::shared_ptr<Variable>> restorable;
  for (const Entry* entry : find(owner, {})) {
    restorable.insert(entry->variable.lock());
    if (entry->pass && !entry->thread.expired()) passes.insert(*entry->pass);
  }
  const auto was_never_sound = [&](const std::weak_ptr<Variable>& gradient) {
    return has_failed(gradient) && !restorable.contains(gradient.lock());
  };
  for (const FirstGradients& first : first_gradients_) {
    const bool is_own = first.thread.lock().get() == &owner;
    if (is_own && std::ranges::any_of(first.gradients, was_never_sound)) passes.insert(first.pass);
  }
  return passes.empty() ? std::nullopt : std::optional(*passes.begin());
}

bool Journal::undo(const Selection& selection, std::vector<Action>& due) {
  bool undoes_pass = false;
  std::map<std::shared_ptr<Variable>, int64_t> first_undone;
  for (const Entry* entry : find(*thread(), selection)) {
    const std::shared_ptr<Variable> variable = entry->variable.lock();
    if (!variable) continue;
    variable->exchange(entry->before.lock());
    variable->pinned_in_pass_ = -1;
    first_undone.emplace(variable, entry->number);
    undoes_pass = undoes_pass || entry->pass;
  }
  std::erase_if(entries_, [&](const Entry& entry) {
    const auto first = first_undone.find(entry.variable.lock());
    return first != first_undone.end() && entry.number >= first->second;
  });
  const auto is_undone = [&](const FirstGradients& first) {
    return selection.first_pass && first.pass >= *selection.first_pass && first.thread.lock() == thread();
  };
  for (FirstGradients& first : first_gradients_) {
    if (is_undone(first)) due.push_back(std::move(first.drop));
  }
  return std::erase_if(first_gradients_, is_undone) > 0 || undoes_pass;
}

void Journal::pin(bool has_failures) {
  if (!has_failures && !awaits_error_ && !thread()->unthrown) return;
  std::set<std::shared_ptr<Thread>> writers = {thread()};
  for (Entry& entry : entries_) {
    entry.awaits_error = false;
    if (std::shared_ptr<Thread> writer = entry.thread.lock()) writers.insert(std::move(writer));
  }
  awaits_error_ = false;
  for (const std::shared_ptr<Thread>& writer : writers) {
    for (const Selection& selection : {Selection{}, Selection{pass_at_fault(*writer, writer->last_pass)}}) {
      for (Entry* entry : find(*writer, selection)) {
        entry->pinned = entry->before.lock();
        entry->awaits_error = true;
        awaits_error_ = true;
      }
    }
  }
}

void Journal::unpin(int64_t step) {
  for (Entry& entry : entries_) {
    if (!entry.pinned || entry.pinned.value_->node < 0) continue;
    const bool ends_with_step = entry.step ? entry.step == step : entry.pass && entry.thread.lock() == thread();
    if (ends_with_step) entry.pinned = {};
  }
}

void Journal::commit() {
  const auto is_done = [&](const Entry& entry) {
    const std::shared_ptr<Variable> variable = entry.variable.lock();
    if (!variable || entry.number < variable->first_entry_) return true;
    // A step is undone with the pass that ended before it.
    if (entry.pinned) return !entry.awaits_error && !entry.step && !is_recent(entry.pass, entry.thread);
    if (!entry.step && !entry.pass && !has_failed(entry.variable)) {
      variable->first_entry_ = entry.number;
      variable->pinned_in_pass_ = -1;
    }
    return true;
  };
  std::erase_if(entries_, is_done);
  std::erase_if(first_gradients_, [](const FirstGradients& first) {
    return !is_recent(first.pass, first.thread) && std::ranges::none_of(first.gradients, has_failed);
  });
}

void Journal::commit_step(int64_t step) {
  const std::shared_ptr<Thread>& own = thread();
  std::erase_if(entries_, [&](const Entry& entry) {
    return entry.step ? entry.step == step : entry.pass && !entry.awaits_error && entry.thread.lock() == own;
  });
  std::erase_if(first_gradients_, [&](const FirstGradients& first) {
    return first.thread.lock() == own && std::ranges::none_of(first.gradients, has_failed);
  });
  own->gradients.clear();
  end_pass();
}

void Journal::forget_step(int64_t step) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.step == step; });
}

std::vector<Tensor> Journal::written(std::optional<int64_t> step) {
  std::vector<Tensor> values;
  for (const Entry& entry : entries_) {
    const bool is_selected = step ? entry.step == step : may_undo(*thread(), entry.thread);
    const std::shared_ptr<Variable> variable = is_selected ? entry.variable.lock() : nullptr;
    if (Tensor value = variable ? variable->get() : Tensor()) values.push_back(std::move(value));
  }
  return values;
}

std::vector<Tensor> Journal::written_by_last_pass() {
  Variables variables = thread()->gradients;
  for (const Entry& entry : entries_) {
    if (entry.pass == thread()->last_pass) variables.push_back(entry.variable);
  }
  std::vector<Tensor> values;
  for (const std::weak_ptr<Variable>& weak : variables) {
    const std::shared_ptr<Variable> variable = weak.lock();
    if (Tensor value = variable ? variable->get() : Tensor()) values.push_back(std::move(value));
  }
  return values;
}

}  // namespace tenun
