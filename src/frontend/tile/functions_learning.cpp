// The functions that PlaidML had for networks, whose gradients are their point.

#include "frontend/tile/algebra.h"
#include "frontend/tile/functions.h"
#include "ops/softmax.h"

namespace tenun::tile {
namespace {

/// The call's first operand, whose sizes the other two must be.
Value matrix_of(std::string_view name, const Call& call) {
  const Value x = value_of(call.operands[0], as_float(common_type(call.operands.first(1))));
  const Shape sizes = {integer_of(call.operands[1], "a size"), integer_of(call.operands[2], "a size")};
  if (x.shape() != sizes)
    throw UsageError("'{}' takes a matrix and its two sizes, not {} and {}", name, x.tensor, sizes);
  return x;
}

Value sum_rows(const Value& x) { return sum_to(x, {x.shape()[0], 1}); }

Value softmax(const Value& x) {
  return Tape::derive(ops::softmax(x.tensor, 1), {x}, [](size_t, const Value& gradient, const Value& y) {
    return y * (gradient - sum_rows(gradient * y));
  });
}

Value log_softmax(const Value& x) {
  return Tape::derive(ops::log_softmax(x.tensor, 1), {x}, [x](size_t, const Value& gradient, const Value&) {
    return gradient - softmax(x) * sum_rows(gradient);
  });
}

Builtin over_rows(std::string_view name, Value (*function)(const Value&)) {
  return {name, 3, 3, [=](const Call& call) -> Operand {
            const Value x = matrix_of(name, call);
            return cast(function(widen(x)), x.dtype());
          }};
}

Operand reverse_gradient(const Call& call) {
  const Value x = value_of(call.operands[0]);
  if (std::holds_alternative<Number>(call.operands[0]) || !is_float(x.dtype())) return call.operands[0];
  const Value factor = value_of(call.operands[1], arithmetic_type(x.dtype()));
  if (factor.tensor.elements() != 1) throw UsageError("'reverse_grad' takes one factor, not {}", factor.tensor);
  const Value scalar = reshape(factor, {});
  return Tape::derive(x.tensor, {x},
                      [scalar](size_t, const Value& gradient, const Value&) { return -gradient * scalar; });
}

}  // namespace

std::vector<Builtin> learning_functions() {
  return {
      over_rows("builtin_softmax", softmax),
      over_rows("builtin_logsoftmax", log_softmax),
      {"reverse_grad", 2, 2, reverse_gradient},
  };
}

}  // namespace tenun::tile
