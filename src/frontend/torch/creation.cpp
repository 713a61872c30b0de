// Fills and ranges. PyTorch's factories (`zeros`, `full`, `arange` and the rest) allocate a tensor and call these.

#include "ops/creation.h"

#include <cmath>

#include "frontend/torch/call.h"
#include "frontend/torch/numbers.h"
#include "frontend/torch/parts.h"
#include "ops/complex_functions.h"
#include "ops/movement.h"
#include "record/graph_builder.h"

namespace tenun::bridge {
namespace {

DType destination_type(const Call& call) { return to_dtype(call.destination()->scalar_type()); }

/// Unlike other writes, a fill may go into a tensor whose elements share memory, so it makes the write itself.
void fill_with(Call& call, const Tensor& element) {
  const at::Tensor& self = call.tensor(0);
  write(self, ops::expand(element, to_sizes(self.sizes())));
  call.give_ready(self);
}

void fill_number(Call& call) {
  fill_with(call, prim::parameter(to_element(call[1].toScalar(), destination_type(call))));
}

void fill_tensor(Call& call) {
  const at::Tensor& value = call.tensor(1);
  if (value.dim() != 0) throw UsageError("the value must have no dimensions");
  if (!is_on_device(call.tensor(0))) return call.give_ready(call.tensor(0).fill_(download(value)));
  const DType dtype = destination_type(call);
  fill_with(call, value.is_cpu() ? prim::parameter(to_element(value.item(), dtype)) : prim::cast(read(value), dtype));
}

constexpr int64_t kMaxUploadedRange = 1 << 16;

/// Fractional steps are taken in F64, which many GPUs lack.
Tensor uploaded_range(double start, double step, int64_t count) {
  std::vector<float> numbers(count);
  for (int64_t each = 0; each < count; ++each)
    numbers[each] = static_cast<float>(start + step * static_cast<double>(each));
  return GraphBuilder::upload({DType::F32, {count}}, std::as_bytes(std::span(numbers)));
}

void arange(Call& call) {
  const DType dtype = computable(destination_type(call));
  const std::array numbers = {call[0].toScalar(), call[1].toScalar(), call[2].toScalar()};
  const bool is_whole = std::ranges::all_of(numbers, [](const at::Scalar& number) { return number.isIntegral(false); });
  const double steps = (call.real(1) - call.real(0)) / call.real(2);
  if (dtype == DType::Bool || (!is_whole && !is_float(dtype)) || !(steps >= 0 && steps < kMaxElements))
    throw Unsupported();
  const int64_t count = is_whole ? ceil_div(numbers[1].toLong() - numbers[0].toLong(), numbers[2].toLong())
                                 : static_cast<int64_t>(std::ceil(steps));
  if (count < 0 || std::isinf(call.real(2))) throw Unsupported();
  if (!is_whole && dtype != DType::F64 && count <= kMaxUploadedRange)
    return call.give(prim::cast(uploaded_range(call.real(0), call.real(2), count), dtype));
  const DType exact = is_whole ? DType::I64 : DType::F64;
  const Tensor start = prim::parameter(to_element(numbers[0], exact));
  call.give(prim::cast(ops::arange(start, prim::parameter(to_element(numbers[2], exact)), count), dtype));
}

void linspace(Call& call) {
  if (!is_float(destination_type(call))) throw Unsupported();
  call.give(ops::linspace(destination_type(call), call.real(0), call.real(1), call.integer(2)));
}

void eye(Call& call) { call.give(ops::eye(destination_type(call), call.integer(0), call.integer(call.size() - 1))); }

void logspace(Call& call) {
  const DType dtype = destination_type(call);
  if (!is_float(dtype) || is_half(dtype)) throw Unsupported();
  const Tensor exponents = ops::linspace(dtype, call.real(0), call.real(1), call.integer(2));
  call.give(ops::binary(Op::Pow, ops::parameter(exponents, call.real(3)), exponents));
}

DType destination_part_type(const Call& call) { return part_type(call.destination()->scalar_type()); }

/// The second argument is a number, a tensor without dimensions, or absent for zero.
void fill_complex(Call& call, const Kernel& /*real*/) {
  const at::Tensor& self = call.tensor(0);
  const DType dtype = destination_part_type(call);
  const auto element = [&] {
    if (call.size() == 1) return Complex{ops::zeros(dtype, {})};
    if (!call[1].isTensor()) return complex_parameter(call[1].toScalar(), dtype);
    return call.tensor(1).is_cpu() ? complex_parameter(call.tensor(1).item(), dtype) : read_parts(call.tensor(1));
  };
  write_parts(self, ops::each_part(element(), [&](const Tensor& x) { return ops::expand(x, to_sizes(self.sizes())); }));
  call.give_ready(self);
}

Complex complex_line(const Call& call) {
  const DType dtype = destination_part_type(call);
  const c10::complex<double> start = call[0].toScalar().toComplexDouble();
  const c10::complex<double> end = call[1].toScalar().toComplexDouble();
  return {ops::linspace(dtype, start.real(), end.real(), call.integer(2)),
          ops::linspace(dtype, start.imag(), end.imag(), call.integer(2))};
}

void complex_linspace(Call& call, const Kernel& /*real*/) { call.give_parts(complex_line(call)); }

void complex_logspace(Call& call, const Kernel& /*real*/) {
  const Complex exponents = complex_line(call);
  call.give_parts(ops::power(complex_parameter(call.real(3), exponents.dtype()), exponents));
}

void complex_eye(Call& call, const Kernel& /*real*/) {
  const Tensor ones = ops::eye(destination_part_type(call), call.integer(0), call.integer(call.size() - 1));
  call.give_parts(ops::with_imaginary({ones}));
}

const Operators kOperators = {
    {"fill_.Scalar", fill_number},
    {"fill_.Tensor", fill_tensor},
    {"zero_", [](Call& call) { fill_with(call, ops::zeros(destination_type(call), {})); }},
    {"arange.start_out", arange},
    {"linspace.out", linspace},
    {"eye.out eye.m_out", eye},
    {"logspace.out", logspace},
};

const ComplexOperators kComplexOperators = {
    {"fill_.Scalar fill_.Tensor zero_", fill_complex},
    {"linspace.out", complex_linspace},
    {"logspace.out", complex_logspace},
    {"eye.out eye.m_out", complex_eye},
};

}  // namespace
}  // namespace tenun::bridge
