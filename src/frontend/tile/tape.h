#pragma once

#include <deque>
#include <functional>
#include <span>

#include "record/tensor.h"

namespace tenun::tile {

class Tape;

/// A tensor, and where a tape knows it if it depends on what that tape watches.
struct Value {
  Tensor tensor = {};
  Tape* tape = nullptr;
  size_t entry = 0;

  DType dtype() const { return tensor.dtype(); }
  const Shape& shape() const { return tensor.shape(); }
};

/// The gradient for operand number `operand`, given that of the `result`. It may have the shape to which the operand
/// was broadcast.
using Pullback = std::function<Value(size_t operand, const Value& gradient, const Value& result)>;

/// Differentiates in reverse. Pullbacks are written over values too, so a gradient can be differentiated in turn.
class Tape {
 public:
  /// `result`, as something that was made from `operands`.
  static Value derive(Tensor result, std::vector<Value> operands, Pullback pullback);

  /// The same value, as something by which to differentiate.
  Value watch(const Value& value);

  /// The gradient for each of the values that were `watched`, given one for each of `results`.
  std::vector<Value> gradients(std::span<const Value> watched, std::span<const Value> results,
                               std::span<const Value> given);

 private:
  struct Entry {
    Tensor result;
    std::vector<Value> operands;
    Pullback pullback;
  };

  Value add(Entry entry);

  std::deque<Entry> entries_;  ///< It grows while a pullback runs.
};

}  // namespace tenun::tile
