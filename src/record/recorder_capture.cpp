// The recorder's part that captures a call, and replays it.

#include <algorithm>
#include <utility>

#include "execute/origin.h"
#include "platform/error.h"
#include "record/recorder.h"

namespace tenun {
namespace {

/// A captured call keeps what it has uploaded.
constexpr int64_t kMaxConstantBytes = int64_t{4} << 20;

/// Lets go of the buffers of some inputs at its end.
class LentBuffers {
 public:
  explicit LentBuffers(std::span<Stored> inputs) : inputs_(inputs) {}
  ~LentBuffers() {
    for (Stored& input : inputs_) {
      input.buffer = nullptr;
      input.derived = nullptr;
    }
  }
  LentBuffers(const LentBuffers&) = delete;
  LentBuffers& operator=(const LentBuffers&) = delete;

 private:
  std::span<Stored> inputs_;
};

}  // namespace

bool Recorder::prepare_for_call() {
  if (is_in_step() || traces_origins()) return false;
  try {
    run_pending();
  } catch (const OutOfMemoryError&) {
    return false;
  }
  return true;
}

std::optional<int64_t> Recorder::begin_capture(std::span<Variable* const> arguments) {
  const Lock lock(*this);
  const auto has_failed = [](const Variable* variable) {
    const Tensor value = variable->get();
    return value && value.value_->failure;
  };
  if (!prepare_for_call() || std::ranges::any_of(arguments, has_failed)) return std::nullopt;
  Capture& capture = pending_.capture.emplace(Capture{++captures_begun_, journal_.thread().get()});
  for (Variable* variable : arguments) {
    Tensor value = variable->get();
    if (value) {
      // A value of its own keeps this argument apart from an equal one.
      Value own{.type = value.type(),
                .range = value.present_range(),
                .is_captured_argument = true,
                .stored = value.value_->stored};
      value = Tensor(std::make_shared<Value>(std::move(own)));
      variable->exchange(value);
      capture.sources[value.value_] = {.argument = static_cast<int>(capture.arguments.size())};
    }
    capture.arguments.push_back(std::move(value));
  }
  return capture.number;
}

void Recorder::spoil_capture() {
  const Lock lock(*this);
  pending_.capture.reset();
}

void Recorder::spoil_foreign_capture() {
  if (pending_.capture && pending_.capture->thread != journal_.thread().get()) pending_.capture.reset();
}

void Recorder::note_write(Write kind) {
  spoil_foreign_capture();
  // A replay's writes cannot be undone with a training pass.
  if (kind != Write::Plain) pending_.capture.reset();
}

void Recorder::note_constant(const Tensor& constant) {
  spoil_foreign_capture();
  if (pending_.capture) pending_.capture->sources[constant.value_] = {};
}

void Recorder::note_slice(const Tensor& slice, const Tensor& whole) {
  if (!pending_.capture) return;
  auto& sources = pending_.capture->sources;
  const auto found = sources.find(whole.value_);
  if (found == sources.end()) return;
  sources[slice.value_] = {found->second.argument, slice.value_->stored.offset - whole.value_->stored.offset, true};
}

std::shared_ptr<CapturedCall> Recorder::end_capture(int64_t number, std::span<Variable* const> arguments,
                                                    std::span<const Tensor> results) {
  const Lock lock(*this);
  if (!pending_.capture || pending_.capture->number != number) return nullptr;
  const Capture capture = *std::exchange(pending_.capture, std::nullopt);
  auto call = std::make_shared<CapturedCall>();

  std::vector<bool> is_returned;
  const auto returned_node = [&](const Tensor& tensor) {
    if (!tensor) return NodeId{-1};
    const NodeId node = node_of(tensor.value_);
    is_returned.resize(pending_.graph.size());
    is_returned[node] = true;
    return node;
  };
  for (const Tensor& result : results) call->results_.push_back(returned_node(result));
  for (size_t position = 0; position < arguments.size(); ++position) {
    const Tensor& before = capture.arguments[position];
    const Tensor after = arguments[position]->get();
    CapturedCall::Argument& argument = call->arguments_.emplace_back();
    if (before) argument = {before.type(), before.value_->stored.layout};
    argument.is_written = after.value_ != before.value_;
    if (argument.is_written) argument.written = returned_node(after);
  }
  is_returned.resize(pending_.graph.size());
  if (pending_.has_failures || !capture_inputs(capture, is_returned, *call)) return nullptr;

  Graph& graph = call->graph_ = pending_.graph.graph();
  graph.outputs.clear();
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::Input) {
      std::get<Slot>(graph.nodes[id].attributes).donated = false;
      continue;
    }
    const bool is_of_other_thread = pending_.values[id]->pass != journal_.thread()->pass;
    if (is_of_other_thread) return nullptr;
    if (is_returned[id]) graph.outputs.push_back(id);
  }
  for (const Requirement& requirement : pending_.requirements) graph.outputs.push_back(requirement.holds);
  call->preconditions_ = static_cast<int>(pending_.requirements.size());
  call->parameters_ = pending_.parameters;
  return call;
}

bool Recorder::capture_inputs(const Capture& capture, const std::vector<bool>& is_returned, CapturedCall& call) const {
  int64_t constant_bytes = 0;
  for (const NodeId node : pending_.inputs) {
    const std::shared_ptr<Value>& value = pending_.values[node];
    const auto found = capture.sources.find(value);
    if (found == capture.sources.end()) return false;
    const auto [argument, offset, is_slice] = found->second;
    call.stored_.push_back({nullptr, 0, value->stored.layout});
    if (argument < 0) {
      constant_bytes += value->type.bytes();
      call.inputs_.push_back({.node = node, .constant = Tensor(value)});
      continue;
    }
    const bool is_written = call.arguments_[argument].is_written;
    // The slice would have its argument copied, where a pending graph copies only the slice.
    if (is_slice && is_written) return false;
    call.inputs_.push_back({node, argument, offset, is_written && !is_returned[node]});
  }
  return constant_bytes <= kMaxConstantBytes;
}

std::optional<std::vector<Tensor>> Recorder::replay(CapturedCall& call, std::span<Variable* const> arguments) {
  const Lock lock(*this);
  if (!prepare_for_call()) return std::nullopt;
  std::vector<Tensor> before;
  before.reserve(arguments.size());
  for (size_t position = 0; position < arguments.size(); ++position) {
    const Value* value = before.emplace_back(arguments[position]->get()).value_.get();
    const CapturedCall::Argument& expected = call.arguments_[position];
    const bool fits = value == nullptr
                          ? !expected.type
                          : !value->failure && value->type == expected.type && value->stored.layout == expected.layout;
    if (!fits) return std::nullopt;
  }

  std::optional<std::vector<Stored>> outputs = try_run_captured(call, before);
  if (!outputs) return std::nullopt;
  time_.store(time() + call.graph_.size(), std::memory_order_relaxed);

  const Graph& graph = call.graph_;
  const auto output_nodes = std::span(graph.outputs).first(graph.outputs.size() - call.preconditions_);
  std::vector<Tensor> made;
  made.reserve(output_nodes.size());
  for (size_t output = 0; output < output_nodes.size(); ++output) {
    Value value{.type = graph[output_nodes[output]].type, .stored = std::move((*outputs)[output])};
    made.push_back(Tensor(std::make_shared<Value>(std::move(value))));
  }
  const auto value_of = [&](NodeId node) {
    if (node < 0) return Tensor();
    if (graph[node].op != Op::Input) return made[std::ranges::lower_bound(output_nodes, node) - output_nodes.begin()];
    const CapturedCall::Input& input = call.inputs_[graph[node].get<Slot>().slot];
    return input.constant ? input.constant : before[input.argument];
  };
  for (size_t position = 0; position < arguments.size(); ++position) {
    if (!call.arguments_[position].is_written) continue;
    Variable& variable = *arguments[position];
    variable.exchange(value_of(call.arguments_[position].written));
    if (before[position]) {
      journal_.add(variable, before[position], Write::Plain, std::nullopt);
    } else {
      variable.birth_ = time();
    }
  }
  std::vector<Tensor> results(call.results_.size());
  std::ranges::transform(call.results_, results.begin(), value_of);
  return results;
}

std::optional<std::vector<Stored>> Recorder::try_run_captured(CapturedCall& call, std::span<const Tensor> arguments) {
  // An interrupted run holds buffers, which would not be seen to be donated.
  std::ignore = backend();
  const LentBuffers lent(call.stored_);
  for (size_t slot = 0; slot < call.inputs_.size(); ++slot) {
    const CapturedCall::Input& input = call.inputs_[slot];
    const std::shared_ptr<Value>& value = (input.constant ? input.constant : arguments[input.argument]).value_;
    const Stored& whole = value->stored;
    if (input.may_be_donated) {
      constexpr int64_t kVariableAndCaller = 2;
      const bool is_sole_owner = value.use_count() == kVariableAndCaller && owns_buffer(*value);
      bool& is_donated = std::get<Slot>(call.graph_.nodes[input.node].attributes).donated;
      if (std::exchange(is_donated, is_sole_owner) != is_sole_owner) call.key_.reset();
    }
    call.stored_[slot].buffer = whole.buffer;
    call.stored_[slot].offset = whole.offset + input.offset;
    call.stored_[slot].derived = whole.derived;
  }
  if (call.graph_.outputs.empty()) return std::vector<Stored>();
  try {
    if (!call.key_) call.key_ = plans_.key(call.graph_, call.preconditions_);
    Executable::Run run =
        plans_.get(call.graph_, *call.key_, call.preconditions_)->start(call.stored_, call.parameters_);
    unfinished_ = std::move(run.rest);
    return std::move(run.outputs);
  } catch (const PreconditionError&) {
    return std::nullopt;
  } catch (const OutOfMemoryError&) {
    return std::nullopt;
  }
}

}  // namespace tenun
