// Sums, scans, means, extremes, variances and norms.

#include <algorithm>
#include <cmath>

#include "frontend/torch/call.h"
#include "frontend/torch/numbers.h"
#include "frontend/torch/parts.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/statistics.h"

namespace tenun::bridge {
namespace {

/// The first argument of a call, and what is reduced of it.
struct Reduction {
  Tensor x;
  std::vector<int> dims;
  bool keep;

  /// An absent or empty `dim` argument stands for all dimensions.
  explicit Reduction(const Call& call, size_t dim = 1, size_t keepdim = 2)
      : x(call.value(0)), keep(call.has(keepdim) && call.flag(keepdim)) {
    computable(x.dtype());
    // The overloads without `dim` have at most a `dtype` in its place.
    const bool has_dims = call.size() > 2 ? call.has(dim) : call.has(dim) && call[dim].isList();
    if (has_dims) {
      for (const int64_t named : call[dim].isInt() ? Shape{call.integer(dim)} : call.integers(dim)) {
        dims.push_back(ops::normalize_dim("reduce", named, std::max(x.rank(), 1)));
      }
    }
    if (x.rank() == 0 && dims.size() > 1) throw UsageError("a dimension is named twice");
    if (dims.empty() || x.rank() == 0) dims = row_major(x.rank());
  }

  bool is_over_nothing() const {
    return std::ranges::any_of(dims, [&](int dim) { return x.dim(dim) == 0; });
  }

  /// The input as it is computed on, for a result of the float type `dtype`.
  Tensor floats(DType dtype) const {
    if (!is_float(dtype)) throw Unsupported();
    return ops::widen(prim::cast(x, dtype));
  }
};

void accumulate(Call& call, Aggregate aggregate, const Reduction& input) {
  const DType dtype =
      computable(call.dtype_or(call.size() - 1, is_float(input.x.dtype()) ? input.x.dtype() : DType::I64));
  if (dtype == DType::Bool) throw Unsupported();
  call.give(prim::cast(ops::reduce(aggregate, ops::widen(prim::cast(input.x, dtype)), input.dims, input.keep), dtype));
}

template <Aggregate aggregate>
void cumulate(Call& call) {
  const Tensor x = call.value(0);
  const int dim = ops::normalize_dim("scan", call.integer(1), std::max(x.rank(), 1));
  const DType usual = call.destination()    ? to_dtype(call.destination()->scalar_type())
                      : is_float(x.dtype()) ? x.dtype()
                                            : DType::I64;
  const DType dtype = computable(call.dtype_or(2, usual));
  if (dtype == DType::Bool) throw Unsupported();
  const Tensor terms = ops::widen(prim::cast(x, dtype));
  call.give(prim::cast(x.rank() == 0 ? terms : prim::scan(terms, dim, aggregate), dtype));
}

void nansum(Call& call) {
  Reduction input(call);
  const Tensor is_nan = ops::is_nan(ops::widen(input.x));
  input.x = ops::where(is_nan, ops::constant(input.x, 0), input.x);
  accumulate(call, Aggregate::Sum, input);
}

void mean(Call& call) {
  const Reduction input(call);
  const DType dtype = call.dtype_or(call.size() - 1, input.x.dtype());
  call.give(prim::cast(ops::mean(input.floats(dtype), input.dims, input.keep), dtype));
}

void count_nonzero(Call& call) {
  const Reduction input(call);
  call.give(ops::sum(prim::cast(ops::is_nonzero(ops::widen(input.x)), DType::I64), input.dims, false));
}

template <Aggregate aggregate>
void any_or_all(Call& call) {
  Reduction input(call);
  if (call.has(1) && call[1].isList() && call[1].toListRef().empty()) input.dims.clear();
  const Tensor result = ops::reduce(aggregate, ops::is_nonzero(ops::widen(input.x)), input.dims, input.keep);
  call.give(input.x.dtype() == DType::U8 ? prim::cast(result, DType::U8) : result);
}

enum class Gives : uint8_t { Value, Position, Both };

template <Aggregate aggregate, Gives gives>
void extreme(Call& call) {
  const Reduction input(call);
  const DType dtype = input.x.dtype();
  if (input.is_over_nothing() || (gives == Gives::Position && dtype == DType::Bool)) throw Unsupported();
  const Tensor x = ops::widen(input.x);
  if (gives == Gives::Value) return call.give(prim::cast(ops::reduce(aggregate, x, input.dims, input.keep), dtype));
  const auto [value, position] = ops::find_extreme(aggregate, x, input.dims, input.keep);
  if (gives == Gives::Both) call.give(prim::cast(value, dtype));
  call.give(position);
}

enum class Spread : uint8_t { Variance, Deviation };

template <Spread spread, bool with_mean>
void dispersion(Call& call) {
  const Reduction input(call, 1, 3);
  const DType dtype = input.x.dtype();
  const Tensor x = input.floats(dtype);
  const Tensor variance = ops::variance(x, input.dims, input.keep, call.has(2) ? call.real(2) : 1);
  call.give(prim::cast(spread == Spread::Deviation ? ops::sqrt(variance) : variance, dtype));
  if (with_mean) call.give(prim::cast(ops::mean(x, input.dims, input.keep), dtype));
}

void vector_norm(Call& call) {
  const Reduction input(call, 2, 3);
  const double order = call.has(1) ? call.real(1) : 2;
  const DType dtype = call.dtype_or(4, input.x.dtype());
  const bool narrows = dtype != input.x.dtype() && size_of(dtype) <= size_of(input.x.dtype());
  const bool lacks_identity = (order < 0 || std::isinf(order)) && input.x.elements() == 0;
  if (!is_float(input.x.dtype()) || narrows || lacks_identity) throw Unsupported();
  call.give(prim::cast(ops::vector_norm(input.floats(dtype), input.dims, input.keep, order), dtype));
}

void equal(Call& call) {
  const at::Tensor& a = call.tensor(0);
  const at::Tensor& b = call.tensor(1);
  if (a.device() != b.device()) throw UsageError("Expected all tensors to be on the same device");
  call.give_ready(a.sizes() == b.sizes() && a.eq(b).all().item<bool>());
}

/// Writes the values and their positions into the second and third arguments.
template <Aggregate aggregate>
void running_extreme(Call& call) {
  const Tensor x = call.value(0);
  const int dim = ops::normalize_dim("scan", call.integer(3), x.rank());
  const auto [values, positions] = ops::running_extreme(aggregate, ops::widen(x), dim);
  write(call.tensor(1), prim::cast(values, computable(x.dtype())));
  write(call.tensor(2), positions);
}

void log_cumulative_sum_exp(Call& call) {
  const Tensor x = call.value(0);
  if (!is_float(x.dtype())) throw Unsupported();
  const int dim = ops::normalize_dim("scan", call.integer(1), std::max(x.rank(), 1));
  call.give(x.rank() == 0 ? x : prim::cast(ops::running_log_sum_exp(ops::widen(x), dim), x.dtype()));
}

/// PyTorch's only hash is the exclusive or of the elements' bits, as int64 or float64.
void hash_tensor(Call& call) {
  const Reduction input(call);
  if (call.integer(3) != 0 || input.x.elements() == 0) throw Unsupported();
  const Tensor wide = prim::cast(input.x, is_float(input.x.dtype()) ? DType::F64 : DType::I64);
  call.give(ops::reduce_xor(prim::bitcast(wide, DType::U64), input.dims, input.keep));
}

void histc(Call& call) {
  const Tensor x = call.value(0);
  const double least = call.real(2);
  const double most = call.real(3);
  const bool is_valid = least <= most && std::isfinite(most - least) && call.integer(1) > 0;
  // The CPU refuses integers, but libraries expect any other device to count them, as CUDA does.
  const bool has_whole_ends = std::trunc(least) == least && std::trunc(most) == most;
  const bool counts_integers = !is_float(x.dtype()) && x.dtype() != DType::Bool && has_whole_ends;
  const bool counts_floats = is_float(x.dtype()) && !is_half(x.dtype());
  if (!is_valid || !(counts_integers || counts_floats)) throw Unsupported();
  if (x.elements() == 0) return call.give(ops::zeros(x.dtype(), {call.integer(1)}));
  const Tensor points = counts_integers ? prim::cast(x, DType::F64) : x;
  call.give(prim::cast(ops::histogram(points, call.integer(1), least, most), x.dtype()));
}

/// The first argument, in the complex type that the last one may name.
Complex complex_factors(const Call& call) {
  const size_t last = call.size() - 1;
  const DType dtype = part_type(call.has(last) ? call[last].toScalarType() : call.tensor(0).scalar_type());
  return ops::with_imaginary(ops::cast(read_parts(call.tensor(0)), dtype));
}

void complex_product(Call& call, const Kernel& /*real*/) {
  const Complex z = complex_factors(call);
  const bool takes_all = call.size() == 2 || z.shape().empty();
  const int dim = call.size() == 2 ? 0 : ops::normalize_dim("prod", call.integer(1), std::max(z.real.rank(), 1));
  const Complex result = ops::product(takes_all ? ops::each_part(z, ops::flatten) : z, dim);
  if (!takes_all && call.flag(2)) return call.give_parts(result);
  call.give_parts(ops::each_part(result, [&](const Tensor& part) { return ops::select(part, dim, 0); }));
}

void complex_running_product(Call& call, const Kernel& /*real*/) {
  const Complex z = complex_factors(call);
  const int dim = ops::normalize_dim("scan", call.integer(1), std::max(z.real.rank(), 1));
  call.give_parts(z.shape().empty() ? z : ops::running_product(z, dim));
}

const Operators kOperators = {
    {"sum sum.dim_IntList", [](Call& call) { accumulate(call, Aggregate::Sum, Reduction(call)); }},
    {"prod prod.dim_int", [](Call& call) { accumulate(call, Aggregate::Product, Reduction(call)); }},
    {"cumsum", cumulate<Aggregate::Sum>},
    {"cumprod", cumulate<Aggregate::Product>},
    {"nansum", nansum},
    {"hash_tensor", hash_tensor},
    {"mean mean.dim", mean},
    {"count_nonzero.dim_IntList", count_nonzero},
    {"any any.dim any.dims", any_or_all<Aggregate::Max>},
    {"all all.dim all.dims", any_or_all<Aggregate::Min>},
    {"max amax", extreme<Aggregate::Max, Gives::Value>},
    {"min amin", extreme<Aggregate::Min, Gives::Value>},
    {"argmax", extreme<Aggregate::Max, Gives::Position>},
    {"argmin", extreme<Aggregate::Min, Gives::Position>},
    {"max.dim", extreme<Aggregate::Max, Gives::Both>},
    {"min.dim", extreme<Aggregate::Min, Gives::Both>},
    {"var.correction", dispersion<Spread::Variance, false>},
    {"std.correction", dispersion<Spread::Deviation, false>},
    {"var_mean.correction", dispersion<Spread::Variance, true>},
    {"std_mean.correction", dispersion<Spread::Deviation, true>},
    {"linalg_vector_norm norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype", vector_norm},
    {"equal", equal},
    {"_cummax_helper", running_extreme<Aggregate::Max>},
    {"_cummin_helper", running_extreme<Aggregate::Min>},
    {"_logcumsumexp", log_cumulative_sum_exp},
    {"histc", histc},
};

const ComplexOperators kComplexOperators = {
    {"prod prod.dim_int", complex_product},
    {"cumprod", complex_running_product},
};

}  // namespace
}  // namespace tenun::bridge
