// Matrix products.

#include "frontend/torch/call.h"
#include "frontend/torch/numbers.h"
#include "frontend/torch/parts.h"
#include "frontend/torch/precision.h"
#include "ops/complex_functions.h"
#include "ops/matmul.h"
#include "ops/matrix_exp.h"
#include "ops/movement.h"

namespace tenun::bridge {
namespace {

/// Each of PyTorch's products takes fixed ranks, and broadcasts no batch.
struct Product {
  std::string_view name;
  int first_rank;
  int second_rank;
  bool sums_batch = false;

  std::pair<Tensor, Tensor> factors(const Tensor& a, const Tensor& b) const {
    if (a.rank() != first_rank || b.rank() != second_rank || (first_rank == 3 && a.dim(0) != b.dim(0))) {
      throw UsageError("{}: cannot multiply {} by {}: it takes ranks {} and {}, and does not broadcast. Use matmul.",
                       name, a, b, first_rank, second_rank);
    }
    if (!sums_batch) return {a, b};
    // The batch joins the dimension that is summed over.
    if (a.dim(2) != b.dim(1)) throw Unsupported();
    const Tensor rows = ops::flatten_from(ops::transpose(a, 0, 1), 1);
    return {rows, ops::reshape(b, {rows.dim(1), b.dim(2)})};
  }

  std::pair<Tensor, Tensor> factors(const Call& call, size_t position) const {
    const Tensor a = call.value(position);
    return factors(a, call.value(position + 1));
  }

  Complex of(const Complex& first, const Complex& second) const {
    return ops::bilinear(first, second, [&](const Tensor& x, const Tensor& y) {
      const auto [a, b] = factors(x, y);
      return ops::matmul(name, a, b);
    });
  }
};

constexpr Product kDot{"dot", 1, 1};
constexpr Product kMv{"mv", 2, 1};
constexpr Product kMm{"mm", 2, 2};
constexpr Product kBmm{"bmm", 3, 3};
constexpr Product kAddmv{"addmv", 2, 1};
constexpr Product kAddmm{"addmm", 2, 2};
constexpr Product kBaddbmm{"baddbmm", 3, 3};
constexpr Product kAddbmm{"addbmm", 3, 3, true};

Kernel multiply(Product product) {
  return [product](Call& call) {
    const ops::Tf32Scope precision = matmul_precision();
    const auto [a, b] = product.factors(call, 0);
    call.give(ops::matmul(product.name, a, b));
  };
}

/// The addend is the first argument, and the factors of both terms are the last two.
Kernel multiply_add(Product product) {
  return [product](Call& call) {
    const ops::Tf32Scope precision = matmul_precision();
    const auto [a, b] = product.factors(call, 1);
    const DType dtype = arithmetic_type(a.dtype());
    const auto factor = [&](size_t position) { return to_element(call[position].toScalar(), dtype); };
    call.give(ops::add_matmul(product.name, call.value(0), a, b, factor(3), factor(4)));
  };
}

/// An argument that has the complex type of the first.
Complex complex_operand(const Call& call, size_t position) {
  part_type(call.tensor(0).scalar_type());
  if (call.tensor(position).dtype() != call.tensor(0).dtype()) throw Unsupported();
  return read_parts(call.tensor(position));
}

ComplexKernel multiply_complex(Product product, bool conjugates_first = false) {
  return [=](Call& call, const Kernel& /*real*/) {
    const Complex first = complex_operand(call, 0);
    call.give_parts(product.of(conjugates_first ? ops::conjugate(first) : first, complex_operand(call, 1)));
  };
}

ComplexKernel multiply_add_complex(Product product) {
  return [product](Call& call, const Kernel& /*real*/) {
    const auto scaled = [&](const Complex& z, size_t position) {
      const at::Scalar factor = call[position].toScalar();
      return factor.toComplexDouble() == 1.0 ? z : z * complex_parameter(factor, z.dtype());
    };
    const Complex addend = complex_operand(call, 0);
    const Complex first = complex_operand(call, 1);
    const Complex term = scaled(product.of(first, complex_operand(call, 2)), 4);
    if (ops::broadcast_shape(product.name, addend.shape(), term.shape()) != term.shape()) throw Unsupported();
    call.give_parts(call[3].toScalar().toComplexDouble() == 0.0 ? term : term + scaled(addend, 3));
  };
}

void matrix_exp(Call& call) {
  // Beyond this, the squarings overflow unless the matrix is a special one.
  constexpr double kMaxHalvings = 64;
  const Complex a = read_parts(call.tensor(0));
  const bool is_square = a.real.rank() >= 2 && a.dim(-1) == a.dim(-2) && a.real.elements() > 0;
  if (!is_square || !is_float(a.dtype()) || is_half(a.dtype())) throw Unsupported();
  if (a.dim(-1) == 1) return call.give_parts(a.imaginary ? ops::exp(a) : Complex{ops::exp(a.real)});
  const Tensor halvings = ops::halvings_for_exp(a);
  const double most = read_greatest(halvings);
  if (!(most <= kMaxHalvings)) throw Unsupported();
  call.give_parts(ops::matrix_exp(a, halvings, static_cast<int>(most)));
}

const Operators kOperators = {
    {"dot vdot", multiply(kDot)},
    {"mv", multiply(kMv)},
    {"mm", multiply(kMm)},
    {"bmm", multiply(kBmm)},
    {"addmv", multiply_add(kAddmv)},
    {"addmm", multiply_add(kAddmm)},
    {"baddbmm", multiply_add(kBaddbmm)},
    {"addbmm", multiply_add(kAddbmm)},
    {"linalg_matrix_exp", matrix_exp},
};

const ComplexOperators kComplexOperators = {
    {"dot", multiply_complex(kDot)},
    {"vdot", multiply_complex(kDot, true)},
    {"mv", multiply_complex(kMv)},
    {"mm", multiply_complex(kMm)},
    {"bmm", multiply_complex(kBmm)},
    {"addmv", multiply_add_complex(kAddmv)},
    {"addmm", multiply_add_complex(kAddmm)},
    {"baddbmm", multiply_add_complex(kBaddbmm)},
    {"addbmm", multiply_add_complex(kAddbmm)},
};

}  // namespace
}  // namespace tenun::bridge
