#include <algorithm>

#include "frontend/onnx/operators.h"
#include "frontend/onnx/scope.h"

// The host takes each branch and each turn, and records only the operations on that path.
namespace tenun::onnx {
namespace {

using namespace ops;

const Tensor& tensor_of(const Value& value) {
  if (!value.tensor || value.narrow != nullptr) throw UsageError("its graph gives something other than a plain tensor");
  return value.tensor;
}

bool is_true(const Value& condition) { return read_scalar(tensor_of(condition)).to_double() != 0; }

Values branch(Call& call) {
  return call.scope().evaluate_inner(call.graph(is_true(call[0]) ? "then_branch" : "else_branch"), {});
}

/// The turns of a loop, whose body's outputs are what it carries on and then what it collects.
class Turns {
 public:
  Turns(const Call& call, Values carried) : call_(call), body_(call.graph("body")), carried_(std::move(carried)) {
    if (body_.outputs.size() < carried_.size()) throw UsageError("its body has too few outputs");
    collected_.resize(body_.outputs.size() - carried_.size());
  }

  const ModelGraph& body() const { return body_; }
  Values& carried() { return carried_; }
  size_t lists() const { return collected_.size(); }

  /// The body takes what is carried between these two.
  void take(Values before, const Values& after) {
    std::ranges::move(carried_, std::back_inserter(before));
    before.insert(before.end(), after.begin(), after.end());
    Values outputs = call_.scope().evaluate_inner(body_, std::move(before));
    std::move(outputs.begin(), outputs.begin() + std::ssize(carried_), carried_.begin());
    for (size_t list = 0; list < lists(); ++list) {
      if (collected_[list].size() == kMaxItems) throw UsageError("it collects more than {} turns", kMaxItems);
      collected_[list].push_back(tensor_of(outputs[carried_.size() + list]));
    }
  }

  Tensor joined(size_t list, int64_t axis, bool reversed) {
    std::vector<Tensor>& parts = collected_[list];
    if (reversed) std::ranges::reverse(parts);
    if (!parts.empty()) return stack(std::move(parts), axis);
    const auto& [info, element] = body_.outputs[carried_.size() + list];
    if (element == nullptr) throw UsageError("it takes no turn, and {} has no declared type", in_quotes(info.name));
    Shape shape;
    for (const Dimension& dimension : info.shape.value_or(std::vector<Dimension>()))
      shape.push_back(dimension.size.value_or(0));
    shape.insert(shape.begin() + normalize_dim("axis", axis, static_cast<int>(shape.size()) + 1), 0);
    return zeros(element->dtype, std::move(shape));
  }

 private:
  const Call& call_;
  const ModelGraph& body_;
  Values carried_;
  std::vector<std::vector<Tensor>> collected_;
};

/// One element as a scalar, or as a vector if the body declares its input so.
Tensor as_declared(const Tensor& x, const ModelGraph& body, size_t input) {
  const bool is_vector =
      input < body.inputs.size() && body.inputs[input].info.shape && body.inputs[input].info.shape->size() == 1;
  return reshape(x, is_vector ? Shape{1} : Shape{});
}

Values loop(Call& call) {
  const int64_t most = call.has(size_t{0}) ? call.read_integer(0) : INT64_MAX;
  const Tensor condition = call.has(1) ? call[1] : prim::parameter({DType::Bool, 1});
  Values carried = std::move(call.values());
  carried.resize(std::max<size_t>(carried.size(), 2));
  carried.erase(carried.begin());
  carried[0] = as_declared(condition, call.graph("body"), 1);
  Turns turns(call, std::move(carried));
  for (int64_t turn = 0; turn < most && is_true(turns.carried()[0]); ++turn) {
    turns.take({as_declared(integer_scalar(turn), turns.body(), 0)}, {});
  }
  Values outputs(turns.carried().begin() + 1, turns.carried().end());
  for (size_t list = 0; list < turns.lists(); ++list) outputs.emplace_back(turns.joined(list, 0, false));
  return outputs;
}

Integers entries(const Call& call, std::string_view attribute, size_t count) {
  const Integers list = call.integers(attribute, Integers(count));
  if (list.size() != count) throw UsageError("its '{}' needs {} entries", attribute, count);
  return list;
}

Values scan_over(const Call& call, const std::vector<Tensor>& inputs) {
  const int64_t count = call.integer("num_scan_inputs");
  if (count < 1 || count > std::ssize(inputs))
    throw UsageError("it cannot scan {} of its {} inputs", count, inputs.size());
  const Integers axes = entries(call, "scan_input_axes", count);
  const Integers reversed = entries(call, call.has("directions") ? "directions" : "scan_input_directions", count);
  const std::span scanned = std::span(inputs).last(count);
  std::vector<int> dims;
  for (const Tensor& x : scanned) {
    dims.push_back(normalize_dim("axis", axes[dims.size()], x.rank()));
    if (x.dim(dims.back()) != scanned[0].dim(dims[0])) throw UsageError("{} and {} differ in length", scanned[0], x);
  }
  Turns turns(call, Values(inputs.begin(), inputs.end() - count));
  for (int64_t turn = 0, length = scanned[0].dim(dims[0]); turn < length; ++turn) {
    Values slices;
    for (int64_t input = 0; input < count; ++input) {
      slices.emplace_back(select(scanned[input], dims[input], reversed[input] != 0 ? length - 1 - turn : turn));
    }
    turns.take({}, slices);
  }
  const Integers output_axes = entries(call, "scan_output_axes", turns.lists());
  const Integers prepends = entries(call, "scan_output_directions", turns.lists());
  Values outputs = turns.carried();
  for (size_t list = 0; list < turns.lists(); ++list)
    outputs.emplace_back(turns.joined(list, output_axes[list], prepends[list] != 0));
  return outputs;
}

Values scan(Call& call) {
  if (call.opset() > 8) return scan_over(call, call.all());
  // Opset 8 scans each sample of a batch apart.
  if (call.has(size_t{0})) throw UsageError("its input 'sequence_lens' is not supported");
  const int64_t samples = call[1].rank() == 0 ? Size(0) : call[1].dim(0);
  std::vector<std::vector<Tensor>> results(call.output_count());
  for (int64_t sample = 0; sample < samples; ++sample) {
    std::vector<Tensor> inputs;
    for (size_t input = 1; input < call.values().size(); ++input) inputs.push_back(select(call[input], 0, sample));
    const Values own = scan_over(call, inputs);
    for (size_t output = 0; output < std::min(own.size(), results.size()); ++output)
      results[output].push_back(tensor_of(own[output]));
  }
  Values outputs;
  for (std::vector<Tensor>& parts : results) outputs.emplace_back(stack(std::move(parts), 0));
  return outputs;
}

Values map_sequence(Call& call) {
  const Values& inputs = call.values();
  if (inputs.empty() || !inputs[0].sequence) throw UsageError("it needs a sequence as input 0");
  const ModelGraph& body = call.graph("body");
  std::vector<std::vector<Tensor>> results(body.outputs.size());
  for (size_t item = 0; item < inputs[0].sequence->size(); ++item) {
    Values items;
    for (const Value& input : inputs) {
      if (input.sequence && input.sequence->size() != inputs[0].sequence->size())
        throw UsageError("its sequences differ in length");
      items.push_back(input.sequence ? (*input.sequence)[item] : input);
    }
    for (size_t output = 0; const Value& value : call.scope().evaluate_inner(body, std::move(items))) {
      results[output++].push_back(tensor_of(value));
    }
  }
  Values outputs;
  for (std::vector<Tensor>& items : results) outputs.emplace_back(std::move(items));
  return outputs;
}

constexpr Operator kOperators[] = {
    {"If", 1, "then_branch else_branch", branch, Types::Plain},
    {"Loop", kMany, "body", loop, Types::Any},
    {"Scan", kMany,
     "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
     scan, Types::Plain},
    {"SequenceMap", kMany, "body", map_sequence, Types::Plain},
};

}  // namespace

Operators control_flow_operators() { return kOperators; }

}  // namespace tenun::onnx
