// The recorder's part that writes variables, and undoes the writes after an error.

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "execute/origin.h"
#include "platform/error.h"
#include "record/recorder.h"

namespace tenun {
namespace {

/// Where not even this fits, the pending writes are not what fills the device.
constexpr int64_t kMinOversizedBytes = int64_t{1} << 20;

struct OpenStep {
  Journal::Step step;
  int64_t last_pass = 0;  ///< When it began.
  std::vector<Journal::Action> actions = {};
  bool is_out_of_memory = false;
};

thread_local std::optional<OpenStep> open_step;

std::optional<Journal::Step> current_step() { return open_step ? std::optional(open_step->step) : std::nullopt; }

/// By node, the memory that it may take when the graph's outputs are computed.
Sizes bytes_needed(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  Sizes bytes(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (live[id] && graph[id].op != Op::Input && graph[id].op != Op::View) bytes[id] = graph[id].type.bytes();
  }
  for (const NodeId id : graph.outputs) bytes[id] = graph[id].type.bytes();
  return bytes;
}

/// Marks the largest values that the graph's outputs need, and all that is computed from them, unless they are small.
bool mark_largest(const Graph& graph, std::vector<bool>& oversized) {
  const Sizes bytes = bytes_needed(graph);
  const int64_t largest = std::ranges::max(bytes);
  if (largest < kMinOversizedBytes) return false;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto is_oversized = [&](NodeId operand) -> bool { return oversized[operand]; };
    if (2 * bytes[id] >= largest || std::ranges::any_of(graph[id].operands, is_oversized)) oversized[id] = true;
  }
  return true;
}

}  // namespace

void Variable::set(Tensor value, Write kind) {
  Recorder& recorder = Recorder::instance();
  if (std::unique_lock lock(mutex_); !value_) {
    birth_ = recorder.time();
    value_ = std::move(value);
    return;
  }
  recorder.write(*this, std::move(value), kind);
}

void Variable::succeed(const Variable& earlier) {
  Recorder& recorder = Recorder::instance();
  const Recorder::Lock lock(recorder);
  const Tensor before = earlier.get();
  if (!before || !get()) return;
  birth_ = std::min(birth_, earlier.birth_);
  recorder.journal_.add(*this, before, Write::Plain, std::nullopt);
}

Recorder::Lock::~Lock() {
  if (recorder_.due_actions_.empty()) {
    recorder_.mutex_.unlock();
    return;
  }
  const std::vector<Journal::Action> due = std::exchange(recorder_.due_actions_, {});
  recorder_.mutex_.unlock();
  for (const Journal::Action& action : due) action();
}

void Recorder::write(Variable& variable, Tensor value, Write kind) {
  const Lock lock(*this);
  const Tensor before = variable.exchange(std::move(value));
  note_write(kind);
  // An operator such as `one_hot` makes its result by a checked write into zeros, which must not pass for the result.
  const bool is_checked_write =
      !pending_.requirements.empty() && pending_.requirements.back().origin == OriginScope::known();
  if (is_checked_write && variable.birth_ > pending_.start_time) variable.birth_ = time();
  if (before) journal_.add(variable, before, kind, current_step());
}

void Recorder::reclassify_write(Variable& variable, const Tensor& before, Write kind) {
  const Lock lock(*this);
  journal_.replace(variable, before, kind, current_step());
}

void Recorder::on_undo(Journal::Action action) {
  const Lock lock(*this);
  journal_.add(std::move(action));
}

void Recorder::on_abandoned_step(Journal::Action action) {
  if (open_step) open_step->actions.push_back(std::move(action));
}

bool Recorder::is_in_step() { return open_step.has_value(); }

void Recorder::begin_step() {
  const Lock lock(*this);
  open_step = {{steps_begun_++, time()}, journal_.thread()->last_pass};
}

void Recorder::end_step() {
  if (!open_step) return cut();
  std::vector<Journal::Action> actions;  // What they hold is released after the lock.
  const Lock lock(*this);
  const int64_t step = open_step->step.number;
  journal_.unpin(step);
  std::exception_ptr finding;
  try {
    do {
      throw_unthrown();
      for (const Tensor& value : journal_.written(step)) {
        if (!value.value_->failure) continue;
        const int64_t last_pass = open_step->last_pass;
        throw_failure(value.value_->failure, journal_.pass_at_fault(last_pass).value_or(last_pass));
      }
    } while (!try_run_pending(finding));
  } catch (const OutOfMemoryError& error) {
    throw_out_of_memory(error, false);
  }
  journal_.commit_step(step);
  actions = std::move(open_step->actions);
  open_step.reset();
  if (finding) std::rethrow_exception(finding);
}

bool Recorder::abandon_step() {
  if (!open_step) return false;
  const Lock lock(*this);
  OpenStep open = std::move(*open_step);
  open_step.reset();
  ++errors_thrown_;
  Journal::Selection selection{.step = open.step.number};
  if (open.is_out_of_memory) selection.first_pass = open.last_pass;
  journal_.undo(selection, due_actions_);
  if (open.is_out_of_memory) undo_oversized_writes();
  journal_.forget_step(open.step.number);
  for (Journal::Action& action : std::views::reverse(open.actions)) due_actions_.push_back(std::move(action));
  return true;
}

void Recorder::abandon_pass() {
  const bool is_tracing = &builder_for({}) != this;
  if (is_tracing) return;
  const Lock lock(*this);
  Journal::Thread& thread = *journal_.thread();
  // An earlier batch's error is still to come, and will undo this pass with its own.
  const bool has_earlier_error = journal_.pass_at_fault(thread.pass).value_or(thread.pass) < thread.pass;
  if (!has_earlier_error) journal_.undo({.first_pass = thread.pass}, due_actions_);
  if (thread.unthrown && thread.unthrown->pass == thread.pass) thread.unthrown = nullptr;
  relieve_requirements(Requirement::Duty::Spoil, thread.pass);
}

void Recorder::relieve_requirements(Requirement::Duty duty, int64_t first_pass) {
  for (Requirement& requirement : pending_.requirements) {
    const bool is_given_up = requirement.thread == journal_.thread() && requirement.failure.pass >= first_pass;
    if (is_given_up) requirement.duty = std::min(requirement.duty, duty);
  }
}

/// A finished pass stands while it has gradients, none of which has failed: the program may yet step with them.
void Recorder::throw_from_read(const std::shared_ptr<const Failure>& failure) {
  const Journal::Thread& thread = *journal_.thread();
  const bool has_gradients = !std::ranges::all_of(thread.gradients, &std::weak_ptr<Variable>::expired);
  throw_failure(failure, journal_.pass_at_fault(has_gradients ? thread.pass : thread.last_pass));
}

void Recorder::throw_unthrown() {
  const Journal::Thread& thread = *journal_.thread();
  if (!thread.unthrown) return;
  throw_failure(thread.unthrown, journal_.pass_at_fault(open_step ? open_step->last_pass : thread.last_pass));
}

void Recorder::throw_failure(const std::shared_ptr<const Failure>& failure, std::optional<int64_t> first_pass) {
  const std::exception_ptr error = failure->error;
  journal_.undo({.first_pass = first_pass}, due_actions_);
  journal_.thread()->unthrown = nullptr;
  relieve_requirements(Requirement::Duty::Spoil);
  ++errors_thrown_;
  std::rethrow_exception(error);
}

std::vector<NodeId> Recorder::pending_nodes(const std::vector<Tensor>& tensors) {
  std::vector<NodeId> nodes;
  for (const Tensor& tensor : tensors) {
    if (tensor.value_->is_pending()) nodes.push_back(tensor.value_->node);
  }
  std::ranges::sort(nodes);
  nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
  return nodes;
}

/// Finds out by computing its gradients and statistics.
bool Recorder::last_pass_fits() {
  try {
    while (!try_run_alone(pending_nodes(journal_.written_by_last_pass()))) continue;
  } catch (const OutOfMemoryError&) {
    return false;
  }
  return true;
}

/// Of all passes, for the outputs that did not fit.
bool Recorder::last_pass_needs_most() {
  const Sizes bytes = bytes_needed(pending_.graph.graph());
  std::map<int64_t, int64_t> bytes_by_pass;
  for (NodeId id = 0; id < pending_.graph.size(); ++id) bytes_by_pass[pending_.values[id]->pass] += bytes[id];
  const int64_t most = std::ranges::max(std::views::values(bytes_by_pass));
  return bytes_by_pass[journal_.thread()->last_pass] == most;
}

void Recorder::throw_out_of_memory(const OutOfMemoryError& error, bool ends_pass) {
  relieve_requirements(Requirement::Duty::ThrowIfLive);
  ++errors_thrown_;
  const Journal::Thread& thread = *journal_.thread();
  bool was_training = journal_.undo({.first_pass = thread.pass}, due_actions_) || ends_pass;
  const bool was_running_graph = !pending_.graph.outputs().empty();
  if (was_running_graph && (was_training ? !last_pass_fits() : last_pass_needs_most()))
    was_training = journal_.undo({.first_pass = thread.last_pass}, due_actions_) || was_training;
  if (open_step) {
    open_step->is_out_of_memory = true;
  } else if (was_training) {
    undo_oversized_writes();
  } else {
    throw OutOfMemoryError(error);
  }
  throw OutOfMemoryError(
      "{}. The training step was undone, as were other writes in place that cannot be computed. Drop the loss before "
      "going on.",
      error.what());
}

/// Computes what variables have been given. While that does not fit, it gives up the largest values on the way there.
void Recorder::undo_oversized_writes() {
  std::vector<bool> oversized(pending_.graph.size());
  for (;;) {
    journal_.undo({.oversized = &oversized}, due_actions_);
    std::vector<NodeId> wanted = pending_nodes(journal_.written(std::nullopt));
    std::erase_if(wanted, [&](NodeId id) -> bool { return oversized[id]; });
    try {
      if (wanted.empty() || try_run_alone(wanted)) return;
    } catch (const OutOfMemoryError&) {
      if (!mark_largest(pending_.graph.graph(), oversized)) return;
    }
  }
}

}  // namespace tenun
