#include "ops/softmax.h"

#include <algorithm>

#include "ops/arithmetic.h"
#include "ops/layer.h"
#include "ops/movement.h"
#include "ops/reduce.h"

namespace tenun::ops {
namespace {

/// Checks `x`, and returns the dimensions to reduce: none for a scalar.
std::vector<int> row_dims(std::string_view name, const Tensor& x, int64_t dim) {
  expect_float(name, "input", x);
  const int along = normalize_dim(name, dim, std::max(x.rank(), 1));
  return x.rank() == 0 ? std::vector<int>{} : std::vector{along};
}

}  // namespace

Tensor softmax(const Tensor& input, int64_t dim) {
  const std::vector<int> dims = row_dims("softmax", input, dim);
  const Tensor x = widen(input);
  const Tensor powers = exp(x - reduce(Aggregate::Max, x, dims, true));
  return cast(powers * (1.0 / sum(powers, dims, true)), input.dtype());
}

Tensor softmax_backward(const Tensor& gradient, const Tensor& output, int64_t dim) {
  const std::vector<int> dims = row_dims("softmax_backward", output, dim);
  expect_type("softmax_backward", "gradient", gradient, output.type());
  const Tensor dy = widen(gradient);
  const Tensor y = widen(output);
  return cast(y * (dy - sum(dy * y, dims, true)), output.dtype());
}

Tensor safe_softmax(const Tensor& input, int64_t dim) {
  const std::vector<int> dims = row_dims("softmax", input, dim);
  const Tensor x = widen(input);
  const Tensor greatest = reduce(Aggregate::Max, x, dims, true);
  const Tensor vacant = equal(greatest, prim::constant(Scalar::lowest(x.dtype())));
  const Tensor zero = constant(x, 0);
  const Tensor powers = exp(x - where(vacant, zero, greatest));
  return cast(powers * where(vacant, zero, 1.0 / sum(powers, dims, true)), input.dtype());
}

Tensor log_softmax(const Tensor& input, int64_t dim) {
  const std::vector<int> dims = row_dims("log_softmax", input, dim);
  const Tensor x = widen(input);
  const Tensor shifted = x - reduce(Aggregate::Max, x, dims, true);
  return cast(shifted - log(sum(exp(shifted), dims, true)), input.dtype());
}

Tensor log_softmax_backward(const Tensor& gradient, const Tensor& output, int64_t dim) {
  const std::vector<int> dims = row_dims("log_softmax_backward", output, dim);
  expect_type("log_softmax_backward", "gradient", gradient, output.type());
  const Tensor dy = widen(gradient);
  return cast(dy - exp(widen(output)) * sum(dy, dims, true), output.dtype());
}

}  // namespace tenun::ops
