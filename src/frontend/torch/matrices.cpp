#include "frontend/torch/matrices.h"

#include <ATen/ops/_linalg_check_errors.h>

#include "frontend/torch/fallback.h"
#include "ops/matrix_steps.h"
#include "ops/movement.h"
#include "ops/routines.h"

namespace tenun::bridge {
namespace {

Shape leading_dims(const at::Tensor& matrices) {
  const at::ScalarType real = c10::toRealValueType(matrices.scalar_type());
  if (matrices.dim() < 2 || (real != at::kFloat && real != at::kDouble)) throw Unsupported();
  return to_sizes(matrices.sizes().slice(0, matrices.dim() - 2));
}

/// The loops fill their vectors with the batch and pass over whole matrices, so they win on many small ones, and by a
/// safe margin only in float32.
bool suits_loops(const Call& call, const at::Tensor& a) {
  constexpr int64_t kGreatestOrder = 16;
  constexpr int64_t kLeastRows = 16384;
  if (a.numel() == 0 || a.scalar_type() != at::kFloat) return false;
  const int64_t rows = a.numel() / std::min(a.size(-2), a.size(-1));
  const auto is_narrow = [&](const c10::IValue& argument) {
    return !argument.isTensor() || argument.toTensor().numel() <= rows * kGreatestOrder;
  };
  return std::max(a.size(-2), a.size(-1)) <= kGreatestOrder && rows >= kLeastRows &&
         std::ranges::all_of(call.arguments(), is_narrow);
}

/// For the loops, a large batch is filled up to an odd number of whole vectors. They are then aligned, and the elements
/// of a matrix do not compete for a few of the cache's sets.
int64_t padded_count(int64_t count) {
  constexpr int64_t kLanes = 16;
  return count < 8 * kLanes ? count : (ceil_div(count, kLanes) | 1) * kLanes;
}

}  // namespace

Kernel unless_slower(size_t position, Kernel kernel) {
  const auto is_slower = [position](const Call& call) {
    const at::Tensor& a = call.tensor(position);
    if (a.dim() < 2) return true;
    return ops::has_routines() ? a.size(-2) * a.size(-1) > ops::kMaxCachedElements : !suits_loops(call, a);
  };
  return fall_back_if(is_slower, std::move(kernel));
}

Batch::Batch(const at::Tensor& matrices) : shape_(leading_dims(matrices)) {}

Batch::Batch(const at::Tensor& a, const at::Tensor& b, bool is_left)
    : shape_(ops::broadcast_shape("solve", leading_dims(a), leading_dims(b))) {
  if (a.dtype() != b.dtype() || a.size(-2) != a.size(-1) || a.size(-1) != b.size(is_left ? -2 : -1))
    throw Unsupported();
}

Shape Batch::followed_by(const Shape& inner) const {
  Shape shape = shape_;
  shape.insert(shape.end(), inner.begin(), inner.end());
  return shape;
}

Complex Batch::with_batch_last(const Complex& value) const {
  const Shape whole = followed_by({value.dim(-2), value.dim(-1)});
  const Complex all = ops::each_part(value, [&](const Tensor& part) { return ops::expand(part, whole); });
  const Size count = element_count(shape_);
  Complex last = permuted(reshaped(all, {count, value.dim(-2), value.dim(-1)}), {1, 2, 0});
  if (ops::has_routines()) return last;
  // Ones are also valid as pivots.
  return ops::each_part(last, [&](const Tensor& part) {
    const Shape padded{part.dim(0), part.dim(1), padded_count(count)};
    return prim::pad(part, padded, Sizes(3), Scalar::from_integer(part.dtype(), 1));
  });
}

Complex Batch::unpadded(const Complex& value) const {
  if (ops::has_routines()) return value;
  return ops::each_part(value, [&](const Tensor& part) { return ops::slice(part, -1, 0, element_count(shape_)); });
}

Complex Batch::with_batch_first(const Complex& value) const {
  return reshaped(permuted(unpadded(value), {2, 0, 1}), followed_by({value.dim(0), value.dim(1)}));
}

Complex Batch::matrices(const at::Tensor& tensor) const { return with_batch_last(read_parts(tensor)); }

Complex Batch::broadcast(const Batch& from, const Complex& value) const {
  return from.shape_ == shape_ ? value : with_batch_last(from.with_batch_first(value));
}

Complex Batch::columns(const at::Tensor& tensor) const { return matrices(tensor.unsqueeze(-1)); }

void Batch::give_matrices(Call& call, const Complex& value, Order order) const {
  const Shape shape = followed_by({value.dim(0), value.dim(1)});
  Layout layout = row_major(shape.size());
  if (order == Order::ColumnMajor) std::swap(layout.end()[-2], layout.end()[-1]);
  call.give_parts(with_batch_first(value), to_dims(strides_of(shape, layout)));
}

void Batch::give_columns(Call& call, const Complex& value) const {
  call.give_parts(reshaped(with_batch_first(value), followed_by({value.dim(0)})));
}

void Batch::give_numbers(Call& call, const Complex& value) const { call.give_parts(reshaped(unpadded(value), shape_)); }

void Batch::check_info(const Tensor& info, const char* name) const {
  at::_linalg_check_errors(download(wrap(ops::reshape(unpadded({info}).real, shape_))), name,
                           /*is_matrix=*/shape_.empty());
}

const at::Tensor& square_argument(const Call& call) {
  const at::Tensor& a = call.tensor(0);
  if (a.dim() < 2 || a.size(-2) != a.size(-1)) throw Unsupported();
  return a;
}

}  // namespace tenun::bridge
