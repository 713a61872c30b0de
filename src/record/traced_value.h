#pragma once

#include "record/trace.h"

namespace tenun {

/// A value of a trace. It holds its operands until it is computed, so what nothing needs any more is freed.
struct Trace::TracedValue : Tensor::Value {
  /// Past this many steps of the interpreter, a value is computed on the device.
  static constexpr int64_t kMaxHostWork = 8192;

  explicit TracedValue(ValueType value_type) : Value{std::move(value_type)} {}
  ~TracedValue();

  /// Null until the value is computed.
  std::shared_ptr<ConcreteValue> concrete;

  Node operation;
  /// A requirement is a view of all of its subject, with its condition as a second operand.
  TracedValues operands;
  std::exception_ptr unmet;
  int64_t serial = 0;

  /// What a constant is computed from. Other values have none.
  std::optional<Digest> identity;
  /// The elements of the largest value behind it that is stored or costly.
  int64_t substance = 0;
  /// The longest chain of pending operations that ends here, not counting those that only move elements.
  int depth = 0;
  /// At most the steps that interpreting it takes, or any number above kMaxHostWork.
  int64_t work = 0;

  /// Sets the three figures above from those of the operands.
  void measure();
  void become(std::shared_ptr<ConcreteValue> value);

  bool only_moves() const;
  bool suits_host() const { return work <= kMaxHostWork; }
  /// A constant is left to the kernels that read it if it is cheap and larger than all that it is made from.
  bool is_worth_folding() const { return identity && !only_moves() && element_count(type.shape) <= substance; }
};

}  // namespace tenun
