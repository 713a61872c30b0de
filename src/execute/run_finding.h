#pragma once

#include "execute/backend.h"

namespace tenun {

/// What a run throws when it has found something amiss at a node, and has been completed all the same.
class RunFinding : public Error {
 public:
  RunFinding(const std::string& message, NodeId at, std::vector<Stored> results)
      : Error("{}", message), node(at), outputs(std::make_shared<const std::vector<Stored>>(std::move(results))) {}

  NodeId node;  ///< In the graph that was compiled.
  std::shared_ptr<const std::vector<Stored>> outputs;
};

}  // namespace tenun
