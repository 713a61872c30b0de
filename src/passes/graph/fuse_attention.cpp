#include "passes/graph/fuse_attention.h"

#include <algorithm>

#include "graph/attention.h"
#include "passes/graph/rewrite.h"
#include "schedule/gpu/attention.h"

namespace tenun {
namespace {

using namespace attention;

/// Past this, a block of features outgrows the cache.
constexpr int64_t kMaxFeatures = 1024;
/// Past this, computing a score again costs more than moving it, so only a need for memory is a reason to.
constexpr int64_t kMaxCheapFeatures = 256;
/// How many times as large as the query the scores must be for that.
constexpr int64_t kMinGrowth = 8;
/// So few keys fit one block, which is never skipped.
constexpr int64_t kMaxUnskippedKeys = 64;

/// With fewer, most of a GPU's block would be empty.
constexpr int64_t kMinGpuQueries = 16;
/// Enough for a kernel's own arrays, beside the third of them that a mask's expression may take.
constexpr int64_t kMinArguments = 32;

/// A GPU computes each score up to four times, which pays only where the scores are far larger than the operands, and
/// than its cache.
bool suits_gpu(const Graph& graph, const Node& node, const Target& target) {
  const Node& query = graph[node.operands[kQuery]];
  const int64_t queries = query.shape().end()[-2].estimate();
  const int64_t keys = graph[node.operands[kKey]].shape().end()[-2].estimate();
  const int64_t depth = query.shape().back();
  const int64_t bytes = query.elements().estimate() / depth * keys * size_of(node.dtype());
  const bool is_large =
      queries >= kMinGpuQueries && std::max(queries, keys) >= 2 * depth && bytes > target.level2_bytes;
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
  const int64_t most = std::clamp(keys / kMinGrowth, kMaxCheapFeatures, kMaxFeatures);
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
  return rewrite(graph, [&](Graph& result, Node node) {
    if (is_attention(node) && is_worth_fusing(result, node, target)) {
      node.operands[kDefinition] = result.add({Op::Blank, node.type});
      const NodeId may_skip = add_may_skip(result, node);
      node.operands.push_back(may_skip);
    }
    return result.add(std::move(node));
  });
}

}  // namespace tenun
