#pragma once

#include <functional>
#include <set>

#include "execute/backend.h"
#include "kernel/target.h"

namespace tenun {

/// For a device that takes whole graphs: cuts out the nodes with a type that it lacks, and runs them on the CPU.
class HostParts {
 public:
  using Compile = std::function<std::unique_ptr<Executable>(const Graph&)>;

  HostParts(const Target& target, Memory& memory) : target_(target), memory_(memory) {}

  /// `on_device` gets each part that the device can run. That is the graph itself, unless it has such a type.
  std::unique_ptr<Executable> compile(const Graph& graph, const Compile& on_device);

 private:
  Target target_;
  Memory& memory_;
  std::unique_ptr<Backend> host_;
  std::set<DType> announced_;
};

}  // namespace tenun
