#pragma once

#include "frontend/torch/call.h"
#include "frontend/torch/parts.h"

/// Between PyTorch's batches of matrices and those of ops/matrix_steps.h.
namespace tenun::bridge {

enum class Order : uint8_t { ColumnMajor, RowMajor };

/// `kernel`, except on the calls where PyTorch's LAPACK is faster. The matrices that it factors or solves with are the
/// argument at `position`.
Kernel unless_slower(size_t position, Kernel kernel);

/// The dimensions before the matrices, which are one dimension in `ops`.
class Batch {
 public:
  /// That of `matrices`. Throws Unsupported unless they are float32, float64 or complex.
  explicit Batch(const at::Tensor& matrices);
  /// That to which the square matrices `a` and the right-hand sides `b` broadcast. Throws Unsupported as above, and
  /// unless they fit in `a x = b`, or with `is_left` false in `x a = b`.
  Batch(const at::Tensor& a, const at::Tensor& b, bool is_left);

  const Shape& shape() const { return shape_; }
  Shape followed_by(const Shape& inner) const;

  Complex matrices(const at::Tensor& tensor) const;
  /// Matrices of a batch that broadcasts to this one.
  Complex broadcast(const Batch& from, const Complex& value) const;
  /// Vectors, as columns.
  Complex columns(const at::Tensor& tensor) const;

  void give_matrices(Call& call, const Complex& value, Order order = Order::ColumnMajor) const;
  void give_columns(Call& call, const Complex& value) const;
  /// One for each matrix.
  void give_numbers(Call& call, const Complex& value) const;
  /// Gives LAPACK's `info`.
  void give_info(Call& call, const Tensor& info) const { give_numbers(call, {info}); }
  /// Reads `info`, and throws PyTorch's error in the name of the function `name` unless it is all zeros.
  void check_info(const Tensor& info, const char* name) const;

 private:
  Complex with_batch_last(const Complex& value) const;
  Complex unpadded(const Complex& value) const;
  Complex with_batch_first(const Complex& value) const;

  Shape shape_;
};

/// The first argument. Throws Unsupported unless it has square matrices.
const at::Tensor& square_argument(const Call& call);

}  // namespace tenun::bridge
