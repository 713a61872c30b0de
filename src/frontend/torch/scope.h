#pragma once

#include <string_view>

#include "execute/origin.h"

namespace tenun::bridge {

/// Kept while an operator is recorded, before any lock is taken. It names the operator and the user's line as the
/// origin of the nodes, and has the recorder marked at the end of each outermost backward pass.
/// A `torch::autograd::Function` that calls `ops` itself keeps one in each of its passes.
class OperatorScope {
 public:
  /// `name` may have a namespace, and outlives the scope.
  explicit OperatorScope(std::string_view name);

 private:
  OriginScope origin_;
};

}  // namespace tenun::bridge
