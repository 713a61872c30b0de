#include "emit/stablehlo.h"

#include <algorithm>
#include <map>

#include "emit/stablehlo_primitives.h"
#include "platform/text.h"

namespace tenun {
namespace {

using hlo::Dims;
using hlo::Value;

class Emitter {
 public:
  Emitter(const Graph& graph, std::span<const Holding> holdings, ProductPrecision precision)
      : graph_(graph), holdings_(holdings), precision_(precision) {
    int64_t parameters = 0;
    for (const Node& node : graph.nodes) {
      if (node.op == Op::Parameter) parameters = std::max<int64_t>(parameters, node.get<Slot>().slot + 1);
    }
    scalars_ = {"%scalars", {DType::U32, {2 * (1 + std::ssize(holdings) + parameters)}}};
    one_ = scalar(0, DType::U32);
  }

  StableHlo module() {
    for (const Node& node : graph_.nodes) values_.push_back(emit(node));
    StableHlo result{"", static_cast<size_t>(scalars_.elements() / 2), {}, {}};
    std::string names, types;
    for (const NodeId output : graph_.outputs) {
      names += (names.empty() ? "" : ", ") + values_[output].name;
      types += (types.empty() ? "" : ", ") + hlo::spell(values_[output].type);
      result.layouts.push_back(row_major(graph_[output].rank()));
    }
    std::string arguments = text("{}: {}", scalars_.name, hlo::spell(scalars_.type));
    const std::map<NodeId, size_t> heirs = find_heirs();
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].op != Op::Input) continue;
      const Value array = argument(graph_[id]);
      result.slots.push_back(graph_[id].get<Slot>().slot);
      arguments += text(",\n    {}: {}", array.name, hlo::spell(array.type));
      if (!heirs.contains(id)) continue;
      result.donated.push_back(result.slots.back());
      arguments += text(" {{tf.aliasing_output = {} : i32}}", heirs.at(id));
    }
    result.text =
        text("func.func @main({}) -> ({}) {{\n{}  return {} : {}\n}}\n", arguments, types, w_.body(), names, types);
    return result;
  }

 private:
  /// For donated inputs, the output that overwrites each: one of its size that is computed from it element by element,
  /// as a weight's next value is.
  std::map<NodeId, size_t> find_heirs() const {
    std::vector<NodeId> ancestors(graph_.size(), -1);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (node.op == Op::Input && node.get<Slot>().donated && node.elements() > 0) ancestors[id] = id;
      if (node.op == Op::Contract) continue;
      for (const NodeId operand : node.operands) {
        if (ancestors[id] < 0 && graph_[operand].elements() == node.elements()) ancestors[id] = ancestors[operand];
      }
    }
    std::map<NodeId, size_t> heirs;
    for (size_t output = 0; output < graph_.outputs.size(); ++output) {
      const NodeId id = graph_.outputs[output];
      if (ancestors[id] >= 0 && argument(graph_[ancestors[id]]).type == values_[id].type)
        heirs.emplace(ancestors[id], output);
    }
    return heirs;
  }

  Value scalar(int64_t place, DType dtype) {
    const auto half = [&](int64_t which) { return w_.reshape(w_.slice(scalars_, {1}, {2 * place + which}), {}); };
    if (!is_float(dtype) && size_of(dtype) < 8) return w_.convert(half(0), dtype);
    if (size_of(dtype) < 8) return w_.bitcast(w_.convert(half(0), is_half(dtype) ? DType::U16 : DType::U32), dtype);
    const Value high = w_.convert(half(1), DType::U64);
    const Value bits =
        w_.binary("or", w_.binary("shift_left", high, w_.integer(high, 32)), w_.convert(half(0), DType::U64));
    return is_float(dtype) ? w_.bitcast(bits, dtype) : w_.convert(bits, dtype);
  }

  Value argument(const Node& input) const {
    const int slot = input.get<Slot>().slot;
    return {text("%input{}", slot), {input.dtype(), holdings_[slot].array}};
  }

  Value input(const Node& node) {
    const int slot = node.get<Slot>().slot;
    Value array = argument(node);
    if (holdings_[slot].part == Holding::Part::Range) array = w_.reshape(array, {array.elements()});
    if (holdings_[slot].part != Holding::Part::Whole) {
      Shape part = array.shape();
      part[0] = node.elements() / (array.elements() / part[0]);
      std::vector<Value> operands = {array, scalar(1 + slot, hlo::index_type(array.shape()[0]))};
      operands.resize(1 + part.size(), w_.integer(operands[1], 0));
      array = w_.op("dynamic_slice", {node.dtype(), part}, operands, text("slice_sizes = {}", hlo::array(part)));
    }
    array = w_.reshape(array, stored_shape(node.shape(), node.layout));
    return w_.arrange(array, node.shape(), Dims(node.layout.begin(), node.layout.end()));
  }

  /// The indices of a gather or a scatter, with the size 1 off the axis where they only repeat.
  Value thin_indices(const Node& node) {
    const Node& indices = graph_[node.operands[1]];
    if (indices.op != Op::View) return values_[node.operands[1]];
    Shape shape = indices.shape();
    for (int dim = 0; dim < indices.rank(); ++dim) {
      if (dim != node.get<Indexing>().axis && indices.get<Placement>().strides[dim] == 0) shape[dim] = 1;
    }
    return hlo::view(w_, values_[indices.operands[0]], shape, indices.get<Placement>());
  }

  /// XLA takes the conversions of narrow operands into the product. One pass is exact for factors of BF16.
  Value contract(const Node& node, std::vector<Value> operands) {
    ProductPrecision precision = node.dtype() == DType::F32 ? precision_ : ProductPrecision::Highest;
    if (std::ranges::count(operands, DType::BF16, &Value::dtype) == std::ssize(operands))
      precision = ProductPrecision::Default;
    for (Value& operand : operands) {
      if (operand.dtype() != node.dtype())
        operand = hlo::elementwise(w_, Op::Cast, node.dtype(), std::vector{operand}, one_);
    }
    return hlo::contract(w_, node, operands, precision);
  }

  Value emit(const Node& node) {
    std::vector<Value> operands;
    for (const NodeId operand : node.operands) operands.push_back(values_[operand]);
    switch (node.op) {
      case Op::Input: return input(node);
      case Op::Parameter: return scalar(1 + std::ssize(holdings_) + node.get<Slot>().slot, node.dtype());
      case Op::Constant: return w_.arrange(hlo::constant(w_, node.get<Scalar>(), one_), node.shape(), {});
      case Op::Iota: return w_.reshape(w_.iota(node.dtype(), {node.elements()}, 0), node.shape());
      case Op::Blank: return w_.constant({node.dtype(), 0}, node.shape());
      case Op::View: return hlo::view(w_, operands[0], node.shape(), node.get<Placement>());
      case Op::Pad: return w_.pad(operands[0], node.shape(), node.get<Padding>().before, node.get<Padding>().fill);
      case Op::Gather: return hlo::gather(w_, operands[0], thin_indices(node), node.shape(), node.get<Indexing>().axis);
      case Op::Pack: return operands[0];
      case Op::Update:
        return hlo::update(w_, operands[0], operands[1], node.get<Placement>(),
                           operands.size() == 3 ? std::optional(operands[2]) : std::nullopt);
      case Op::Scatter: return hlo::scatter(w_, operands[0], thin_indices(node), operands[2], node.get<Indexing>());
      case Op::Contract: return contract(node, std::move(operands));
      case Op::Scan: return hlo::scan(w_, operands[0], node.get<Indexing>());
      case Op::Sort: return w_.sorted_positions(operands[0], node.dtype());
      default: {
        const Value value = hlo::elementwise(w_, node.op, node.dtype(), operands, one_);
        return value.rank() == 0 ? w_.arrange(value, node.shape(), {}) : value;
      }
    }
  }

  const Graph& graph_;
  std::span<const Holding> holdings_;
  ProductPrecision precision_;
  hlo::Writer w_;
  Value scalars_;
  Value one_;
  std::vector<Value> values_;  ///< By node.
};

}  // namespace

Shape stored_shape(const Shape& shape, const Layout& layout) {
  Shape stored;
  for (const int dim : layout) stored.push_back(shape[dim]);
  return stored;
}

StableHlo emit_stablehlo(const Graph& graph, std::span<const Holding> holdings, ProductPrecision precision) {
  return Emitter(graph, holdings, precision).module();
}

}  // namespace tenun
