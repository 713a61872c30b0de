#pragma once

#include <functional>

#include "frontend/tile/mistake.h"
#include "frontend/tile/operand.h"

namespace tenun::tile {

struct Call {
  std::span<const Operand> operands;
  Place place;
  DType widest_float = DType::F32;  ///< Among the program's inputs, or F32.
};

/// An operator or a function of elementwise statements.
struct Builtin {
  std::string_view names;  ///< Apart by spaces.
  size_t min_operands;
  size_t max_operands;
  std::function<Operand(const Call&)> apply;
};

/// Throws UsageError if there is none of this name that takes so many operands.
const Builtin& find_function(std::string_view name, size_t operands);

/// The parts of the table.
std::vector<Builtin> elementwise_functions();
std::vector<Builtin> structural_functions();
std::vector<Builtin> learning_functions();

}  // namespace tenun::tile
