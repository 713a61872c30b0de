#include "ops/matmul.h"

#include <algorithm>

#include "ops/arithmetic.h"
#include "ops/layer.h"
#include "ops/movement.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

Shape batch_of(const Tensor& x) { return {x.shape().begin(), x.shape().end() - std::min(x.rank(), 2)}; }

std::vector<Affine> batch_maps(const Shape& own, const Shape& batch, int indices) {
  std::vector<Affine> maps;
  maps.reserve(own.size() + 2);
  int index = static_cast<int>(batch.size() - own.size());
  for (const Size size : own) {
    maps.push_back(size == batch[index] ? index_map(index, indices) : Affine{Sizes(indices)});
    ++index;
  }
  return maps;
}

Tensor wide_product(std::string_view name, const Tensor& a, const Tensor& b) {
  if (a.rank() == 0 || b.rank() == 0) {
    throw UsageError("{}: cannot multiply {} by {}: a scalar is no matrix. Multiply elementwise instead.", name, a, b);
  }
  if (a.dtype() != b.dtype() || a.dtype() == DType::Bool) {
    throw UsageError("{}: cannot multiply {} by {}: convert both to one numeric type first", name, a, b);
  }
  const bool has_rows = a.rank() > 1;
  const bool has_columns = b.rank() > 1;
  const Size depth = b.dim(has_columns ? -2 : -1);
  if (a.dim(-1) != depth) {
    throw UsageError(
        "{}: cannot multiply {} by {}: inner sizes {} and {} differ. Check the number of features, and whether an "
        "operand should be transposed.",
        name, a, b, a.dim(-1), depth);
  }
  const Shape a_batch = batch_of(a);
  const Shape b_batch = batch_of(b);
  Shape shape = broadcast_shape(name, a_batch, b_batch);
  const int row = static_cast<int>(shape.size());
  const int inner = row + has_rows + has_columns;
  const int indices = inner + 1;

  Contraction contraction{Aggregate::Sum, {depth}, {}};
  shape.reserve(inner);
  contraction.maps.reserve(2);
  contraction.maps.push_back(batch_maps(a_batch, shape, indices));
  contraction.maps.push_back(batch_maps(b_batch, shape, indices));
  if (has_rows) {
    shape.push_back(a.dim(-2));
    contraction.maps[0].push_back(index_map(row, indices));
  }
  for (auto& maps : contraction.maps) maps.push_back(index_map(inner, indices));
  if (has_columns) {
    shape.push_back(b.dim(-1));
    contraction.maps[1].push_back(index_map(inner - 1, indices));
  }
  return prim::contract(std::move(shape), std::move(contraction), a, b);
}

Tensor scaled(const Tensor& x, Scalar factor) {
  return factor.to_double() == 1 ? x : x * prim::parameter(tenun::cast(factor, x.dtype()));
}

}  // namespace

Tensor matmul(std::string_view name, const Tensor& a, const Tensor& b) {
  return cast(wide_product(name, a, b), a.dtype());
}

Tensor wide_linear(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  const int inner = input.rank();
  const int indices = inner + 1;
  Contraction contraction{Aggregate::Sum, {weight.dim(1)}, std::vector<std::vector<Affine>>(2)};
  std::vector<Affine>& rows = contraction.maps[0];
  std::vector<Affine>& columns = contraction.maps[1];
  rows.reserve(inner);
  for (int dim = 0; dim + 1 < inner; ++dim) rows.push_back(index_map(dim, indices));
  rows.push_back(index_map(inner, indices));
  columns = {index_map(inner - 1, indices), index_map(inner, indices)};
  Shape shape = input.shape();
  shape.back() = weight.dim(0);
  const Tensor product = prim::contract(std::move(shape), std::move(contraction), input, weight);
  return bias ? product + widen(bias) : product;
}

Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  return cast(wide_linear(input, weight, bias), input.dtype());
}

Tensor add_matmul(std::string_view name, const Tensor& addend, const Tensor& a, const Tensor& b, Scalar beta,
                  Scalar alpha) {
  Tensor result = scaled(wide_product(name, a, b), alpha);
  expect_dtype(name, "addend", addend, a.dtype());
  if (broadcast_shape(name, addend.shape(), result.shape()) != result.shape()) {
    throw UsageError("{}: the addend {} does not broadcast to the product's shape {}", name, addend, result.shape());
  }
  if (beta.to_double() != 0) result = result + scaled(widen(addend), beta);
  return cast(result, a.dtype());
}

}  // namespace tenun::ops
