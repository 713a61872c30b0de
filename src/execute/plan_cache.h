#pragma once

#include <map>
#include <memory>

#include "execute/backend.h"
#include "platform/hash.h"

namespace tenun {

/// Executables by the structure of their graph, with its outputs and its inputs' layouts. The least recently used ones
/// are dropped past a limit on their number and their total size.
class PlanCache {
 public:
  explicit PlanCache(Backend& backend) : backend_(backend) {}

  /// Dead nodes do not count. Hold the result while it runs: a loop gets its parts from here, which may drop it.
  std::shared_ptr<Executable> get(const Graph& graph) { return get(graph, key(graph)); }
  /// For a graph that runs again and again, whose key need be taken only once.
  std::shared_ptr<Executable> get(const Graph& graph, const Digest& graph_key, int preconditions = 0);
  /// See `Backend::compile_with_preconditions`.
  std::shared_ptr<Executable> get_with_preconditions(const Graph& graph, int preconditions) {
    return get(graph, key(graph, preconditions), preconditions);
  }
  Digest key(const Graph& graph, int preconditions = 0);

 private:
  struct Plan {
    std::shared_ptr<Executable> executable;
    int64_t nodes = 0;
    uint64_t last_use = 0;
  };

  void make_room();

  Backend& backend_;
  std::map<Digest, Plan> plans_;
  std::vector<int64_t> words_;
  Graph spare_graph_;
  int64_t nodes_ = 0;
  uint64_t uses_ = 0;
};

}  // namespace tenun
