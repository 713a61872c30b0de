#include "schedule/nest/lower.h"

#include <algorithm>
#include <functional>
#include <map>

#include "graph/routines.h"
#include "schedule/nest/lower_attention.h"
#include "schedule/nest/lower_routine.h"
#include "schedule/nest/matmul_shape.h"

namespace tenun {
namespace {

using BoundsChecks = std::vector<BoundsCheck>;

/// The position in `whole` of an element placed there. The map is simplified on variables that are sure to be in
/// own, which `position` may not be.
Position placed(const Placement& placement, const Shape& part, const Shape& whole, const Position& position) {
  Position result =
      unflatten(flatten(variables(part), placement.strides) + placement.offset, whole, row_major(whole.size()));
  for (Index& index : result) index = substitute(index, position);
  return result;
}

/// A number that is bound at each run, as a clamp's limits are, may be.
bool may_be_zero_everywhere(const Graph& graph, NodeId id) {
  while (graph[id].op == Op::View) id = graph[id].operands[0];
  return graph[id].op == Op::Constant ? graph[id].get<Scalar>().bits == 0 : graph[id].rank() == 0;
}

/// Whether a value is that of a ReLU, perhaps moved, capped or pooled since.
bool is_rectified(const Graph& graph, NodeId id) {
  for (;; id = graph[id].operands[0]) {
    const Node& node = graph[id];
    if (node.op == Op::Max)
      return std::ranges::any_of(node.operands, std::bind_front(may_be_zero_everywhere, std::cref(graph)));
    const bool pools = node.op == Op::Contract && node.get<Contraction>().aggregate == Aggregate::Max;
    const bool keeps_zeros = node.op == Op::View || node.op == Op::Pad || node.op == Op::Pack || node.op == Op::Min;
    if (!pools && !keeps_zeros) return false;
  }
}

bool is_float_square(const Term& term) {
  return is_float(term.dtype) && term.op == Op::Mul && term.operands[0] == term.operands[1];
}

class Lowering {
 public:
  Lowering(const Graph& graph, const std::vector<bool>& is_root) : graph_(graph), is_root_(is_root) {}

  Lowered run(const Group& group) && {
    if (graph_[group.members[0]].op == Op::Composite) {
      const auto load = [&](NodeId id, const Position& position) { return read(id, position, {}); };
      const auto store = [&](NodeId id, const Position& position, TermId value) {
        nest_.stores.push_back({output(id), address(graph_[id], position), value});
      };
      const auto lower_composite = routine::is_routine(graph_[group.members[0]]) ? lower_routine : lower_attention;
      lower_composite(graph_, group.members, {load, store}, nest_);
      return std::move(result_);
    }
    if (graph_[group.members[0]].op == Op::Sort) {
      sort(group.members[0]);
      return std::move(result_);
    }
    add_axes(group.members[0]);
    for (const NodeId id : group.members) {
      const Node& domain = graph_[domain_of(graph_, id)];
      const Position position = unflatten(result_.element, domain.shape(), domain.layout);
      if (graph_[id].op == Op::Update) {
        update(id, position);
      } else if (graph_[id].op == Op::Scatter) {
        scatter(id, position);
      } else {
        members_[id] = graph_[id].op == Op::Contract ? contract(graph_[id], position, {}, false)
                                                     : compute(graph_[id], position, {});
        if (std::ranges::count(group.stored, id) == 0) continue;
        const TermId condition = is_masked_pack(graph_[id]) ? read(graph_[id].operands[1], position, {}) : kNoTerm;
        nest_.stores.push_back({output(id), result_.element, members_[id], condition});
      }
    }
    return std::move(result_);
  }

 private:
  Index add_axis(Size extent, Role role) {
    if (extent == 1) return 0;
    nest_.axes.push_back({extent, role});
    return Index::variable(nest_.rank() - 1, extent);
  }

  void add_axes(NodeId first) {
    const Node& node = graph_[first];
    const Node& domain = graph_[domain_of(graph_, first)];
    std::vector<Role> roles(domain.rank(), Role::Parallel);
    if (const auto matmul = matmul_shape(node)) {
      for (const int dim : matmul->rows) roles[dim] = Role::Row;
      roles[matmul->column] = Role::Column;
      nest_.has_sparse_factor = is_rectified(graph_, node.operands[1 - matmul->column_operand]);
    }
    if (is_serial_scatter(node) || node.op == Op::Scan) roles[node.get<Indexing>().axis] = Role::Serial;
    for (const int dim : domain.layout) {
      result_.element = result_.element * domain.shape()[dim] + add_axis(domain.shape()[dim], roles[dim]);
    }
    if (node.op != Op::Contract) return;
    for (const Size extent : node.get<Contraction>().reduced) reduced_.push_back(add_axis(extent, Role::Reduced));
  }

  int array(NodeId id, kernel::Space space) {
    const int64_t found = std::ranges::find(result_.arrays, id) - result_.arrays.begin();
    if (found == std::ssize(result_.arrays)) {
      const bool packed =
          graph_[id].op == Op::Pack && space == kernel::Space::Input && !graph_[id].elements().is_symbolic();
      nest_.arrays.push_back({space, graph_[id].dtype(), packed ? graph_[id].elements() : Size(0)});
      result_.arrays.push_back(id);
    }
    return static_cast<int>(found);
  }
  int output(NodeId id) { return array(id, kernel::Space::Output); }

  static Index address(const Node& node, const Position& position) {
    return flatten(position, strides_of(node.shape(), node.layout));
  }

  TermId add(Term term) {
    const auto [entry, added] = known_terms_.try_emplace(term, static_cast<TermId>(nest_.terms.size()));
    if (added) nest_.terms.push_back(std::move(term));
    return entry->second;
  }
  TermId constant(Scalar value) {
    return add({.kind = Term::Kind::Constant, .dtype = value.dtype, .bits = value.bits});
  }
  TermId apply(Op op, DType dtype, std::vector<TermId> operands) {
    return add({Term::Kind::Compute, dtype, op, std::move(operands)});
  }
  TermId load(int source, Index index, BoundsChecks bounds) {
    return add(
        {Term::Kind::Load, nest_.arrays[source].dtype, Op::Blank, {}, 0, source, std::move(index), std::move(bounds)});
  }

  TermId size_term(DType dtype, Size size) {
    return size.is_symbolic() ? number(dtype, size) : constant(Scalar::from_integer(dtype, size));
  }

  /// An index known only at run time, moved to 0 if it is out of range, and whether it was in range.
  std::pair<Index, TermId> checked(TermId index, Size extent) {
    const bool is_narrow = nest_.terms[index].dtype == DType::I32 && !extent.is_symbolic() && extent <= INT32_MAX;
    const DType dtype = is_narrow ? DType::I32 : DType::I64;
    const DType natural = is_narrow ? DType::U32 : DType::U64;
    const TermId place = apply(Op::Cast, dtype, {index});
    const TermId within =
        apply(Op::Lt, DType::Bool, {apply(Op::Bitcast, natural, {place}), size_term(natural, extent)});
    TermId safe = apply(Op::Select, dtype, {within, place, constant({dtype, 0})});
    if (is_narrow) safe = apply(Op::Cast, DType::I64, {safe});
    return {Index::variable(kTermVariables + safe, extent), within};
  }

  /// The node's element at a position that is in bounds wherever the bounds hold.
  TermId read(NodeId id, const Position& position, const BoundsChecks& bounds) {
    if (const auto member = members_.find(id); member != members_.end()) return member->second;
    const Node& node = graph_[id];
    if (node.rank() == 0 && !bounds.empty()) return read(id, {}, {});
    if (is_root_[id] || node.op == Op::Input || node.op == Op::Parameter) {
      return load(array(id, kernel::Space::Input), address(node, position), bounds);
    }
    const auto [entry, added] = known_reads_.try_emplace({id, position, bounds});
    if (added) entry->second = compute(node, position, bounds);
    return entry->second;
  }

  /// The node's element, or `fill` where the position is out of bounds.
  TermId read_or(NodeId id, const Position& position, BoundsChecks bounds, Scalar fill) {
    BoundsChecks own;
    for (size_t dim = 0; dim < position.size(); ++dim) {
      const Size size = graph_[id].shape()[dim];
      const auto [least, greatest] = position[dim].range();
      if (size == 0 || greatest < 0 || least >= size) return constant(fill);
      // A check that some sizes need is kept for all, so that odd and even ones share a plan.
      const bool depends_on_sizes = least.is_symbolic() || (size - greatest).is_symbolic();
      if (depends_on_sizes || least < 0 || greatest >= size) own.push_back({position[dim], size});
    }
    bounds.insert(bounds.end(), own.begin(), own.end());
    const TermId value = read(id, position, bounds);
    const Term& term = nest_.terms[value];
    if (own.empty() || (fill.bits == 0 && term.kind == Term::Kind::Load && term.bounds == bounds)) return value;
    const TermId inside = add({.kind = Term::Kind::InBounds, .dtype = DType::Bool, .bounds = std::move(own)});
    return apply(Op::Select, fill.dtype, {inside, value, constant(fill)});
  }

  TermId compute(const Node& node, Position position, const BoundsChecks& bounds) {
    switch (node.op) {
      case Op::Constant: return constant(node.get<Scalar>());
      case Op::Blank: return constant({node.dtype(), 0});
      case Op::Iota: return number(node.dtype(), flatten(position, row_major_strides(node.shape())));
      case Op::View: {
        const Shape& source = graph_[node.operands[0]].shape();
        return read(node.operands[0], placed(node.get<Placement>(), node.shape(), source, position), bounds);
      }
      case Op::Pad: {
        const auto& [before, fill] = node.get<Padding>();
        for (size_t dim = 0; dim < position.size(); ++dim) position[dim] = position[dim] - before[dim];
        return read_or(node.operands[0], position, bounds, fill);
      }
      case Op::Gather: {
        const int axis = node.get<Indexing>().axis;
        const auto [index, within] =
            checked(read(node.operands[1], position, bounds), graph_[node.operands[0]].shape()[axis]);
        position[axis] = index;
        const TermId value = read(node.operands[0], position, bounds);
        return apply(Op::Select, node.dtype(), {within, value, constant({node.dtype(), 0})});
      }
      case Op::Pack: return read(node.operands[0], position, bounds);
      case Op::Select:
        if (picks_masked_pack(node)) return select_from_masked_pack(node, position, bounds);
        break;
      case Op::Scan:
        return result_of(node, {node.get<Indexing>().aggregate, {read(node.operands[0], position, bounds)}});
      case Op::Contract: return contract(node, std::move(position), bounds, true);
      default: break;
    }
    std::vector<TermId> operands;
    operands.reserve(node.operands.size());
    for (const NodeId id : node.operands)
      operands.push_back(read(id, graph_[id].rank() == 0 ? Position() : position, bounds));
    return apply(node.op, node.dtype(), std::move(operands));
  }

  bool picks_masked_pack(const Node& select) const {
    const Node& chosen = graph_[select.operands[1]];
    return is_masked_pack(chosen) && chosen.operands[1] == select.operands[0];
  }

  /// Memory that was not written is not read either.
  TermId select_from_masked_pack(const Node& select, const Position& position, const BoundsChecks& bounds) {
    const TermId mask = read(select.operands[0], position, bounds);
    const TermId is_absent = apply(Op::Cast, DType::I64, {apply(Op::Not, DType::Bool, {mask})});
    BoundsChecks present = bounds;
    present.push_back({Index::variable(kTermVariables + is_absent, 2), 1});
    const TermId chosen = read(select.operands[1], position, present);
    return apply(Op::Select, select.dtype(), {mask, chosen, read(select.operands[2], position, bounds)});
  }

  TermId contract(const Node& node, Position indices, const BoundsChecks& bounds, bool is_inner) {
    const auto& [aggregate, reduced, maps, allows_tf32] = node.get<Contraction>();
    if (is_inner && inner_.empty()) {
      for (const Size extent : reduced) inner_.push_back(add_axis(extent, Role::Inner));
    }
    if (!reduced.empty()) std::ranges::copy(is_inner ? inner_ : reduced_, std::back_inserter(indices));
    std::vector<TermId> factors;
    for (size_t operand = 0; operand < maps.size(); ++operand) {
      Position position;
      for (const Affine& affine : maps[operand])
        position.push_back(flatten(indices, affine.coefficients) + affine.offset);
      factors.push_back(read_or(node.operands[operand], position, bounds,
                                identity(aggregate, graph_[node.operands[operand]].dtype())));
    }
    if (reduced.empty()) {
      for (TermId& factor : factors) {
        if (nest_.terms[factor].dtype != node.dtype()) factor = apply(Op::Cast, node.dtype(), {factor});
      }
      return factors.size() == 1 ? factors[0] : apply(Op::Mul, node.dtype(), factors);
    }
    // A sum of squares takes one fused multiply-add for each.
    if (aggregate == Aggregate::Sum && factors.size() == 1 && is_float_square(nest_.terms[factors[0]]))
      factors = nest_.terms[factors[0]].operands;
    if (const auto matmul = matmul_shape(node); matmul && matmul->column_operand == 0)
      std::swap(factors[0], factors[1]);
    return result_of(node, {aggregate, std::move(factors), is_inner ? Role::Inner : Role::Reduced, allows_tf32});
  }

  TermId result_of(const Node& node, Reduction reduction) {
    nest_.reductions.push_back(std::move(reduction));
    return add(
        {.kind = Term::Kind::Reduced, .dtype = node.dtype(), .source = static_cast<int>(nest_.reductions.size()) - 1});
  }

  void update(NodeId id, const Position& position) {
    const Node& node = graph_[id];
    const TermId value = read(node.operands[1], position, {});
    Index index =
        address(node, placed(node.get<Placement>(), graph_[node.operands[1]].shape(), node.shape(), position));
    if (node.operands.size() == 3) {
      // Such a result is row-major. The variable's bound says nothing that the shift could break.
      index = index + Index::variable(kTermVariables + read(node.operands[2], {}, {}), node.elements());
    }
    nest_.stores.push_back({output(id), std::move(index), value});
  }

  void scatter(NodeId id, Position position) {
    const Node& node = graph_[id];
    const auto [axis, aggregate, is_unique] = node.get<Indexing>();
    TermId value = read(node.operands[2], position, {});
    const auto [index, within] = checked(read(node.operands[1], position, {}), node.shape()[axis]);
    position[axis] = index;
    if (aggregate != Aggregate::Assign) {
      value = apply(combiner(aggregate), node.dtype(), {load(output(id), address(node, position), {}), value});
    }
    nest_.stores.push_back({output(id), address(node, position), value, within});
  }

  TermId number(DType dtype, Index index) {
    return add({.kind = Term::Kind::Position, .dtype = dtype, .index = std::move(index)});
  }

  void sort(NodeId id) {
    const Node& node = graph_[id];
    const NodeId keys = node.operands[0];
    const Size length = graph_[keys].shape()[1];
    Ordering& ordering = nest_.ordering.emplace(Ordering{node.get<Sorting>().method});
    ordering.count = number(DType::I64, node.shape()[1]);
    if (ordering.method == Sorting::Method::Partition) return partition(id, ordering);
    const Index row = add_axis(node.shape()[0], Role::Parallel);
    const Position position{row, add_axis(length, Role::Serial)};
    ordering.key = read(keys, position, {});
    ordering.first = read(node.operands[1], graph_[node.operands[1]].rank() == 0 ? Position() : Position{row, 0}, {});
    if (ordering.method == Sorting::Method::Radix) {
      ordering.scratch = output(node.operands[2]);
      ordering.tasks = graph_[node.operands[2]].shape()[0];
    }
    nest_.stores.push_back({output(id), row * node.shape()[1] + position[1], number(node.dtype(), position[1])});
  }

  void partition(NodeId id, Ordering& ordering) {
    const Node& node = graph_[id];
    const Size chunks = graph_[node.operands[2]].shape()[1] - 1;
    const Index chunk = add_axis(chunks, Role::Parallel);
    const Index within = add_axis(Sorting::kChunk, Role::Serial);
    const Index start = chunk * Sorting::kChunk;
    const auto true_before = [&](const Index& which) { return read(node.operands[2], {0, which}, {}); };
    const TermId false_before = apply(Op::Sub, DType::I64, {number(DType::I64, start), true_before(chunk)});
    ordering.key = read_or(node.operands[0], {0, start + within}, {}, {DType::Bool, 0});
    ordering.starts = {true_before(chunk), apply(Op::Add, DType::I64, {true_before(chunks), false_before})};
    nest_.stores.push_back({output(id), within, number(node.dtype(), start + within)});
  }

  const Graph& graph_;
  const std::vector<bool>& is_root_;
  Lowered result_;
  Nest& nest_ = result_.nest;
  Position reduced_;
  Position inner_;
  std::map<NodeId, TermId> members_;
  std::map<Term, TermId> known_terms_;
  std::map<std::tuple<NodeId, Position, BoundsChecks>, TermId> known_reads_;
};

}  // namespace

NodeId domain_of(const Graph& graph, NodeId root) {
  const Node& node = graph[root];
  return writes_into_base(node) ? node.operands[node.op == Op::Update ? 1 : 2] : root;
}

Lowered lower(const Graph& graph, const std::vector<bool>& is_root, const Group& group) {
  return Lowering(graph, is_root).run(group);
}

}  // namespace tenun
