#include "runtime/journal.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

namespace tenun {

void Journal::add(Variable& variable, const Tensor& before, Write kind, const std::optional<Step>& step) {
  const bool is_noted = kind != Write::Plain && !entries_.empty() &&
                        entries_.back().variable.lock().get() == &variable &&
                        entries_.back().before.lock().value_ == before.value_;
  if (is_noted && !entries_.back().pinned) entries_.pop_back();

  Entry entry{variable.weak_from_this(), next_number_++, WeakTensor(before), {}, {}, {}};
  if (kind != Write::Plain) entry.pass = pass_;
  if (kind != Write::Pass && step && variable.birth_ <= step->time) entry.step = step->number;
  const Tensor after = variable.get();
  const bool cannot_fail = !after || (after.value_->stored.buffer && !after.value_->failure);
  if (!entry.pass && !entry.step && cannot_fail) return forget(variable);

  // One old value is enough to undo all writes of a pass or of a step.
  if (kind == Write::Statistic && variable.pinned_in_pass_ != pass_) {
    variable.pinned_in_pass_ = pass_;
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

/// Walks back through each variable's writes for as long as they are selected. The result is the earliest old value on
/// that way which still exists and is sound.
std::vector<Journal::Entry*> Journal::find(const Selection& selection) {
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
    const bool has_failed = written.failure && variable->birth_ < written.failure->time;
    const bool is_in_passes = selection.first_pass && entry.pass >= selection.first_pass;
    const bool is_in_step = selection.step && entry.step == selection.step;
    walk.has_ended = !has_failed && !is_oversized(written) && !is_in_passes && !is_in_step;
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

bool Journal::undo(const Selection& selection, std::vector<Action>& due) {
  bool undoes_pass = false;
  std::map<std::shared_ptr<Variable>, int64_t> first_undone;
  for (const Entry* entry : find(selection)) {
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
  while (selection.first_pass && !actions_.empty() && actions_.back().first >= *selection.first_pass) {
    due.push_back(std::move(actions_.back().second));
    actions_.pop_back();
    undoes_pass = true;
  }
  return undoes_pass;
}

void Journal::pin(const Selection& selection) {
  for (Entry* entry : find(selection)) entry->pinned = entry->before.lock();
}

void Journal::unpin(int64_t step) {
  for (Entry& entry : entries_) {
    const bool ends_with_step = entry.step ? entry.step == step : entry.pass.has_value();
    if (ends_with_step && entry.pinned && entry.pinned.value_->node >= 0) entry.pinned = {};
  }
}

void Journal::commit(bool has_failed) {
  const auto is_done = [&](const Entry& entry) {
    const std::shared_ptr<Variable> variable = entry.variable.lock();
    if (!variable || entry.number < variable->first_entry_) return true;
    const Tensor value = variable->get();
    const bool may_be_undone = has_failed || (value && value.value_->failure);
    // A step is undone with the pass that ended before it.
    if (entry.pinned) return !may_be_undone && !entry.step && entry.pass < pass_ - 1;
    if (!may_be_undone && !entry.step && !entry.pass) {
      variable->first_entry_ = entry.number;
      variable->pinned_in_pass_ = -1;
    }
    return true;
  };
  std::erase_if(entries_, is_done);
  if (!has_failed) std::erase_if(actions_, [&](const auto& action) { return action.first < pass_; });
}

void Journal::commit_step(int64_t step) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.step ? entry.step == step : entry.pass.has_value(); });
  actions_.clear();
  end_pass();
}

void Journal::forget_step(int64_t step) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.step == step; });
}

std::vector<Tensor> Journal::written(std::optional<int64_t> step) const {
  std::vector<Tensor> values;
  for (const Entry& entry : entries_) {
    const std::shared_ptr<Variable> variable = !step || entry.step == step ? entry.variable.lock() : nullptr;
    if (Tensor value = variable ? variable->get() : Tensor()) values.push_back(std::move(value));
  }
  return values;
}

}  // namespace tenun
