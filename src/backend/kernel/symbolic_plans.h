#pragma once

#include <functional>
#include <map>
#include <set>

#include "backend/kernel/kernel_executable.h"
#include "backend/kernel/size_model.h"

namespace tenun {

/// Decides which graphs get plans of their own, and which share one over symbolic sizes. The first two sizes of a
/// structure get exact plans, as a full batch and a short last one should. Further sizes get a symbolic plan, and a new
/// one only where its guards fail. A size that recurs gets an exact plan after all. The disk remembers both which sizes
/// vary and which recur, so a later process starts with the kernels that this one ended with. A profile counts
/// each kernel's work from its nest, so it gets only exact plans.
///
/// Two models that differ only in the sizes of their weights count as two structures. Weights of symbolic sizes could
/// be neither packed nor unpacked well.
class SymbolicPlans {
 public:
  /// Fills in a plan whose symbols are those of the graph.
  using Compile = std::function<void(CompiledPlan&, const Graph&, int preconditions)>;

  SymbolicPlans(DeviceContext& context, Optimizations optimizations, Compile compile);

  std::unique_ptr<Executable> get(const Graph& graph, int preconditions);

 private:
  struct Structure;
  class Instance;

  struct Weights {
    std::vector<NodeId> inputs;
    std::set<Digest> models;  ///< The sizes that those have had.
  };

  /// What tells the graph's model from others of its structure, if anything.
  Digest model_key(const Graph& graph, const Digest& structure);
  std::shared_ptr<Structure> structure_of(const GraphNumbers& graph, const Digest& model, int preconditions);
  std::unique_ptr<Executable> exact(const Graph& graph, int preconditions);
  std::shared_ptr<const CompiledPlan> symbolic(Structure& structure, const SizeModel::Values& values);

  DeviceContext& context_;
  bool is_on_;
  DiskCache no_disk_{std::nullopt};
  DiskCache& disk_;
  Compile compile_;
  std::map<Digest, std::shared_ptr<Structure>> structures_;
  std::map<Digest, Weights> weights_;
  size_t numbers_ = 0;  ///< Of one graph of each structure.
  int64_t uses_ = 0;
};

}  // namespace tenun
