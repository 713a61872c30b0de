#include "backend/reference/reference.h"

#include <algorithm>
#include <optional>

#include "device/host_memory.h"
#include "execute/stats.h"
#include "graph/evaluate.h"
#include "graph/sorting.h"

namespace tenun {
namespace {

using Coordinates = Sizes;

/// A row-major array.
class Array {
 public:
  Array(Memory& memory, const ValueType& type)
      : type_(type), strides_(row_major_strides(type.shape)), buffer_(memory.allocate(type.bytes())) {}

  const Shape& shape() const { return type_.shape; }
  const std::shared_ptr<Buffer>& buffer() const { return buffer_; }

  Scalar get(int64_t element) const { return Scalar::load(type_.dtype, address(element)); }
  void set(int64_t element, Scalar value) { value.store(address(element)); }

  /// The element at a position, unless that is out of bounds.
  std::optional<int64_t> find(const Coordinates& position) const {
    for (size_t dim = 0; dim < position.size(); ++dim) {
      if (position[dim] < 0 || position[dim] >= shape()[dim]) return std::nullopt;
    }
    return offset_of(position, strides_);
  }

  Scalar get_or(const Coordinates& position, Scalar missing) const {
    const std::optional<int64_t> element = find(position);
    return element ? get(*element) : missing;
  }

 private:
  std::byte* address(int64_t element) const {
    return HostMemory::address({buffer_.get(), 0}) + element * size_of(type_.dtype);
  }

  ValueType type_;
  Strides strides_;
  std::shared_ptr<Buffer> buffer_;
};

/// Calls `visit(element, position)` in row-major order.
template <typename Visit>
void for_each_element(const Shape& shape, const Visit& visit) {
  Coordinates position(shape.size());
  const int64_t count = element_count(shape);
  for (int64_t element = 0; element < count; ++element, advance(position, shape)) visit(element, position);
}

Scalar combine(Op op, Scalar a, Scalar b) { return evaluate(op, a.dtype, std::array{a, b}); }

class Interpreter {
 public:
  Interpreter(Memory& memory, std::span<const Stored> inputs, std::span<const uint64_t> parameters)
      : memory_(memory), inputs_(inputs), parameters_(parameters) {}

  std::vector<Stored> run(const Graph& graph) {
    std::vector<NodeId> last_use(graph.size());
    for (NodeId id = 0; id < graph.size(); ++id) {
      for (const NodeId operand : graph[id].operands) last_use[operand] = id;
    }
    for (const NodeId output : graph.outputs) last_use[output] = graph.size();
    for (NodeId id = 0; id < graph.size(); ++id) {
      values_.push_back(compute(graph[id]));
      for (const NodeId operand : graph[id].operands) {
        if (last_use[operand] == id) values_[operand].reset();
      }
    }
    std::vector<Stored> outputs;
    outputs.reserve(graph.outputs.size());
    for (const NodeId id : graph.outputs) outputs.push_back(fresh(values_[id]->buffer(), row_major(graph[id].rank())));
    return outputs;
  }

 private:
  const Array& operand(const Node& node, size_t position) const { return *values_[node.operands[position]]; }

  std::unique_ptr<Array> compute(const Node& node) const {
    auto result = std::make_unique<Array>(memory_, node.type);
    for_each_element(node.shape(), [&](int64_t element, const Coordinates& position) {
      result->set(element, element_of(node, element, position));
    });
    if (node.op == Op::Update) update(node, *result);
    if (node.op == Op::Scatter) scatter(node, *result);
    if (node.op == Op::Scan) scan(node, *result);
    if (node.op == Op::Sort) sort(node, *result);
    return result;
  }

  Scalar element_of(const Node& node, int64_t element, const Coordinates& position) const {
    const Scalar zero{node.dtype(), 0};
    switch (node.op) {
      case Op::Input: {
        const std::byte* data = HostMemory::address(inputs_[node.get<Slot>().slot].view());
        const int64_t stored = offset_of(position, strides_of(node.shape(), node.layout));
        return Scalar::load(node.dtype(), data + stored * size_of(node.dtype()));
      }
      case Op::Parameter: return {node.dtype(), parameters_[node.get<Slot>().slot]};
      case Op::Constant: return node.get<Scalar>();
      case Op::Iota: return Scalar::from_integer(node.dtype(), element);
      case Op::Sort:
      case Op::Blank: return zero;
      case Op::View: {
        const auto& [strides, offset] = node.get<Placement>();
        return operand(node, 0).get(offset + offset_of(position, strides));
      }
      case Op::Pad: {
        const auto& [before, fill] = node.get<Padding>();
        Coordinates source = position;
        for (size_t dim = 0; dim < source.size(); ++dim) source[dim] -= before[dim];
        return operand(node, 0).get_or(source, fill);
      }
      case Op::Gather: return operand(node, 0).get_or(indexed(node, element, position), zero);
      case Op::Composite:
      case Op::Pack:
      case Op::Scan:
      case Op::Update:
      case Op::Scatter: return operand(node, 0).get(element);
      case Op::Contract: return contract(node, position);
      default: return elementwise(node, element);
    }
  }

  Scalar elementwise(const Node& node, int64_t element) const {
    std::array<Scalar, 3> arguments;
    for (size_t position = 0; position < node.operands.size(); ++position) {
      const Array& array = operand(node, position);
      arguments[position] = array.get(array.shape().empty() ? 0 : element);
    }
    return evaluate(node.op, node.dtype(), std::span(arguments).first(node.operands.size()));
  }

  Coordinates indexed(const Node& node, int64_t element, Coordinates position) const {
    position[node.get<Indexing>().axis] = operand(node, 1).get(element).to_integer();
    return position;
  }

  Scalar contract(const Node& node, Coordinates indices) const {
    const auto& contraction = node.get<Contraction>();
    const DType wide = is_float(node.dtype()) ? DType::F64 : node.dtype();
    const Scalar neutral = identity(contraction.aggregate, wide);
    Scalar total = neutral;
    Coordinates position;
    const auto read = [&](size_t which) {
      position.clear();
      for (const Affine& affine : contraction.maps[which]) {
        position.push_back(affine.offset + offset_of(indices, affine.coefficients));
      }
      return cast(operand(node, which).get_or(position, neutral), wide);
    };
    indices.resize(node.rank() + contraction.reduced.size());
    for_each_element(contraction.reduced, [&](int64_t /*element*/, const Coordinates& reduced) {
      std::ranges::copy(reduced, indices.begin() + node.rank());
      const Scalar term = node.operands.size() == 1 ? read(0) : combine(Op::Mul, read(0), read(1));
      total = combine(combiner(contraction.aggregate), total, term);
    });
    return cast(total, node.dtype());
  }

  void update(const Node& node, Array& result) const {
    const auto& placement = node.get<Placement>();
    const int64_t start = placement.offset + (node.operands.size() == 3 ? operand(node, 2).get(0).to_integer() : 0);
    const Array& value = operand(node, 1);
    for_each_element(value.shape(), [&](int64_t element, const Coordinates& position) {
      result.set(start + offset_of(position, placement.strides), value.get(element));
    });
  }

  static void scan(const Node& node, Array& values) {
    const Indexing along = node.get<Indexing>();
    const DType wide = is_float(node.dtype()) ? DType::F64 : node.dtype();
    const int64_t stride = row_major_strides(node.shape())[along.axis];
    for_each_element(node.shape(), [&](int64_t first, const Coordinates& position) {
      if (position[along.axis] != 0) return;
      Scalar total = identity(along.aggregate, wide);
      for (int64_t step = 0; step < node.shape()[along.axis]; ++step) {
        total = combine(combiner(along.aggregate), total, cast(values.get(first + step * stride), wide));
        values.set(first + step * stride, cast(total, node.dtype()));
      }
    });
  }

  void sort(const Node& node, Array& result) const {
    const Array& matrix = operand(node, 0);
    const Array& firsts = operand(node, 1);
    std::vector<Scalar> elements(matrix.shape()[1]);
    int64_t read = 0;
    int64_t written = 0;
    for (int64_t row = 0; row < matrix.shape()[0]; ++row) {
      for (Scalar& element : elements) element = matrix.get(read++);
      const int64_t first = firsts.get(firsts.shape().empty() ? 0 : row).to_integer();
      for (const int64_t position : sorted_positions(elements, node.get<Sorting>().descending, first, node.shape()[1]))
        result.set(written++, Scalar::from_integer(node.dtype(), position));
    }
  }

  void scatter(const Node& node, Array& result) const {
    const Aggregate aggregate = node.get<Indexing>().aggregate;
    const Array& values = operand(node, 2);
    for_each_element(values.shape(), [&](int64_t element, const Coordinates& position) {
      const std::optional<int64_t> place = result.find(indexed(node, element, position));
      if (!place) return;
      const Scalar value = values.get(element);
      result.set(*place,
                 aggregate == Aggregate::Assign ? value : combine(combiner(aggregate), result.get(*place), value));
    });
  }

  Memory& memory_;
  std::span<const Stored> inputs_;
  std::span<const uint64_t> parameters_;
  std::vector<std::unique_ptr<Array>> values_;
};

class ReferenceExecutable final : public Executable {
 public:
  ReferenceExecutable(Memory& memory, Graph graph) : memory_(memory), graph_(std::move(graph)) {}

  std::vector<Stored> run(std::span<const Stored> inputs, std::span<const uint64_t> parameters) override {
    return Interpreter(memory_, inputs, parameters).run(graph_);
  }

 private:
  Memory& memory_;
  Graph graph_;
};

class ReferenceBackend final : public Backend {
 public:
  Memory& memory() override { return memory_; }
  std::unique_ptr<Executable> compile(const Graph& graph) override {
    ++stats().plans_built;
    return std::make_unique<ReferenceExecutable>(memory_, graph);
  }

 private:
  HostMemory memory_;
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace tenun
