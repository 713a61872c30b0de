#pragma once

#include "frontend/tile/operand.h"
#include "frontend/tile/space.h"
#include "frontend/tile/syntax.h"

namespace tenun::tile {

/// A contraction whose dimensions have their sizes.
struct BoundContraction {
  std::string_view target;
  Aggregate aggregate;
  syntax::Body body;
  Domain domain;
  std::vector<Operand> operands;
  std::optional<Operand> otherwise;  ///< For the elements that no point of the domain reaches.
};

/// Records it over the primitives. Throws UsageError if it assigns two values to one element.
Value lower(const BoundContraction& contraction);

}  // namespace tenun::tile
