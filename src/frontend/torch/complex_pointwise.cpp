// Elementwise operators on complex numbers, and those that make them from real ones.

#include <cmath>
#include <limits>
#include <numbers>

#include "frontend/torch/elementwise.h"
#include "frontend/torch/numbers.h"
#include "frontend/torch/parts.h"
#include "ops/complex_functions.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/trigonometry.h"

namespace tenun::bridge {
namespace {

using namespace ops;

/// The arguments of a call by their position, with both parts and in the promoted type. A mask has only a real part.
struct ComplexOperands {
  const Call& call;
  std::array<Complex, 4> values = {};

  const Complex& operator[](size_t position) const { return values[position]; }
};

using Z = const ComplexOperands&;

Complex convert(const c10::IValue& argument, char role, DType dtype) {
  if (!argument.isTensor()) return complex_parameter(argument.toScalar(), dtype);
  const at::Tensor& tensor = argument.toTensor();
  if (role == 'm') return {read_mask(tensor)};
  if (is_host_scalar(tensor)) return complex_parameter(tensor.item(), dtype);
  return with_imaginary(cast(read_parts(tensor), dtype));
}

/// `roles` are those of `Elementwise`. A formula gives no imaginary part for a real or Bool result.
ComplexKernel pointwise(std::string_view roles, Complex (*formula)(Z)) {
  return [roles, formula](Call& call, const Kernel& /*real*/) {
    const DType dtype = part_type(promoted_type(call, roles));
    ComplexOperands operands{call};
    for (size_t position = 0; position < roles.size(); ++position)
      operands.values[position] = convert(call[position], roles[position], dtype);
    const auto [real, imaginary] = formula(operands);
    give_elementwise(call, roles, {.value = real, .imaginary = imaginary});
  };
}

template <Complex (*function)(const Complex&)>
const ComplexKernel kUnary = pointwise("x", [](Z z) { return function(z[0]); });

Complex number(const Complex& like, double x) { return {constant(like.real, x)}; }

/// The operand at `position` times the coefficient that is the last argument. The default, 1, keeps infinities.
Complex scaled(Z z, const Complex& operand) {
  const size_t last = z.call.size() - 1;
  if (z.call[last].isBool()) throw Unsupported();
  return z.call[last].isInt() && z.call.integer(last) == 1 ? operand : operand * z[last];
}

Complex subtract(Z z, size_t from, size_t taken) {
  if (is_bool(z.call[0]) || is_bool(z.call[1])) throw Unsupported();
  return z[from] - scaled(z, z[taken]);
}

Complex power_of_number(Z z) {
  const c10::complex<double> exponent = z.call[1].toScalar().toComplexDouble();
  const double size = std::abs(exponent.real());
  if (exponent == 0.0) return with_imaginary({expand(constant(z[0].real, 1), z[0].shape())});
  const bool is_simple = exponent.imag() == 0 && (size == 0.5 || size == 1 || size == 2 || exponent == 3.0);
  if (!is_simple) return power(z[0], z[1]);
  Complex result = size == 0.5 ? sqrt(z[0]) : z[0];
  for (int factors = 1; factors < size; ++factors) result = result * z[0];
  return exponent.real() < 0 ? reciprocal(result) : result;
}

Complex lerp(Z z) {
  const auto differs = [&](size_t position) { return z.call.tensor(position).dtype() != z.call.tensor(0).dtype(); };
  if (differs(1) || (z.call[2].isTensor() && differs(2))) throw Unsupported();
  const Tensor is_near_start = squared_magnitude(z[2]) < constant(z[2].real, 0.25);
  return where(is_near_start, z[0], z[1]) + where(is_near_start, z[2], z[2] - number(z[2], 1)) * (z[1] - z[0]);
}

Complex masked_fill(Z z) {
  if (!z[2].shape().empty()) throw UsageError("the value must have no dimensions");
  return where(z[1].real, z[2], z[0]);
}

template <Op op>
Complex logical(Z z) {
  return {binary(op, is_nonzero(z[0]), is_nonzero(z[1]))};
}

Complex sigmoid(const Complex& z) { return reciprocal(exp(-z) + number(z, 1)); }

/// Equal infinities have no difference. Of two negative ones, PyTorch gives the second.
Complex log_of_exponentials(Z z) {
  const Tensor is_rising = z[0].real < z[1].real;
  const Complex lesser = where(is_rising, z[0], z[1]);
  const Complex greater = where(is_rising, z[1], z[0]);
  const auto are_both = [&](double x) { return is_equal_to(lesser.real, x) & is_equal_to(greater.real, x); };
  const Complex usual = log1p(exp(lesser - greater)) + greater;
  const Complex sum =
      where(are_both(-HUGE_VAL), lesser, where(are_both(HUGE_VAL), log(exp(lesser) + exp(greater)), usual));
  const Tensor nan = constant(sum.real, std::numeric_limits<double>::quiet_NaN());
  return where(equal(z[0], z[0]) & equal(z[1], z[1]), sum, Complex{nan, nan});
}

const ComplexOperators kComplexOperators = {
    {"add.Tensor add.Scalar", pointwise("xxn", [](Z z) { return z[0] + scaled(z, z[1]); })},
    {"sub.Tensor sub.Scalar", pointwise("xxn", [](Z z) { return subtract(z, 0, 1); })},
    {"rsub.Tensor rsub.Scalar", pointwise("xxn", [](Z z) { return subtract(z, 1, 0); })},
    {"mul.Tensor mul.Scalar", pointwise("xx", [](Z z) { return z[0] * z[1]; })},
    {"div.Tensor div.Scalar", pointwise("xx", [](Z z) { return z[0] / z[1]; })},
    {"div.Tensor_mode div.Scalar_mode",
     pointwise("xx", [](Z z) { return z.call.has(2) ? throw Unsupported() : z[0] / z[1]; })},
    {"pow.Tensor_Scalar", pointwise("xx", power_of_number)},
    {"pow.Tensor_Tensor pow.Scalar", pointwise("xx", [](Z z) { return power(z[0], z[1]); })},
    {"lerp.Scalar lerp.Tensor", pointwise("xxn", lerp)},
    {"addcmul", pointwise("xxxn", [](Z z) { return z[0] + scaled(z, z[1]) * z[2]; })},
    {"addcdiv", pointwise("xxxn", [](Z z) { return z[0] + scaled(z, z[1]) / z[2]; })},

    {"neg", pointwise("x", [](Z z) { return -z[0]; })},
    {"abs", pointwise("x", [](Z z) { return Complex{abs(z[0])}; })},
    {"angle", pointwise("x", [](Z z) { return Complex{atan2(z[0].imaginary, z[0].real)}; })},
    {"sgn", kUnary<sign>},
    {"_conj_physical conj_physical.out", kUnary<conjugate>},
    {"reciprocal", kUnary<reciprocal>},
    {"sqrt", kUnary<sqrt>},
    {"rsqrt", pointwise("x", [](Z z) { return reciprocal(sqrt(z[0])); })},
    {"exp", kUnary<exp>},
    {"exp2", pointwise("x", [](Z z) { return exp(z[0] * number(z[0], std::numbers::ln2)); })},
    {"expm1", kUnary<expm1>},
    {"log", kUnary<log>},
    {"log1p", kUnary<log1p>},
    {"log2", pointwise("x", [](Z z) { return log(z[0]) / number(z[0], std::numbers::ln2); })},
    {"log10", pointwise("x", [](Z z) { return log(z[0]) / number(z[0], std::numbers::ln10); })},
    {"logaddexp", pointwise("xx", log_of_exponentials)},
    {"sin", kUnary<sin>},
    {"cos", kUnary<cos>},
    {"tan", kUnary<tan>},
    {"asin", kUnary<asin>},
    {"acos", kUnary<acos>},
    {"atan", kUnary<atan>},
    {"sinh", kUnary<sinh>},
    {"cosh", kUnary<cosh>},
    {"tanh", kUnary<tanh>},
    {"asinh", kUnary<asinh>},
    {"acosh", kUnary<acosh>},
    {"atanh", kUnary<atanh>},
    {"sigmoid", kUnary<sigmoid>},
    {"silu", pointwise("x", [](Z z) { return z[0] / (exp(-z[0]) + number(z[0], 1)); })},
    {"sigmoid_backward", pointwise("xx", [](Z z) { return z[0] * conjugate((number(z[1], 1) - z[1]) * z[1]); })},
    {"tanh_backward", pointwise("xx", [](Z z) { return z[0] * conjugate(number(z[1], 1) - z[1] * z[1]); })},

    {"eq.Tensor eq.Scalar", pointwise("xx", [](Z z) { return Complex{equal(z[0], z[1])}; })},
    {"ne.Tensor ne.Scalar", pointwise("xx", [](Z z) { return Complex{~equal(z[0], z[1])}; })},
    {"isnan", pointwise("x", [](Z z) { return Complex{~equal(z[0], z[0])}; })},
    {"where.self", pointwise("mxx", [](Z z) { return where(z[0].real, z[1], z[2]); })},
    {"masked_fill_.Scalar masked_fill_.Tensor", pointwise("xmv", masked_fill)},
    {"logical_not", pointwise("x", [](Z z) { return Complex{~is_nonzero(z[0])}; })},
    {"logical_and", pointwise("xx", logical<Op::And>)},
    {"logical_or", pointwise("xx", logical<Op::Or>)},
    {"logical_xor", pointwise("xx", logical<Op::Xor>)},
};

/// For operators that take two real tensors of one type.
Kernel from_reals(Complex (*formula)(const Tensor&, const Tensor&)) {
  return [formula](Call& call) {
    const Tensor a = call.value(0);
    const Tensor b = call.value(1);
    if (a.dtype() != b.dtype() || !is_float(a.dtype()) || is_half(a.dtype())) throw Unsupported();
    const Shape shape = broadcast_shape("complex", a.shape(), b.shape());
    const auto [real, imaginary] = formula(expand(a, shape), expand(b, shape));
    give_elementwise(call, "xx", {.value = real, .imaginary = imaginary});
  };
}

/// The conjugate of a real tensor is a copy of it.
void copy_real(Call& call) { call.give_like(call.value(0), call.tensor(0)); }

const Operators kOperators = {
    {"complex", from_reals([](const Tensor& real, const Tensor& imaginary) { return Complex{real, imaginary}; })},
    {"polar", from_reals(polar)},
    {"_conj_physical conj_physical.out", copy_real},
};

}  // namespace
}  // namespace tenun::bridge
