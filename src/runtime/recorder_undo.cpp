// The recorder's part that writes variables, and undoes the writes after an error.

#include <algorithm>
#include <utility>

#include "platform/error.h"
#include "runtime/origin.h"
#include "runtime/recorder.h"

namespace tenun {
namespace {

/// Where not even this fits, the pending writes are not what fills the device.
constexpr int64_t kLeastOversizedBytes = int64_t{1} << 20;

struct OpenStep {
  Journal::Step step;
  int64_t pass = 0;  ///< In which it began.
  bool is_out_of_memory = false;
};

thread_local std::optional<OpenStep> open_step;

std::optional<Journal::Step> current_step() { return open_step ? std::optional(open_step->step) : std::nullopt; }

/// By node, the memory that it may take when the graph's outputs are computed.
std::vector<int64_t> bytes_needed(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<int64_t> bytes(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (live[id] && graph[id].op != Op::Input && graph[id].op != Op::View) bytes[id] = graph[id].type.bytes();
  }
  for (const NodeId id : graph.outputs) bytes[id] = graph[id].type.bytes();
  return bytes;
}

/// Marks the largest values that the graph's outputs need, and all that is computed from them, unless they are small.
bool mark_largest(const Graph& graph, std::vector<bool>& oversized) {
  const std::vector<int64_t> bytes = bytes_needed(graph);
  const int64_t largest = std::ranges::max(bytes);
  if (largest < kLeastOversizedBytes) return false;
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

Recorder::Lock::~Lock() {
  const std::vector<Journal::Action> due = std::exchange(recorder_.due_actions_, {});
  recorder_.mutex_.unlock();
  for (const Journal::Action& action : due) action();
}

void Recorder::write(Variable& variable, Tensor value, Write kind) {
  const Lock lock(*this);
  const Tensor before = variable.exchange(std::move(value));
  // An operator such as `one_hot` makes its result by a checked write into zeros, which must not pass for the result.
  const bool is_checked_write =
      !pending_.requirements.empty() && pending_.requirements.back().origin == OriginScope::known();
  if (is_checked_write && variable.birth_ > pending_.start_time) variable.birth_ = time();
  if (before) journal_.add(variable, before, kind, current_step());
}

void Recorder::reclassify_write(Variable& variable, const Tensor& before, Write kind) {
  const Lock lock(*this);
  journal_.add(variable, before, kind, current_step());
}

void Recorder::on_undo(Journal::Action action) {
  const Lock lock(*this);
  journal_.add(std::move(action));
}

bool Recorder::is_in_step() { return open_step.has_value(); }

void Recorder::begin_step() {
  const Lock lock(*this);
  open_step = {{steps_begun_++, time()}, journal_.pass()};
}

void Recorder::end_step() {
  if (!open_step) return cut();
  const Lock lock(*this);
  const int64_t step = open_step->step.number;
  journal_.unpin(step);
  std::exception_ptr finding;
  try {
    do {
      if (unthrown_) throw_failure(unthrown_, unthrown_->pass);
      for (const Tensor& value : journal_.written(step)) {
        if (value.value_->failure) throw_failure(value.value_->failure, open_step->pass - 1);
      }
    } while (!try_run_pending(finding));
  } catch (const OutOfMemoryError& error) {
    throw_out_of_memory(error, false);
  }
  journal_.commit_step(step);
  open_step.reset();
  if (finding) std::rethrow_exception(finding);
}

bool Recorder::abandon_step() {
  if (!open_step) return false;
  const Lock lock(*this);
  const OpenStep open = *open_step;
  open_step.reset();
  ++errors_thrown_;
  Journal::Selection selection{.step = open.step.number};
  if (open.is_out_of_memory) selection.first_pass = open.pass - 1;
  journal_.undo(selection, due_actions_);
  if (open.is_out_of_memory) undo_oversized_writes();
  journal_.forget_step(open.step.number);
  return true;
}

void Recorder::throw_failure(const std::shared_ptr<const Failure>& failure, std::optional<int64_t> first_pass) {
  const std::exception_ptr error = failure->error;
  journal_.undo({.first_pass = first_pass}, due_actions_);
  unthrown_ = nullptr;
  for (Requirement& requirement : pending_.requirements) requirement.duty = Requirement::Duty::Spoil;
  ++errors_thrown_;
  std::rethrow_exception(error);
}

void Recorder::throw_out_of_memory(const OutOfMemoryError& error, bool ends_pass) {
  for (Requirement& requirement : pending_.requirements)
    requirement.duty = std::min(requirement.duty, Requirement::Duty::ThrowIfLive);
  ++errors_thrown_;
  const std::vector<int64_t> bytes = bytes_needed(pending_.graph);
  const auto largest = std::ranges::max_element(bytes) - bytes.begin();
  const int64_t first_pass = pending_.graph.outputs.empty() ? journal_.pass() : pending_.values[largest]->pass;
  const bool was_training = journal_.undo({.first_pass = first_pass}, due_actions_) || ends_pass;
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
    std::vector<NodeId> wanted;
    for (const Tensor& tensor : journal_.written(std::nullopt)) {
      const Value& value = *tensor.value_;
      if (value.is_pending() && !oversized[value.node]) wanted.push_back(value.node);
    }
    std::ranges::sort(wanted);
    wanted.erase(std::ranges::unique(wanted).begin(), wanted.end());
    try {
      if (wanted.empty() || try_run_alone(wanted)) return;
    } catch (const OutOfMemoryError&) {
      if (!mark_largest(pending_.graph, oversized)) return;
    }
  }
}

}  // namespace tenun
