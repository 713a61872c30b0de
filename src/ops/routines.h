#pragma once

#include "graph/routines.h"
#include "ops/complex.h"

/// Records the composites of graph/routines.h, each of which takes the place of a loop over whole batches.
namespace tenun::ops {

/// The elements of the largest matrix that a core's caches hold.
inline constexpr int64_t kMaxCachedElements = int64_t{384} * 384;

/// Whether the device has routines.
bool has_routines();

/// One call of a routine.
class RoutineCall {
 public:
  /// Any may be absent.
  struct Arguments {
    Complex matrix = {};
    Complex sides = {};
    Complex vector = {};
  };

  /// Whether the device has a routine for these arguments.
  static bool takes(const Arguments& arguments);

  RoutineCall(Composite::Function function, Arguments arguments, std::initializer_list<int64_t> options = {});

  /// The result in the place of the sides if there are any, and otherwise in that of the matrix.
  Complex matrices() const;
  Tensor pivots() const;
  Complex scales() const;
  Tensor info() const;

 private:
  Shape vector_shape() const;
  Complex parts(int slot, const Shape& shape, const Complex& like) const;
  Tensor result(int slot, ValueType type) const;

  Composite::Function function_;
  Arguments arguments_;
  std::vector<int64_t> options_;
};

}  // namespace tenun::ops
