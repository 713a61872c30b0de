#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace tenun {

/// How an input is found in the array that is passed for it.
struct Holding {
  enum class Part : uint8_t {
    Whole,
    Rows,   ///< Some of the outermost dimension, from a row that is given at run time.
    Range,  ///< From an element that is given at run time.
  };

  Shape array;
  Part part = Part::Whole;

  auto operator<=>(const Holding&) const = default;
};

/// How a TPU multiplies F32 values: in one, three or six passes of BF16. Only the last loses nothing.
enum class ProductPrecision : uint8_t { Default, High, Highest };

/// A module whose first argument is a vector of U32 pairs, each a scalar with its low half first: the number 1, then
/// the start of each input's part by slot, then the parameters by slot. The other arguments are the inputs' arrays.
struct StableHlo {
  std::string text;
  size_t scalars = 0;
  std::vector<int> slots;            ///< Of the inputs, in the order of the arguments.
  std::vector<int> donated;          ///< The slots of the donated inputs that results overwrite.
  std::vector<Layout> layouts = {};  ///< The order of each result's dimensions.
};

/// The shape of an array that holds a value in this layout.
Shape stored_shape(const Shape& shape, const Layout& layout);

/// Takes a simplified graph, and a holding for each slot of an input. XLA must compile the module without excess
/// precision and without fast math.
StableHlo emit_stablehlo(const Graph& graph, std::span<const Holding> holdings, ProductPrecision precision);

}  // namespace tenun
