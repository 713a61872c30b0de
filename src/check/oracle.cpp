#include "check/oracle.h"

#include <cmath>
#include <utility>

#include "graph/evaluate.h"
#include "graph/sorting.h"

namespace tenun::check {
namespace {

/// Devices split longer contractions and scans, or sum them in blocks. A scatter goes in order.
constexpr int64_t kLongestRun = 8192;

bool only_picks(const Graph& graph, const Node& node) {
  return node.op == Op::View ||
         (node.op == Op::Cast && node.dtype() == DType::F32 && is_half(graph[node.operands[0]].dtype()));
}

std::optional<int64_t> number_of(const Sizes& position, const Shape& shape) {
  int64_t number = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (position[dim] < 0 || position[dim] >= shape[dim]) return std::nullopt;
    number = number * shape[dim] + position[dim];
  }
  return number;
}

}  // namespace

NodeId picked_from(const Graph& graph, NodeId id) {
  while (only_picks(graph, graph[id])) id = graph[id].operands[0];
  return id;
}

Estimate Oracle::expect(Element element, Scalar result) {
  const Node& node = graph_[element.node];
  if (node.op != Op::Contract) return compute(element);
  const auto [total, is_padded] = contract(element);
  const Estimate strict = total.result();
  if (strict.allows(result) || node.operands.size() != 2 || !is_padded || !is_float(node.dtype())) return strict;
  // The total leaves out the padding, but padding times an infinity is NaN.
  std::optional<bool>& is_finite = product(element.node).has_finite_operands;
  if (!is_finite) is_finite = is_all_finite(node.operands[0]) && is_all_finite(node.operands[1]);
  return !*is_finite && std::isnan(result.to_double()) ? Estimate{result} : strict;
}

Estimate Oracle::value(Element element) {
  const std::optional<HostValue>& known = known_[element.node];
  return known ? Estimate{(*known)[element.number]} : compute(element);
}

Estimate Oracle::compute(Element element) {
  const Node& node = graph_[element.node];
  const Scalar zero{node.dtype(), 0};
  switch (node.op) {
    case Op::Parameter: return {Scalar{node.dtype(), parameters_[node.get<Slot>().slot]}};
    case Op::Constant: return {node.get<Scalar>()};
    case Op::Iota: return {Scalar::from_integer(node.dtype(), element.number)};
    case Op::Blank: return Estimate::anything(zero);
    case Op::Contract: return contract(element).first.result();
    case Op::Scan:
    case Op::Scatter: return aggregate(element);
    case Op::Sort: return sort(element);
    default: break;
  }
  if (is_elementwise(node.op)) return elementwise(element);
  if (node.op == Op::Gather && !value(operand_of(element, 1)).is_exact()) return Estimate::anything(zero);
  if (const std::optional<Element> source = moved_from(element)) return value(*source);
  return {node.op == Op::Pad ? node.get<Padding>().fill : zero};
}

Estimate Oracle::elementwise(Element element) {
  const Node& node = graph_[element.node];
  std::array<Estimate, 3> operands{};
  for (size_t position = 0; position < node.operands.size(); ++position) {
    const bool repeats = position > 0 && node.operands[position] == node.operands[0];
    operands[position] = repeats ? operands[0] : value(operand_of(element, position));
  }
  // Wherever in its range a value lies, it equals itself.
  if (is_comparison(node.op) && node.operands[0] == node.operands[1] && !operands[0].unknown) {
    operands[0] = operands[1] = {operands[0].value};
  }
  return apply(node.op, node.dtype(), std::span(operands).first(node.operands.size()));
}

Estimate Oracle::aggregate(Element element) {
  const Node& node = graph_[element.node];
  const Aggregate kind = node.get<Indexing>().aggregate;
  const std::vector<Element> terms = sources(element);
  if (kind == Aggregate::Assign || terms.size() == 1) return value(terms.back());
  Total total(kind, node.dtype(), node.op == Op::Scan ? kLongestRun : std::ssize(terms));
  for (const Element term : terms) total.add(value(term).value);
  return total.result();
}

Estimate Oracle::sort(Element element) {
  const Node& node = graph_[element.node];
  const int64_t count = node.shape()[1];
  const int64_t row = element.number / count;
  std::vector<int64_t>& positions = sorted_rows_[{element.node, row}];
  if (positions.empty()) {
    std::vector<Scalar> elements;
    for (const Element source : sources(element)) elements.push_back(value(source).value);
    const int64_t first = value(operand_of({element.node, row}, 1)).value.to_integer();
    positions = sorted_positions(elements, node.get<Sorting>().descending, first, count);
  }
  return {Scalar::from_integer(node.dtype(), positions[element.number % count])};
}

/// Also tells whether it read out of bounds.
std::pair<Total, bool> Oracle::contract(Element element) {
  const Node& node = graph_[element.node];
  const Aggregate kind = node.get<Contraction>().aggregate;
  const Product& reads = product(element.node);
  const KnownValues& operands = reads.operands;
  const bool has_two = operands.size() == 2;
  const bool is_float_sum = is_float(node.dtype()) && kind == Aggregate::Sum;
  Total total(kind, node.dtype(), kLongestRun, node.get<Contraction>().allows_tf32 ? kTf32ProductError : 0);
  const bool is_padded = reads.terms.for_each_run(element.number, [&](const Run& run) {
    const auto factor = [&](size_t which, int64_t term) {
      const int64_t place = run.first[which] + term * run.step[which];
      return cast(operands[which] ? operands[which]->at(place) : value({node.operands[which], place}).value,
                  node.dtype());
    };
    const auto number = [&](size_t which, int64_t term) {
      if (!operands[which]) return factor(which, term).to_double();
      return operands[which]->number_at(run.first[which] + term * run.step[which]);
    };
    for (int64_t term = 0; term < run.count; ++term) {
      if (is_float_sum) {
        total.add(has_two ? number(0, term) * number(1, term) : number(0, term));
      } else {
        total.add(has_two ? evaluate(Op::Mul, node.dtype(), std::array{factor(0, term), factor(1, term)})
                          : factor(0, term));
      }
    }
  });
  return {total, is_padded};
}

std::vector<Element> Oracle::sources(Element element) {
  const Node& node = graph_[element.node];
  std::vector<Element> found;
  if (node.op == Op::Select) {
    found.push_back(operand_of(element, value(operand_of(element, 0)).value.bits != 0 ? 1 : 2));
  } else if (is_elementwise(node.op)) {
    for (size_t position = 0; position < node.operands.size(); ++position)
      found.push_back(operand_of(element, position));
  } else if (node.op == Op::Contract) {
    terms_of(element.node, KnownValues(node.operands.size())).for_each_run(element.number, [&](const Run& run) {
      for (int64_t term = 0; term < run.count; ++term) {
        for (size_t which = 0; which < node.operands.size(); ++which) {
          found.push_back({node.operands[which], run.first[which] + term * run.step[which]});
        }
      }
    });
  } else if (node.op == Op::Scan || node.op == Op::Scatter) {
    const int axis = node.get<Indexing>().axis;
    const Shape& shape = graph_[node.operands.back()].shape();
    Sizes position = position_of(element.number, node.shape());
    const int64_t own = std::exchange(position[axis], 0);
    const std::optional<int64_t> first = number_of(position, shape);
    const int64_t stride = row_major_strides(shape)[axis];
    if (node.op == Op::Scatter) found.push_back(operand_of(element, 0));
    for (int64_t step = 0; first && step < (node.op == Op::Scan ? Size(own + 1) : shape[axis]); ++step) {
      const int64_t number = *first + step * stride;
      if (node.op == Op::Scan || value({node.operands[1], number}).value.to_integer() == own) {
        found.push_back({node.operands.back(), number});
      }
    }
  } else if (node.op == Op::Sort) {
    const int64_t length = graph_[node.operands[0]].shape()[1];
    const int64_t start = element.number / node.shape()[1] * length;
    for (int64_t column = 0; column < length; ++column) found.push_back({node.operands[0], start + column});
  } else if (const std::optional<Element> source = node.operands.empty() ? std::nullopt : moved_from(element)) {
    found.push_back(*source);
  }
  return found;
}

std::optional<int64_t> Oracle::written_by(NodeId id, int64_t number) {
  const Node& node = graph_[id];
  if (node.op == Op::Scatter) return indexed(node, number);
  const auto& [strides, offset] = node.get<Placement>();
  const int64_t shift = node.operands.size() == 3 ? value({node.operands[2], 0}).value.to_integer() : 0;
  return offset + shift + offset_at(number, graph_[node.operands[1]].shape(), strides);
}

std::optional<Element> Oracle::moved_from(Element element) {
  const Node& node = graph_[element.node];
  std::optional<int64_t> number = element.number;
  if (node.op == Op::View) {
    number = node.get<Placement>().offset + offset_at(element.number, node.shape(), node.get<Placement>().strides);
  } else if (node.op == Op::Gather) {
    number = indexed(node, element.number);
  } else if (node.op == Op::Pad) {
    Sizes position = position_of(element.number, node.shape());
    for (int dim = 0; dim < node.rank(); ++dim) position[dim] -= node.get<Padding>().before[dim];
    number = number_of(position, graph_[node.operands[0]].shape());
  } else if (node.op == Op::Update && graph_[node.operands[1]].elements() > 0) {
    const auto written = element_placed_at(element.number - written_by(element.node, 0).value_or(0),
                                           graph_[node.operands[1]].shape(), node.get<Placement>().strides);
    if (written) return Element{node.operands[1], *written};
  }
  return number ? std::optional(Element{node.operands[0], *number}) : std::nullopt;
}

/// The element of a gather's or a scatter's first operand that its `number`th index leads to.
std::optional<int64_t> Oracle::indexed(const Node& node, int64_t number) {
  Sizes position = position_of(number, graph_[node.operands[1]].shape());
  position[node.get<Indexing>().axis] = value({node.operands[1], number}).value.to_integer();
  return number_of(position, graph_[node.operands[0]].shape());
}

Element Oracle::operand_of(Element element, size_t position) const {
  const NodeId operand = graph_[element.node].operands[position];
  return {operand, graph_[operand].rank() == 0 ? 0 : element.number};
}

Oracle::Product& Oracle::product(NodeId id) {
  if (const auto found = products_.find(id); found != products_.end()) return found->second;
  KnownValues operands;
  for (const NodeId operand : graph_[id].operands) operands.push_back(strided(operand));
  return products_.emplace(id, Product{terms_of(id, operands), operands}).first->second;
}

Terms Oracle::terms_of(NodeId id, const KnownValues& operands) const {
  std::vector<Shape> shapes;
  std::vector<Strides> strides;
  for (size_t which = 0; which < operands.size(); ++which) {
    shapes.push_back(graph_[graph_[id].operands[which]].shape());
    strides.push_back(operands[which] ? operands[which]->strides : row_major_strides(shapes.back()));
  }
  return {graph_[id], std::move(shapes), std::move(strides)};
}

std::optional<HostValue> Oracle::strided(NodeId id) const {
  const Node& node = graph_[id];
  if (known_[id] || !only_picks(graph_, node)) return known_[id];
  const std::optional<HostValue> source = strided(node.operands[0]);
  return source && node.op == Op::View ? view_of(*source, node) : source;
}

bool Oracle::is_all_finite(NodeId id) {
  while (!known_[id] && only_picks(graph_, graph_[id])) id = graph_[id].operands[0];
  const std::optional<HostValue>& known = known_[id];
  for (int64_t place = 0, count = graph_[id].elements(); place < count; ++place) {
    if (!std::isfinite(known ? known->number_at(place) : value({id, place}).value.to_double())) return false;
  }
  return true;
}

}  // namespace tenun::check
