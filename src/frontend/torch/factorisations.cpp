// LU, Cholesky and QR factorisations, and the solutions, inverses and determinants that follow from them.

#include <ATen/native/LinearAlgebraUtils.h>
#include <ATen/ops/_linalg_det.h>
#include <ATen/ops/_linalg_slogdet.h>
#include <ATen/ops/_linalg_solve_ex.h>
#include <ATen/ops/arange.h>

#include "frontend/torch/matrices.h"
#include "ops/creation.h"
#include "ops/lu.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/qr.h"
#include "ops/triangular.h"

namespace tenun::bridge {
namespace {

using namespace ops;

Order order_of_solution(bool is_left) { return is_left ? Order::ColumnMajor : Order::RowMajor; }

/// What PyTorch gives for a result that was not asked for.
void give_nothing(Call& call) {
  const Complex empty =
      each_part(read_parts(call.tensor(0)), [](const Tensor& part) { return zeros(part.dtype(), {0}); });
  call.give_parts(empty);
}

void give_factors(Call& call, const Batch& batch, const Lu& lu) {
  batch.give_matrices(call, lu.factors);
  batch.give_columns(call, {lu.pivots});
}

/// The first two arguments.
Lu given_factors(const Call& call, const Batch& batch) {
  const at::Tensor& factors = call.tensor(0);
  at::DimVector expected(factors.sizes().slice(0, factors.dim() - 1));
  expected.back() = std::min(factors.size(-2), factors.size(-1));
  if (call.tensor(1).scalar_type() != at::kInt || !call.tensor(1).sizes().equals(expected)) throw Unsupported();
  return Lu::from_pivots(batch.matrices(factors), batch.columns(call.tensor(1)).real);
}

/// Solves `a x = b`, or `x a = b`, with the adjoint of `a` in its place if `is_adjoint`.
Complex solved(const Lu& lu, const Complex& b, bool is_left, bool is_adjoint) {
  if (!is_left) return adjoint(solved(lu, adjoint(b), true, !is_adjoint));
  return is_adjoint ? lu.solve_adjoint(b) : lu.solve(b);
}

/// Some operators factor the transpose of a contiguous real matrix, and their gradients count on that. Which ones do
/// depends on PyTorch's version, so the CPU's kernel is asked.
struct Transposition {
  bool is_made;

  explicit Transposition(at::Tensor (*factors_of)(const at::Tensor&)) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const at::Tensor probe = at::arange(4, at::TensorOptions(at::kCPU).dtype(at::kFloat)).view({2, 2});
    is_made = factors_of(probe)[0][0].item<float>() == 1;
  }

  bool applies_to(const at::Tensor& a) const { return is_made && a.is_contiguous() && !a.is_complex(); }
};

void lu_factor(Call& call) {
  const Batch batch(call.tensor(0));
  if (!call.flag(1)) throw Unsupported();
  const Lu lu = ops::lu_factor(batch.matrices(call.tensor(0)));
  give_factors(call, batch, lu);
  batch.give_info(call, lu.info);
  if (call.flag(2)) batch.check_info(lu.info, "torch.linalg.lu_factor_ex");
}

void lu_in_parts(Call& call) {
  const Batch batch(call.tensor(0));
  if (!call.flag(1)) throw Unsupported();
  const Lu lu = ops::lu_factor(batch.matrices(call.tensor(0)));
  for (const Complex& part : {lu.permutation(), lu.lower(), lu.upper()})
    batch.give_matrices(call, part, Order::RowMajor);
}

void lu_unpack(Call& call) {
  const Batch batch(call.tensor(0));
  if (call.flag(3)) batch.give_matrices(call, given_factors(call, batch).permutation(), Order::RowMajor);
  if (!call.flag(3)) give_nothing(call);
  const Lu lu{batch.matrices(call.tensor(0)), {}};
  for (const Complex& triangle : {lu.lower(), lu.upper()})
    call.flag(2) ? batch.give_matrices(call, triangle, Order::RowMajor) : give_nothing(call);
}

void lu_solve(Call& call) {
  const bool is_left = call.flag(3);
  const Batch batch(call.tensor(0), call.tensor(2), is_left);
  const Complex x = solved(given_factors(call, batch), batch.matrices(call.tensor(2)), is_left, call.flag(4));
  batch.give_matrices(call, x, order_of_solution(is_left));
}

void solve(Call& call) {
  static const Transposition kTransposition(
      [](const at::Tensor& a) { return std::get<1>(at::_linalg_solve_ex(a, a)); });
  const at::Tensor& a = square_argument(call);
  const bool is_left = call.flag(2);
  const bool has_vectors = at::native::linalg_solve_is_vector_rhs(a, call.tensor(1));
  if (has_vectors && !is_left) throw Unsupported();
  const at::Tensor b = has_vectors ? call.tensor(1).unsqueeze(-1) : call.tensor(1);
  const Batch batch(a, b, is_left);
  const Batch own(a);
  const bool is_transposed = kTransposition.applies_to(a);
  const Lu lu = ops::lu_factor(is_transposed ? transposed(own.matrices(a)) : own.matrices(a));
  const auto spread = [&](const Complex& value) { return batch.broadcast(own, value); };
  Lu for_each_side{spread(lu.factors), spread({lu.pivots}).real};
  if (lu.known_places) for_each_side.known_places = spread({lu.known_places}).real;
  const Complex x = solved(for_each_side, batch.matrices(b), is_left, is_transposed);
  if (has_vectors) batch.give_columns(call, x);
  if (!has_vectors) batch.give_matrices(call, x, order_of_solution(is_left));
  give_factors(call, own, lu);
  own.give_info(call, lu.info);
  if (call.flag(3)) own.check_info(lu.info, "torch.linalg.solve_ex");
}

void inverse(Call& call) {
  const Batch batch(square_argument(call));
  const Complex a = batch.matrices(call.tensor(0));
  const Lu lu = ops::lu_factor(a);
  batch.give_matrices(call, lu.solve(identity_like(a, a.dim(0), a.dim(1))));
  batch.give_info(call, lu.info);
  if (call.flag(1)) batch.check_info(lu.info, "linalg.inv_ex");
}

template <bool kIsLogarithm>
void determinant(Call& call) {
  static const Transposition kTransposition([](const at::Tensor& a) {
    return kIsLogarithm ? std::get<2>(at::_linalg_slogdet(a)) : std::get<1>(at::_linalg_det(a));
  });
  const Batch batch(square_argument(call));
  const Complex a = batch.matrices(call.tensor(0));
  const Lu lu = ops::lu_factor(kTransposition.applies_to(call.tensor(0)) ? transposed(a) : a);
  batch.give_numbers(call, kIsLogarithm ? lu.sign_of_determinant() : lu.determinant());
  if (kIsLogarithm) batch.give_numbers(call, {lu.log_of_determinant()});
  give_factors(call, batch, lu);
}

/// Turns an upper factor into a lower one, or back.
Complex as_lower(const Complex& a, bool is_upper) { return is_upper ? adjoint(a) : a; }

void cholesky(Call& call) {
  const Batch batch(square_argument(call));
  const auto [lower, info] = ops::cholesky(as_lower(batch.matrices(call.tensor(0)), call.flag(1)));
  batch.give_matrices(call, as_lower(lower, call.flag(1)));
  batch.give_info(call, info);
  if (call.flag(2)) batch.check_info(info, "linalg.cholesky_ex");
}

void cholesky_solve(Call& call) {
  const Batch batch(call.tensor(1), call.tensor(0), true);
  const Complex lower = as_lower(batch.matrices(call.tensor(1)), call.flag(2));
  batch.give_matrices(call, solve_cholesky(lower, batch.matrices(call.tensor(0))));
}

void cholesky_inverse(Call& call) {
  const Batch batch(square_argument(call));
  const Complex lower = as_lower(batch.matrices(call.tensor(0)), call.flag(1));
  const Complex x = solve_cholesky(lower, identity_like(lower, lower.dim(0), lower.dim(1)));
  const Complex half{constant(x.real, 0.5)};
  batch.give_matrices(call, x * half + adjoint(x) * half);
  batch.check_info(first_failure(~is_nonzero(diagonal_of(lower))), "cholesky_inverse");
}

void solve_triangular(Call& call) {
  const bool is_left = call.flag(3);
  const Batch batch(call.tensor(0), call.tensor(1), is_left);
  const Triangle triangle{call.flag(2), call.flag(4)};
  const auto turned = [&](const Complex& value) { return is_left ? value : transposed(value); };
  const Complex x =
      ops::solve_triangular(turned(batch.matrices(call.tensor(0))), is_left ? triangle : triangle.transposed(),
                            turned(batch.matrices(call.tensor(1))));
  batch.give_matrices(call, turned(x), order_of_solution(is_left));
}

/// The older form, which takes the right-hand sides first and gives the matrices back.
void triangular_solve(Call& call) {
  const Batch batch(call.tensor(1), call.tensor(0), true);
  const Complex a = batch.matrices(call.tensor(1));
  const Triangle triangle{call.flag(2), call.flag(4)};
  const bool is_transposed = call.flag(3);
  batch.give_matrices(
      call, ops::solve_triangular(is_transposed ? transposed(a) : a, is_transposed ? triangle.transposed() : triangle,
                                  batch.matrices(call.tensor(0))));
  batch.give_matrices(call, a);
}

void reflections(Call& call) {
  const Batch batch(call.tensor(0));
  const Qr qr = qr_factor(batch.matrices(call.tensor(0)));
  batch.give_matrices(call, qr.factors);
  batch.give_columns(call, qr.scales);
}

void qr_in_parts(Call& call) {
  const Batch batch(call.tensor(0));
  const std::string_view mode = call.string(1);
  if (mode != "reduced" && mode != "complete" && mode != "r") throw Unsupported();
  const Complex a = batch.matrices(call.tensor(0));
  const Qr qr = qr_factor(a);
  const Size inner = mode == "complete" ? a.dim(0) : qr.scales.dim(0);
  if (mode == "r") give_nothing(call);
  if (mode != "r") batch.give_matrices(call, qr.columns_of_q(inner));
  batch.give_matrices(call, upper_part(corner(qr.factors, inner, a.dim(1))));
}

/// The first two arguments.
Qr given_reflections(const Call& call, const Batch& batch) {
  const at::Tensor& factors = call.tensor(0);
  const at::Tensor& scales = call.tensor(1);
  const bool is_alike =
      factors.dtype() == scales.dtype() && scales.dim() > 0 && has_shape(scales, batch.followed_by({scales.size(-1)}));
  if (!is_alike || scales.size(-1) > std::min(factors.size(-2), factors.size(-1))) throw Unsupported();
  return {batch.matrices(factors), batch.columns(scales)};
}

void householder_product(Call& call) {
  const Batch batch(call.tensor(0));
  const Qr qr = given_reflections(call, batch);
  const Complex& a = qr.factors;
  if (a.dim(0) < a.dim(1)) throw Unsupported();
  batch.give_matrices(call, qr.columns_of_q(a.dim(1)));
}

void multiply_by_q(Call& call) {
  const at::Tensor& factors = call.tensor(0);
  const at::Tensor& other = call.tensor(2);
  const bool is_left = call.flag(3);
  const Batch batch(factors);
  const Qr qr = given_reflections(call, batch);
  const bool is_alike = factors.dtype() == other.dtype() && Batch(other).shape() == batch.shape();
  if (!is_alike || qr.scales.dim(0) != std::min(factors.size(-2), factors.size(-1)) ||
      other.size(is_left ? -2 : -1) != factors.size(-2)) {
    throw Unsupported();
  }
  const auto turned = [&](const Complex& value) { return is_left ? value : adjoint(value); };
  batch.give_matrices(call, turned(qr.multiply(turned(batch.matrices(other)), call.flag(4) == is_left)));
}

const Operators kOperators = {
    {"linalg_lu_factor_ex", unless_slower(0, lu_factor)},
    {"linalg_lu", unless_slower(0, lu_in_parts)},
    {"lu_unpack", lu_unpack},
    {"linalg_lu_solve", unless_slower(0, lu_solve)},
    {"_linalg_solve_ex", unless_slower(0, solve)},
    {"linalg_inv_ex", unless_slower(0, inverse)},
    {"_linalg_det", unless_slower(0, determinant<false>)},
    {"_linalg_slogdet", unless_slower(0, determinant<true>)},
    {"linalg_cholesky_ex", unless_slower(0, cholesky)},
    {"_cholesky_solve_helper", unless_slower(1, cholesky_solve)},
    {"cholesky_inverse", unless_slower(0, cholesky_inverse)},
    {"linalg_solve_triangular", unless_slower(0, solve_triangular)},
    {"triangular_solve", unless_slower(1, triangular_solve)},
    {"geqrf", unless_slower(0, reflections)},
    {"linalg_qr", unless_slower(0, qr_in_parts)},
    {"ormqr", multiply_by_q},
    {"linalg_householder_product", householder_product},
};

}  // namespace
}  // namespace tenun::bridge
