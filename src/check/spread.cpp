#include "check/spread.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "check/estimate.h"

namespace tenun::check {
namespace {

/// The size of the disturbances in each round, in roundings.
constexpr std::array<double, 4> kDisturbances = {64, 64, 128, 256};
constexpr int kMargin = 3;

bool depends_on_order(const Node& node) {
  if (!is_float(node.dtype())) return false;
  Aggregate aggregate = Aggregate::Assign;
  if (node.op == Op::Contract) aggregate = node.get<Contraction>().aggregate;
  if (node.op == Op::Scan || node.op == Op::Scatter) aggregate = node.get<Indexing>().aggregate;
  return aggregate == Aggregate::Sum || aggregate == Aggregate::Product;
}

/// For each node, whether it lies between a composite's arguments and its result.
std::vector<bool> inside_definitions(const Graph& graph) {
  std::vector<bool> is_inside(graph.size());
  for (const Node& composite : graph.nodes) {
    if (composite.op != Op::Composite) continue;
    const auto arguments = std::span(composite.operands).subspan(1);
    for (std::vector<NodeId> waiting = {composite.operands[0]}; !waiting.empty();) {
      const NodeId id = waiting.back();
      waiting.pop_back();
      if (is_inside[id] || std::ranges::count(arguments, id) > 0) continue;
      is_inside[id] = true;
      waiting.insert(waiting.end(), graph[id].operands.begin(), graph[id].operands.end());
    }
  }
  return is_inside;
}

/// Multiplies each element by 1 + size * r, where r in -1 .. 1 is a hash of its position and of a parameter. The size
/// is the parameter in `first_slot`, in roundings, and each use takes a further slot.
class Disturber {
 public:
  Disturber(Graph& graph, int first_slot)
      : graph_(graph), slot_(first_slot), size_(graph.add({Op::Parameter, {DType::F32, {}}, {}, Slot{slot_++}})) {}

  int end_slot() const { return slot_; }

  NodeId disturb(NodeId id) { return disturb(id, roundoff(graph_[id].dtype())); }

  NodeId disturb(NodeId id, double rounding) {
    const ValueType type = graph_[id].type;
    if (graph_[id].elements() > INT32_MAX) return id;
    const ValueType bits{DType::I32, type.shape};
    const auto whole = [&](int64_t number) { return constant(Scalar::from_integer(DType::I32, number)); };
    const NodeId salt = graph_.add({Op::Parameter, {DType::I32, {}}, {}, Slot{slot_++}});
    NodeId hash = graph_.add({Op::Add, bits, {graph_.add({Op::Iota, bits}), salt}});
    hash = graph_.add({Op::Mul, bits, {hash, whole(0x2c1b3c6d)}});
    hash = graph_.add({Op::Xor, bits, {hash, graph_.add({Op::Shr, bits, {hash, whole(15)}})}});
    hash = graph_.add({Op::Mul, bits, {hash, whole(0x297a2d39)}});
    const ValueType scalar{type.dtype, {}};
    const NodeId unit = constant(Scalar::from_double(type.dtype, rounding * 0x1p-31));
    const NodeId size = graph_.add({Op::Mul, scalar, {graph_.add({Op::Cast, scalar, {size_}}), unit}});
    const NodeId change = graph_.add({Op::Mul, type, {graph_.add({Op::Cast, type, {hash}}), size}});
    const NodeId factor = graph_.add({Op::Add, type, {change, constant(Scalar::from_double(type.dtype, 1))}});
    return graph_.add({Op::Mul, type, {id, factor}});
  }

 private:
  NodeId constant(Scalar value) { return graph_.add({Op::Constant, {value.dtype, {}}, {}, value}); }

  Graph& graph_;
  int slot_;
  NodeId size_;
};

Job disturbed(const Job& job) {
  const Graph graph = remove_dead_nodes(job.graph);
  Job result{{}, job.inputs, job.parameters};
  Disturber disturber(result.graph, static_cast<int>(job.parameters.size()));
  const std::vector<bool> is_inside = inside_definitions(graph);
  std::vector<NodeId> renamed;
  for (Node node : graph.nodes) {
    for (NodeId& operand : node.operands) operand = renamed[operand];
    // A composite's own algorithm may round other values to a half type than its definition does, or none.
    if (is_inside[renamed.size()] && node.op == Op::Cast && is_half(node.dtype()))
      node.operands[0] = disturber.disturb(node.operands[0], roundoff(node.dtype()) / kDisturbances[0]);
    const bool rounds = depends_on_order(node);
    if (rounds && node.op == Op::Contract) {
      // Narrow factors are multiplied in the result's type, and round as that does.
      for (NodeId& factor : node.operands) {
        const ValueType wide{node.dtype(), result.graph[factor].shape()};
        if (result.graph[factor].dtype() != wide.dtype) factor = result.graph.add({Op::Cast, wide, {factor}});
      }
    }
    NodeId* terms = rounds ? &node.operands[node.op == Op::Scatter ? 2 : 0] : nullptr;
    if (rounds) {
      const bool allows_tf32 = node.op == Op::Contract && node.get<Contraction>().allows_tf32;
      *terms =
          allows_tf32 ? disturber.disturb(*terms, kTf32ProductError / kDisturbances[0]) : disturber.disturb(*terms);
    }
    const NodeId id = result.graph.add(std::move(node));
    renamed.push_back(rounds ? disturber.disturb(id) : id);
  }
  for (const NodeId output : graph.outputs) result.graph.outputs.push_back(renamed[output]);
  result.parameters.resize(disturber.end_slot());
  result.keep_inputs();
  result.take_definitions();
  return result;
}

void note(Spread& spread, int64_t element, double x, double y, double slack) {
  const double difference = std::abs(x - y);
  if (x == y || (std::isnan(x) && std::isnan(y)) || (difference <= slack * std::abs(y) && std::isfinite(y))) return;
  ++spread.count;
  if (!std::isfinite(difference)) {
    if (spread.jumps++ == 0) spread.worst = element;
    return;
  }
  if (difference > spread.largest && spread.jumps == 0) spread.worst = element;
  spread.largest = std::max(spread.largest, difference);
  spread.squares += difference * difference;
}

}  // namespace

bool Spread::is_within(const Spread& noise) const {
  return jumps <= kMargin * noise.jumps && largest <= kMargin * noise.largest &&
         squares <= kMargin * kMargin * noise.squares;
}

void Spread::widen_to(const Spread& other) {
  largest = std::max(largest, other.largest);
  squares = std::max(squares, other.squares);
  jumps = std::max(jumps, other.jumps);
}

Spread spread_between(const HostValue& a, const HostValue& b) {
  const auto& [dtype, shape] = a.type;
  Spread spread;
  const int64_t count = element_count(shape);
  if (count == 0 || (a.strides == b.strides && std::memcmp(a.data, b.data, a.type.bytes()) == 0)) return spread;
  const double slack = is_float(dtype) ? (is_half(dtype) ? 2 : 8) * roundoff(dtype) : 0;
  const int64_t columns = shape.empty() ? Size(1) : shape.back();
  const auto step = [&](const HostValue& x) { return shape.empty() ? Size(0) : x.strides.back(); };
  for (int64_t row = 0; row < count; row += columns) {
    const int64_t first_a = a.place_of(row);
    const int64_t first_b = b.place_of(row);
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t in_a = first_a + column * step(a);
      const int64_t in_b = first_b + column * step(b);
      if (is_float(dtype)) {
        note(spread, row + column, a.number_at(in_a), b.number_at(in_b), slack);
      } else if (a.at(in_a) != b.at(in_b)) {
        note(spread, row + column, 0, HUGE_VAL, 0);
      }
    }
  }
  return spread;
}

Noise::Noise(Runner& runner, const Job& job)
    : runner_(runner),
      job_(disturbed(job)),
      first_parameter_(job.parameters.size()),
      undisturbed_(run(0)),
      spreads_(undisturbed_.size()) {}

bool Noise::measure_more() {
  if (rounds_ == kDisturbances.size()) return false;
  std::mt19937 salts(rounds_);
  for (size_t slot = first_parameter_ + 1; slot < job_.parameters.size(); ++slot) job_.parameters[slot] = salts();
  for (const double sign : {1, -1}) {
    const std::vector<HostValue> outputs = run(sign * kDisturbances[rounds_]);
    for (size_t output = 0; output < outputs.size(); ++output) {
      spreads_[output].widen_to(spread_between(outputs[output], undisturbed_[output]));
    }
  }
  ++rounds_;
  return true;
}

std::vector<HostValue> Noise::run(double roundings) {
  job_.parameters[first_parameter_] = Scalar::from_double(DType::F32, roundings).bits;
  std::vector<HostValue> outputs;
  for (const Stored& output : runner_.run(job_)) {
    outputs.push_back(fetch(runner_.backend(), job_.graph[job_.graph.outputs[outputs.size()]].type, output));
  }
  return outputs;
}

}  // namespace tenun::check
