#include "frontend/onnx/scope.h"

#include <algorithm>
#include <utility>

#include "frontend/onnx/operators.h"
#include "platform/error.h"
#include "record/recorder.h"
#include "record/trace.h"

namespace tenun::onnx {
namespace {

constexpr int64_t kGraphsBetweenPolls = 256;

const Attribute* search(const std::vector<Attribute>& sorted, std::string_view name) {
  const auto found = std::ranges::lower_bound(sorted, name, std::less(), &Attribute::name);
  return found != sorted.end() && found->name == name ? &*found : nullptr;
}

/// The half type that an operator's F32 results stand for, if there is one.
std::optional<DType> half_result_type(Types types, const Values& inputs) {
  if (types == Types::Widened && !inputs.empty() && inputs[0].tensor && is_half(inputs[0].tensor.dtype())) {
    return inputs[0].tensor.dtype();
  }
  if (types != Types::Copied && types != Types::Moved) return std::nullopt;
  const auto found =
      std::ranges::find_if(inputs, [](const Value& input) { return static_cast<bool>(input.unrounded); });
  return found == inputs.end() ? std::nullopt : std::optional(found->tensor.dtype());
}

/// Holds an operator to what its entry in the table says of types.
Values translate(const ModelNode& node, const Scope& scope, Values inputs) {
  const Types types = node.known->types;
  const Element* narrow = types == Types::Moved && !inputs.empty() ? inputs[0].narrow : nullptr;
  const std::optional<DType> half = half_result_type(types, inputs);
  for (Value& input : inputs) {
    if (types == Types::Any || !input.tensor) continue;
    if (input.narrow != nullptr && input.narrow != narrow) {
      throw UsageError("it does not take the type {}", element_name(input.narrow->number));
    }
    if ((types == Types::Widened || half) && !input.dequantized) input = ops::widen(input.most_precise());
  }
  Call call(node, scope, std::move(inputs));
  Values outputs = node.known->translate(call);
  for (Value& output : outputs) {
    if (!output.tensor) continue;
    if (half && output.tensor.dtype() == DType::F32) output = result_as(output.tensor, *half);
    if (types == Types::Moved) output.narrow = narrow;
  }
  return outputs;
}

void check_limits(const Tensor& x) {
  if (x.rank() > kMaxRank) throw UsageError("its result has more than {} dimensions", kMaxRank);
  // Fusion might spare it the memory, but not the time.
  if (const size_t capacity = Recorder::instance().capacity();
      x.type().bytes() > std::min<size_t>(capacity, INT64_MAX)) {
    throw OutOfMemoryError("out of memory: the model makes {}, and one buffer takes at most {} bytes", x, capacity);
  }
}

}  // namespace

Values Scope::evaluate(const ModelGraph& graph, Values inputs) && {
  if (run_.poll && ++run_.turns % kGraphsBetweenPolls == 0) Trace::call_outside(run_.poll);
  inputs.resize(graph.inputs.size());
  for (const auto& [name, value] : graph.initializers) values_[name] = value;
  for (size_t place = 0; place < inputs.size(); ++place) {
    Value& slot = values_[graph.inputs[place].info.name];
    if (inputs[place].tensor || inputs[place].sequence) slot = std::move(inputs[place]);
  }
  for (const ModelNode* node : graph.order) {
    try {
      evaluate(*node);
    } catch (const UsageError& error) {
      throw UsageError("{}: {}", *node, error.what());
    }
  }
  Values outputs;
  outputs.reserve(graph.outputs.size());
  for (const Declaration& output : graph.outputs) outputs.push_back(find(output.info.name));
  return outputs;
}

Values Scope::evaluate_inner(const ModelGraph& graph, Values inputs) const {
  if (inputs.size() != graph.inputs.size()) {
    throw UsageError("its graph takes {} inputs, but is given {}", graph.inputs.size(), inputs.size());
  }
  Scope inner(run_, opset_);
  inner.outer_ = this;
  inner.call_ = call_;
  inner.caller_ = caller_;
  Values outputs = std::move(inner).evaluate(graph, std::move(inputs));
  for (Value& output : outputs) {
    output.unrounded = {};
    output.dequantized = nullptr;
  }
  return outputs;
}

const Value& Scope::find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (const auto found = scope->values_.find(name); found != scope->values_.end()) return found->second;
  }
  throw InternalError("the value {} of a linked model is missing", in_quotes(name));
}

const Attribute* Scope::find_attribute(const ModelNode& node, std::string_view name) const {
  const Attribute* attribute = search(node.attributes, name);
  if (attribute == nullptr || attribute->reference.empty()) return attribute;
  if (call_ == nullptr) throw UsageError("its attribute {} refers to that of a function, outside any", name);
  const Attribute* given = caller_->find_attribute(*call_, attribute->reference);
  if (given == nullptr) given = search(call_->function->attributes, attribute->reference);
  if (given != nullptr && given->graph) throw UsageError("a graph as an attribute of a function is not supported");
  // A default that is left out has no kind.
  return given == nullptr || given->kind == Attribute::Kind::Other ? nullptr : given;
}

void Scope::evaluate(const ModelNode& node) {
  Values inputs;
  inputs.reserve(node.inputs.size());
  for (const std::string& name : node.inputs) inputs.push_back(name.empty() ? Value() : find(name));
  // Letting go of a value early tells the trace that it need not be kept, and lets a sequence grow in place.
  const auto release = [&] {
    for (const std::string_view name : node.last_reads) values_.erase(name);
  };
  if (std::ranges::none_of(node.attributes, [](const Attribute& each) { return each.graph != nullptr; })) release();
  Values outputs;
  if (node.function != nullptr) {
    Scope callee(run_, node.function->opset);
    callee.call_ = &node;
    callee.caller_ = this;
    outputs = std::move(callee).evaluate(node.function->body, std::move(inputs));
  } else {
    outputs = translate(node, *this, std::move(inputs));
  }
  release();
  for (size_t place = 0; place < node.outputs.size(); ++place) {
    if (node.outputs[place].empty()) continue;
    if (place >= outputs.size())
      throw UsageError("it has {} outputs, but gives {}", node.outputs.size(), outputs.size());
    if (outputs[place].tensor) check_limits(outputs[place].tensor);
    values_[node.outputs[place]] = std::move(outputs[place]);
  }
}

}  // namespace tenun::onnx
