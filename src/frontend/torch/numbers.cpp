#include "frontend/torch/numbers.h"

#include <cmath>

#include "frontend/torch/storage.h"
#include "ops/reduce.h"

namespace tenun::bridge {
namespace {

bool overflows(Scalar number, Scalar element) {
  if (element.dtype == DType::Bool) return false;
  if (is_float(element.dtype)) return std::isinf(element.to_double()) && !std::isinf(number.to_double());
  if (is_float(number.dtype)) return element.to_double() != std::trunc(number.to_double());
  return element.to_integer() != number.to_integer();
}

}  // namespace

Scalar to_element(const at::Scalar& number, DType dtype) {
  if (number.isComplex() || number.type() == at::kUInt64) throw Unsupported();
  const Scalar exact = number.isFloatingPoint() ? Scalar::from_double(DType::F64, number.toDouble())
                                                : Scalar::from_integer(DType::I64, number.toLong());
  const Scalar element = cast(exact, dtype);
  if (overflows(exact, element)) throw Unsupported();
  return element;
}

Scalar element_of(const at::Tensor& host_scalar) {
  const DType dtype = to_dtype(host_scalar.scalar_type());
  if (host_scalar.is_neg()) throw Unsupported();
  return Scalar::load(dtype, static_cast<const std::byte*>(host_scalar.const_data_ptr()));
}

double read_greatest(const Tensor& x) {
  if (x.elements() == 0) return 0;
  return download(wrap(ops::reduce(Aggregate::Max, x, row_major(x.rank()), false))).item<double>();
}

DType computable(DType dtype) {
  if (dtype == DType::U16 || dtype == DType::U32 || dtype == DType::U64) throw Unsupported();
  return dtype;
}

}  // namespace tenun::bridge
