#include "schedule/nest/lower_attention.h"

#include "graph/attention.h"

namespace tenun {
namespace {

using namespace attention;

class AttentionLowering {
 public:
  AttentionLowering(const Graph& graph, const Node& node, const NodeAccess& access, Nest& nest)
      : graph_(graph), node_(node), access_(access), nest_(nest), dtype_(node.dtype()) {
    add_axes();
  }

  void forward(const std::vector<NodeId>& members) {
    const TermId score = score_of(features(kQuery, depth_), features(kKey, depth_));
    const TermId greatest = reduce(Aggregate::Max, {score}, Role::Key);
    const TermId is_vacant = nest_.add({Term::Kind::Compute, DType::Bool, Op::Eq, {greatest, hidden()}});
    const TermId shift = apply(Op::Select, {is_vacant, number(0), greatest});
    const TermId power = apply(Op::Exp, {apply(Op::Sub, {score, shift})});
    const TermId total = reduce(Aggregate::Sum, {power}, Role::Key);
    const TermId normalizer = apply(Op::Select, {is_vacant, number(0), apply(Op::Div, {number(1), total})});
    for (const NodeId id : members) {
      const int result = graph_[id].get<Composite>().result;
      if (result != kOutput) {
        access_.store(id, query_row(0), result == kShiftResult ? shift : normalizer);
        continue;
      }
      const TermId sum = reduce(Aggregate::Sum, {rounded(dropped(power)), features(kValue, width_)}, Role::Key);
      access_.store(id, query_row(width_), apply(Op::Mul, {sum, normalizer}));
    }
  }

  void backward(const std::vector<NodeId>& members) {
    const TermId query = features(kQuery, depth_);
    const TermId key = features(kKey, depth_);
    const TermId gradient = features(kOutputGradient, width_);
    const TermId power = apply(Op::Exp, {apply(Op::Sub, {score_of(query, key), read(kShift, query_row(0))})});
    const TermId weight = apply(Op::Mul, {power, read(kNormalizer, query_row(0))});
    TermId of_score = kNoTerm;
    for (const NodeId id : members) {
      const int result = graph_[id].get<Composite>().result;
      if (result == kValueGradient) {
        access_.store(id, key_row(width_), reduce(Aggregate::Sum, {rounded(dropped(weight)), gradient}, Role::Query));
        continue;
      }
      if (of_score == kNoTerm) {
        const TermId of_weight = dropped(reduce(Aggregate::Sum, {gradient, features(kValue, width_)}, Role::Width));
        of_score = rounded(apply(Op::Mul, {weight, apply(Op::Sub, {of_weight, read(kMeanGradient, query_row(0))})}));
      }
      const bool is_query = result == kQueryGradient;
      const TermId sum = reduce(Aggregate::Sum, {of_score, is_query ? key : query}, is_query ? Role::Key : Role::Query);
      access_.store(id, is_query ? query_row(depth_) : key_row(depth_), apply(Op::Mul, {sum, read(kScale, {})}));
    }
  }

 private:
  const Node& operand(Operand which) const { return graph_[node_.operands[which]]; }

  Index add_axis(Size extent, Role role) {
    nest_.axes.push_back({extent, role});
    return Index::variable(nest_.rank() - 1, extent);
  }

  void add_axes() {
    const Shape& queries = operand(kQuery).shape();
    const Shape& keys = operand(kKey).shape();
    for (size_t dim = 0; dim + 2 < keys.size(); ++dim)
      key_batch_.push_back(keys[dim] == 1 ? Index() : add_axis(keys[dim], Role::Parallel));
    query_batch_ = key_batch_;
    const Size group = key_batch_.empty() ? Size(1) : queries.end()[-3] / keys.end()[-3];
    if (group > 1) query_batch_.back() = key_batch_.back() * group + add_axis(group, Role::Query);
    if (group == 1 || queries.end()[-2] > 1) query_ = add_axis(queries.end()[-2], Role::Query);
    key_ = add_axis(keys.end()[-2], Role::Key);
    depth_ = add_axis(static_cast<int64_t>(keys.back()), Role::Depth);
    width_ = add_axis(static_cast<int64_t>(operand(kValue).shape().back()), Role::Width);
  }

  static Position in_matrix(Position batch, const Index& row, const Index& column) {
    batch.insert(batch.end(), {row, column});
    return batch;
  }
  Position query_row(const Index& column) const { return in_matrix(query_batch_, query_, column); }
  Position key_row(const Index& column) const { return in_matrix(key_batch_, key_, column); }

  TermId constant(Scalar value) { return nest_.add({.dtype = value.dtype, .bits = value.bits}); }
  TermId number(double value) { return constant(Scalar::from_double(dtype_, value)); }
  TermId hidden() { return constant(Scalar::lowest(dtype_)); }
  TermId apply(Op op, std::vector<TermId> operands) {
    return nest_.add({Term::Kind::Compute, dtype_, op, std::move(operands)});
  }
  TermId cast(TermId term, DType dtype) {
    return nest_.terms[term].dtype == dtype ? term : nest_.add({Term::Kind::Compute, dtype, Op::Cast, {term}});
  }
  TermId reduce(Aggregate aggregate, std::vector<TermId> factors, Role over) {
    nest_.reductions.push_back({aggregate, std::move(factors), over});
    const int source = static_cast<int>(nest_.reductions.size()) - 1;
    return nest_.add({.kind = Term::Kind::Reduced, .dtype = dtype_, .source = source});
  }

  TermId read(Operand which, const Position& position) const {
    return access_.read(node_.operands[which], operand(which).rank() == 0 ? Position() : position);
  }
  TermId features(Operand which, const Index& column) {
    return read(which, which == kKey || which == kValue ? key_row(column) : query_row(column));
  }

  /// Applies an operand that has the shape of the scores, unless it changes nothing.
  TermId modified(TermId term, Op op, Operand which, double neutral) {
    const Node& modifier = operand(which);
    const bool is_neutral = modifier.op == Op::Constant && modifier.get<Scalar>().to_double() == neutral;
    return is_neutral ? term : apply(op, {term, read(which, query_row(key_))});
  }
  TermId dropped(TermId weight) { return modified(weight, Op::Mul, kDropout, 1); }
  /// With the precision of the query, as matrix units need.
  TermId rounded(TermId weight) { return cast(weight, operand(kQuery).dtype()); }

  TermId score_of(TermId query, TermId key) {
    const TermId product = reduce(Aggregate::Sum, {query, key}, Role::Depth);
    const TermId score = modified(apply(Op::Mul, {product, read(kScale, {})}), Op::Add, kBias, 0);
    if (!is_causal(node_)) return score;
    const bool is_narrow = query_.range().second <= INT32_MAX / 2 && key_.range().second <= INT32_MAX / 2;
    const auto position = [&](const Index& index) {
      return nest_.add({.kind = Term::Kind::Position, .dtype = is_narrow ? DType::I32 : DType::I64, .index = index});
    };
    const auto test = [&](Op op, std::vector<TermId> operands) {
      return nest_.add({Term::Kind::Compute, DType::Bool, op, std::move(operands)});
    };
    const TermId is_seen = test(Op::Le, {position(key_), position(query_)});
    const TermId may_skip = access_.read(node_.operands.back(), {});
    nest_.support = test(Op::Or, {is_seen, test(Op::Not, {may_skip})});
    return apply(Op::Select, {is_seen, score, hidden()});
  }

  const Graph& graph_;
  const Node& node_;
  const NodeAccess& access_;
  Nest& nest_;
  DType dtype_;
  Position query_batch_;
  Position key_batch_;
  Index query_;
  Index key_;
  Index depth_;
  Index width_;
};

}  // namespace

void lower_attention(const Graph& graph, const std::vector<NodeId>& members, const NodeAccess& access, Nest& nest) {
  const Node& node = graph[members[0]];
  AttentionLowering lowering(graph, node, access, nest);
  is_gradient(node) ? lowering.backward(members) : lowering.forward(members);
}

}  // namespace tenun
