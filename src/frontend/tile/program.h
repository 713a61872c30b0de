#pragma once

#include <memory>
#include <span>
#include <string>
#include <variant>

#include "frontend/tile/mistake.h"
#include "record/tensor.h"

namespace tenun::tile {

/// A number is Bool, I64 or F64. Like a literal, it takes the type of the tensors that it meets, and can be a size.
using Argument = std::variant<Tensor, Scalar>;

/// A function's derivative takes its arguments, followed by a gradient for each of the results at the positions `of`.
/// It gives a gradient for each of the arguments at the positions `by`. All of these are floats.
struct Derivative {
  std::vector<int64_t> of;
  std::vector<int64_t> by;
};

/// From lists of positions, which are `of` and `by` in turns.
std::vector<Derivative> paired(const std::vector<std::vector<int64_t>>& positions);

/// A function in Tile, which docs/tile.md describes. All that is wrong with it, or with its arguments, throws Mistake.
class Program {
 public:
  explicit Program(std::string source);

  /// Records the function, or what the `derivatives` make of it one after another.
  std::vector<Tensor> operator()(std::span<const Argument> arguments, std::span<const Derivative> derivatives) const;

 private:
  struct Parsed;

  std::shared_ptr<const Parsed> parsed_;
};

}  // namespace tenun::tile
