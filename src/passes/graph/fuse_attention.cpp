#include "passes/graph/fuse_attention.h"

#include <algorithm>

#include "graph/attention.h"
#include "passes/graph/rewrite.h"
#include "schedule/cost/cost_model.h"
#include "schedule/gpu/attention.h"

namespace tenun {
namespace {

using namespace attention;

/// Past this, a block of features outgrows the cache.
constexpr int64_t kMaxFeatures = 1024;
/// How many times as large as the query the scores must be, if only a need for memory is a reason to compute them
/// again.
constexpr int64_t kMinGrowth = 8;
/// So few keys fit one block, which is never skipped.
constexpr int64_t kMaxUnskippedKeys = 64;

/// Enough for a kernel's own twelve arrays, beside the third of them that a mask's or dropout's expression may take.
constexpr int64_t kMinArguments = 30;

int64_t score_bytes(const Graph& graph, const Node& node) {
  const Shape& queries = graph[node.operands[kQuery]].shape();
  const Size keys = graph[node.operands[kKey]].shape().end()[-2];
  return element_count({queries.begin(), queries.end() - 1}).estimate() * keys.estimate() * size_of(node.dtype());
}

/// For each node, whether it belongs to a forward and a backward pass that are better left to their definitions.
/// Those share their scores, which saves a matmul, for as long as these are few enough to be read back from a cache.
std::vector<bool> find_shared_scores(const Graph& graph, const Target& target) {
  std::vector<bool> is_shared(graph.size());
  for (NodeId id = 0; id < graph.size() && !target.is_gpu(); ++id) {
    const Node& node = graph[id];
    if (!is_attention(node) || !is_gradient(node) || !is_attention(graph[node.operands[kShift]])) continue;
    const CostModel costs(target);
    const bool is_cached = score_bytes(graph, node) <= costs.caches.private_bytes;
    const int64_t depth = graph[node.operands[kQuery]].shape().back().estimate();
    if (!is_cached || depth < costs.rates.cached_score_fmas) continue;
    is_shared[id] = true;
    const Node& shift = graph[node.operands[kShift]];
    for (NodeId other = 0; other < id; ++other) {
      if (is_attention(graph[other]) && are_siblings(graph[other], shift)) is_shared[other] = true;
    }
  }
  return is_shared;
}

/// A GPU computes each score up to four times, which pays only where the scores are far larger than the operands, and
/// than its cache.
bool suits_gpu(const Graph& graph, const Node& node, const Target& target) {
  const Node& query = graph[node.operands[kQuery]];
  const int64_t queries = query.shape().end()[-2].estimate();
  const int64_t keys = graph[node.operands[kKey]].shape().end()[-2].estimate();
  const int64_t depth = query.shape().back();
  const CostModel costs(target);
  const bool is_long = queries >= costs.gpu.min_block_rows && std::max(queries, keys) >= 2 * depth;
  const bool is_large = is_long && score_bytes(graph, node) > costs.caches.level2_bytes;
  // Masks are mostly Bools, and dropout counts in 64 bits.
  const bool holds_mask = graph[node.operands[kBias]].rank() == 0 || target.holds(DType::Bool);
  const bool holds_dropout = graph[node.operands[kDropout]].rank() == 0 || target.holds(DType::U64);
  return is_large && holds_mask && holds_dropout && target.holds(query.dtype()) &&
         gpu::can_schedule_attention(node.dtype(), target);
}

bool is_worth_fusing(const Graph& graph, const Node& node, const Target& target) {
  const Node& query = graph[node.operands[kQuery]];
  const Node& value = graph[node.operands[kValue]];
  if (query.elements() == 0 || value.elements() == 0) return false;
  const int64_t keys = value.shape().end()[-2].estimate();
  const int64_t most = std::clamp(keys / kMinGrowth, CostModel(target).rates.stored_score_fmas, kMaxFeatures);
  const auto fits = [&](Size features) { return features > 1 && features <= most; };
  if (!fits(query.shape().back()) || !fits(value.shape().back()) || target.max_arguments < kMinArguments) return false;
  return !target.is_gpu() || suits_gpu(graph, node, target);
}

NodeId add_sum_of_all(Graph& graph, NodeId source, DType dtype) {
  const Shape shape = graph[source].shape();
  if (graph[source].dtype() != dtype) source = graph.add({Op::Cast, {dtype, shape}, {source}});
  Contraction all{Aggregate::Sum, shape, {{}}};
  for (size_t dim = 0; dim < shape.size(); ++dim) all.maps[0].push_back(single_index(dim, shape.size()));
  return graph.add({Op::Contract, {dtype, {}}, {source}, std::move(all)});
}

/// A hidden key has the weight 0, which leaves a sum as it is unless the other factor is not finite. In the gradient,
/// the mean is finite only if the values, the output's gradient and the softmax are.
NodeId add_may_skip(Graph& graph, const Node& node) {
  const ValueType flag{DType::Bool, {}};
  const bool has_several_blocks = graph[node.operands[kKey]].shape().end()[-2].estimate() > kMaxUnskippedKeys;
  if (!is_causal(node) || !has_several_blocks) return graph.add({Op::Constant, flag, {}, Scalar{DType::Bool, 0}});
  const ValueType scalar{node.dtype(), {}};
  const NodeId zero = graph.add({Op::Constant, scalar, {}, Scalar{node.dtype(), 0}});
  NodeId total = zero;
  for (const Operand factor : is_gradient(node) ? std::vector{kQuery, kKey, kMeanGradient} : std::vector{kValue})
    total = graph.add({Op::Add, scalar, {total, add_sum_of_all(graph, node.operands[factor], node.dtype())}});
  return graph.add({Op::Eq, flag, {graph.add({Op::Mul, scalar, {total, zero}}), zero}});
}

}  // namespace

Graph fuse_attention(const Graph& graph, const Target& target) {
  if (std::ranges::none_of(graph.nodes, is_attention)) return graph;
  const std::vector<bool> shares_scores = find_shared_scores(graph, target);
  NodeId next = 0;
  return rewrite(graph, [&](Graph& result, Node node) {
    const NodeId id = next++;
    if (is_attention(node) && !shares_scores[id] && is_worth_fusing(result, node, target)) {
      node.operands[kDefinition] = result.add({Op::Blank, node.type});
      const NodeId may_skip = add_may_skip(result, node);
      node.operands.push_back(may_skip);
    }
    return result.add(std::move(node));
  });
}

}  // namespace tenun
