#include "passes/fusion/inline_matmuls.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "passes/graph/node_kinds.h"
#include "schedule/gpu/nested_reduction.h"
#include "schedule/nest/lower.h"
#include "schedule/nest/matmul_shape.h"
#include "schedule/nest/nested_reduction.h"

namespace tenun {
namespace {

/// How many times the elements of its larger operand a matmul must have.
constexpr int64_t kMinGrowth = 8;
/// Past this depth, computing an element again costs more than moving it.
constexpr int64_t kMaxDepth = 256;
constexpr size_t kMaxBetween = 48;
constexpr size_t kMaxTerms = 200;

struct Fold {
  std::set<NodeId> folded;  ///< The matmul, and the values between it and its readers.
  std::set<NodeId> readers;
};

bool is_worth_folding(const Graph& graph, const Node& node, const Target& target) {
  const auto is_small = [&](NodeId operand) { return graph[operand].elements() <= node.elements() / kMinGrowth; };
  return matmul_shape(node) && element_count(node.get<Contraction>().reduced) <= kMaxDepth &&
         node.type.bytes() > target.level2_bytes && std::ranges::all_of(node.operands, is_small);
}

/// Nothing if some value on the way must be stored. An output has the reader -1.
std::optional<Fold> follow(const Graph& graph, const std::vector<std::vector<NodeId>>& readers, NodeId matmul) {
  Fold fold{{matmul}, {}};
  for (auto next = fold.folded.begin(); next != fold.folded.end(); ++next) {
    for (const NodeId reader : readers[*next]) {
      if (reader < 0 || fold.folded.size() > kMaxBetween) return std::nullopt;
      const Node& node = graph[reader];
      if (!reduces(node) && node.op != Op::View && !is_elementwise(node.op)) return std::nullopt;
      (reduces(node) ? fold.readers : fold.folded).insert(reader);
    }
  }
  return fold;
}

bool has_schedule(const Graph& graph, const std::vector<bool>& is_root, NodeId reader, const Target& target) {
  Nest nest = lower(graph, is_root, {{reader}, {reader}}).nest;
  if (!has_nested_reduction(nest)) return true;  // It reads nothing but padding.
  const auto is_held = [&](const kernel::Array& array) { return target.holds(array.dtype); };
  return std::ranges::all_of(nest.arrays, is_held) && nest.terms.size() <= kMaxTerms &&
         std::ssize(nest.arrays) <= target.max_arguments && arrange_nested_reduction(nest) &&
         !gpu::nested_reduction_schedules(nest, target).empty();
}

/// The matmuls that some reader cannot take in, if all of `folds` are folded.
std::set<NodeId> refused(const Graph& graph, const std::vector<bool>& is_root, const std::map<NodeId, Fold>& folds,
                         const Target& target) {
  std::map<NodeId, std::vector<NodeId>> by_reader;
  for (const auto& [matmul, fold] : folds) {
    for (const NodeId reader : fold.readers) by_reader[reader].push_back(matmul);
  }
  std::set<NodeId> result;
  for (const auto& [reader, matmuls] : by_reader) {
    // The matmuls of a nested reduction share their axes, and none of them is a nested reduction itself.
    const Shape& depth = graph[matmuls[0]].get<Contraction>().reduced;
    for (const NodeId matmul : matmuls) {
      if (folds.contains(reader) || graph[matmul].get<Contraction>().reduced != depth) result.insert(matmul);
    }
  }
  if (!result.empty()) return result;
  for (const auto& [reader, matmuls] : by_reader) {
    if (!has_schedule(graph, is_root, reader, target)) result.insert(matmuls.begin(), matmuls.end());
  }
  return result;
}

}  // namespace

std::vector<bool> inline_matmuls(const Graph& graph, const std::vector<bool>& is_root, const Target& target) {
  if (!target.is_gpu()) return is_root;
  std::vector<std::vector<NodeId>> readers(graph.size());
  for (const NodeId output : graph.outputs) readers[output].push_back(-1);
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : graph[id].operands) readers[operand].push_back(id);
  }
  std::map<NodeId, Fold> folds;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_worth_folding(graph, graph[id], target)) continue;
    if (std::optional<Fold> fold = follow(graph, readers, id)) folds.emplace(id, *std::move(fold));
  }
  while (true) {
    std::vector<bool> result = is_root;
    for (const auto& [matmul, fold] : folds) {
      for (const NodeId id : fold.folded) result[id] = false;
    }
    const std::set<NodeId> matmuls = refused(graph, result, folds, target);
    if (matmuls.empty()) return result;
    for (const NodeId matmul : matmuls) folds.erase(matmul);
  }
}

}  // namespace tenun
