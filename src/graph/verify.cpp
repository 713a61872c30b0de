#include "graph/verify.h"

#include <algorithm>

#include "graph/sorting.h"
#include "platform/error.h"

namespace tenun {
namespace {

class NodeChecker {
 public:
  NodeChecker(const Node& node, std::span<const ValueType* const> operands) : node_(node), operands_(operands) {}

  void check() const {
    const OpInfo& op = info(node_.op);
    require(std::ssize(operands_) >= op.min_operands && std::ssize(operands_) <= op.max_operands,
            "the number of operands is wrong");
    element_count(node_.shape());
    require(node_.layout.empty() || std::ranges::is_permutation(node_.layout, row_major(node_.rank())),
            "the layout is no permutation of the dimensions");
    if (node_.op == Op::Loop) return loop();
    if (node_.op == Op::Sort) return sort();
    if (op.op_class == OpClass::Elementwise) return elementwise();
    if (!operands_.empty() && node_.op != Op::Contract)
      require(operand(0).dtype == node_.dtype(), "the element type changes");
    switch (node_.op) {
      case Op::Input: return require(attribute<Slot>().slot >= 0 && has_rank(node_.layout), "needs a slot and layout");
      case Op::Parameter: return require(attribute<Slot>().slot >= 0 && node_.rank() == 0, "is no scalar in a slot");
      case Op::Constant: return require(attribute<Scalar>().dtype == node_.dtype(), "the value has another type");
      case Op::Iota: return require(is_index(node_.dtype()), "positions are i32 or i64");
      case Op::View: return placement(node_.shape(), operand(0).shape);
      case Op::Pad: return pad();
      case Op::Gather: return gather();
      case Op::Pack: return pack();
      case Op::Update: return update();
      case Op::Scatter: return scatter();
      case Op::Contract: return contraction();
      case Op::Scan: return scan();
      case Op::Composite:
        return require(attribute<Composite>().result >= 0 && operand(0) == node_.type, "is not its definition");
      default: return;
    }
  }

 private:
  static bool is_index(DType dtype) { return dtype == DType::I32 || dtype == DType::I64; }
  const ValueType& operand(size_t position) const { return *operands_[position]; }
  bool has_rank(const auto& list) const { return std::ssize(list) == node_.rank(); }

  void require(bool condition, std::string_view problem) const {
    if (!condition) refuse(problem);
  }

  [[noreturn]] void refuse(std::string_view problem) const {
    std::string types;
    for (const ValueType* type : operands_) types += (types.empty() ? "" : ", ") + to_text(*type);
    throw UsageError("{}({}) -> {}: {}", node_.op, types, node_.type, problem);
  }

  template <typename T>
  const T& attribute() const {
    require(std::holds_alternative<T>(node_.attributes), "its attributes are of the wrong kind");
    return node_.get<T>();
  }

  void elementwise() const {
    std::array<DType, 3> dtypes{};
    for (size_t position = 0; position < operands_.size(); ++position) {
      const ValueType& type = operand(position);
      require(type.shape.empty() || type.shape == node_.shape(), "the shapes differ");
      dtypes[position] = type.dtype;
    }
    require(result_type(node_.op, std::span(dtypes).first(operands_.size()), node_.dtype()) == node_.dtype(),
            "the result has the wrong type");
  }

  void placement(const Shape& part, const Shape& whole) const {
    const auto& [strides, offset] = attribute<Placement>();
    require(strides.size() == part.size(), "needs a stride for each dimension");
    if (element_count(part) == 0) return;
    const auto [least, greatest] = affine_range(strides, offset, part);
    require(least >= 0 && greatest < element_count(whole), "the strides and offset reach out of bounds");
  }

  void pad() const {
    const auto& [before, fill] = attribute<Padding>();
    require(has_rank(before) && has_rank(operand(0).shape), "the ranks differ");
    require(fill.dtype == node_.dtype(), "the fill has another type");
  }

  void pack() const {
    require(operand(0) == node_.type, "the shape changes");
    require(operands_.size() == 1 || operand(1) == ValueType{DType::Bool, node_.shape()}, "the mask does not match");
  }

  void update() const {
    require(operand(0) == node_.type && operand(1).dtype == node_.dtype(), "the base or the value has another type");
    require(operands_.size() == 2 || operand(2) == ValueType{DType::I64, {}}, "the shift is no i64 scalar");
    placement(operand(1).shape, node_.shape());
  }

  void indices() const {
    const int axis = attribute<Indexing>().axis;
    require(is_index(operand(1).dtype), "indices are i32 or i64");
    require(has_rank(operand(0).shape) && has_rank(operand(1).shape), "the ranks differ");
    require(axis >= 0 && axis < node_.rank(), "the axis is out of range");
    for (int dim = 0; dim < node_.rank(); ++dim) {
      require(dim == axis || operand(1).shape[dim] <= operand(0).shape[dim], "the indices are too large off the axis");
    }
  }

  void gather() const {
    indices();
    require(operand(1).shape == node_.shape(), "the result lacks the shape of the indices");
  }

  void scatter() const {
    indices();
    require(operand(0) == node_.type, "the result lacks the shape of the base");
    require(operand(2) == ValueType{node_.dtype(), operand(1).shape}, "the values do not match the indices and base");
    if (node_.get<Indexing>().aggregate != Aggregate::Assign) aggregate(node_.get<Indexing>().aggregate, node_.dtype());
  }

  void scan() const {
    const auto [axis, kind, is_unique] = attribute<Indexing>();
    require(operand(0) == node_.type, "the shape changes");
    require(axis >= 0 && axis < node_.rank(), "the axis is out of range");
    aggregate(kind, node_.dtype());
  }

  void sort() const {
    const Sorting::Method method = attribute<Sorting>().method;
    const bool takes_third = method == Sorting::Method::Radix || method == Sorting::Method::Partition;
    require(operands_.size() == (takes_third ? 3 : 2), "the number of operands does not suit the method");
    const Shape& matrix = operand(0).shape;
    require(matrix.size() == 2 && node_.rank() == 2, "the operand and the result must be matrices");
    require(node_.shape()[0] == matrix[0] && node_.shape()[1] <= matrix[1], "the rows lack so many elements");
    require(node_.dtype() == DType::I64 || (node_.dtype() == DType::I32 && matrix[1] <= kLongestI32Sort),
            "positions are i64, or i32 where that is ample");
    require(operand(1).dtype == DType::I64 && (operand(1).shape.empty() || operand(1).shape == Shape{matrix[0], 1}),
            "the first rank is no i64 scalar or column");
  }

  void loop() const {
    const Loop& loop = attribute<Loop>();
    require(loop.body != nullptr && loop.trips >= 0, "needs a body and a count of trips");
    const Graph& body = loop.body->graph;
    require(loop.carried >= 0 && loop.sliced >= 0 && loop.sliced <= std::ssize(operands_) - loop.carried,
            "it carries and slices more operands than it has");
    require(loop.carried <= std::ssize(body.outputs), "the body has too few outputs");
    require(loop.result >= 0 && loop.result < std::ssize(body.outputs), "the body has no such output");
    require(result_type(loop) == node_.type, "the result has the wrong type");

    std::vector<ValueType> seen;  // By the body.
    seen.reserve(operands_.size());
    for (const ValueType* type : operands_) seen.push_back(*type);
    for (int state = 0; state < loop.carried; ++state)
      require(body[body.outputs[state]].type == seen[state], "a trip changes the type of a carried value");
    for (auto& [dtype, shape] : std::span(seen).subspan(loop.carried, loop.sliced)) {
      require(!shape.empty() && shape[0] == loop.trips, "a sliced operand needs a position for each trip");
      shape.erase(shape.begin());
    }
    for (const Node& inner : body.nodes) {
      require(inner.op != Op::Parameter, "the body has a parameter");
      if (inner.op != Op::Input) continue;
      const int slot = inner.get<Slot>().slot;
      require(slot < std::ssize(seen) && inner.type == seen[slot], "an input of the body does not match its operand");
    }
  }

  void aggregate(Aggregate kind, DType dtype) const {
    require(contains(info(combiner(kind)).domain, dtype), "this aggregate is not defined for the type");
  }

  void contraction() const {
    const auto& [kind, reduced, maps, allows_tf32] = attribute<Contraction>();
    const bool only_moves = operands_.size() == 1 && reduced.empty() && kind == Aggregate::Sum;
    aggregate(kind, only_moves ? arithmetic_type(node_.dtype()) : node_.dtype());
    require(operands_.size() == 1 || kind == Aggregate::Sum, "products can only be summed");
    require(maps.size() == operands_.size(), "needs a map for each operand");
    const Shape extents = index_extents(node_);
    const bool empty = element_count(extents) == 0;
    for (size_t position = 0; position < maps.size(); ++position) {
      const DType dtype = operand(position).dtype;
      require(dtype == node_.dtype() || (maps.size() == 2 && is_narrow_factor(dtype, node_.dtype())),
              "an operand has neither the result's type, nor is it a half factor of f32 or a byte factor of i32");
      require(maps[position].size() == operand(position).shape.size(), "a map lacks the rank of its operand");
      for (const Affine& affine : maps[position]) {
        require(affine.coefficients.size() == extents.size(), "a map needs a coefficient for each index");
        if (!empty) affine_range(affine.coefficients, affine.offset, extents);
      }
    }
  }

  const Node& node_;
  std::span<const ValueType* const> operands_;
};

}  // namespace

void check_node(const Node& node, std::span<const ValueType* const> operands) { NodeChecker(node, operands).check(); }

void verify(const Graph& graph, std::string_view stage) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    std::vector<const ValueType*> operands;
    for (const NodeId operand : graph[id].operands) {
      if (operand < 0 || operand >= id) throw InternalError("after {}: %{} uses %{} too early", stage, id, operand);
      operands.push_back(&graph[operand].type);
    }
    const auto* loop = std::get_if<Loop>(&graph[id].attributes);
    if (loop != nullptr && loop->body) verify(loop->body->graph, stage);
    try {
      check_node(graph[id], operands);
    } catch (const UsageError& error) {
      throw InternalError("after {}: %{} = {}", stage, id, error.what());
    }
  }
  for (const NodeId output : graph.outputs) {
    if (output < 0 || output >= graph.size()) throw InternalError("after {}: there is no output %{}", stage, output);
  }
}

}  // namespace tenun
