// The three Fourier transforms from which PyTorch composes all of `torch.fft`, `stft` and `istft`.

#include "ops/fourier.h"

#include <ATen/native/SpectralOpsUtils.h>

#include <cmath>

#include "frontend/torch/call.h"
#include "frontend/torch/parts.h"
#include "ops/movement.h"

namespace tenun::bridge {
namespace {

using ops::Direction;

/// The first three arguments: the input, the dimensions, and how the result is scaled.
struct Transform {
  Complex x;
  std::vector<int> dims;
  at::native::fft_norm_mode scaling;

  Transform(const Call& call, bool takes_complex)
      : x(read_parts(call.tensor(0))), scaling(static_cast<at::native::fft_norm_mode>(call.integer(2))) {
    for (const int64_t dim : call.integers(1)) dims.push_back(ops::normalize_dim("fft", dim, x.real.rank()));
    const auto is_empty = [&](int dim) { return x.dim(dim) == 0; };
    const bool is_computable = is_float(x.dtype()) && !is_half(x.dtype()) && std::ranges::none_of(dims, is_empty);
    if (!is_computable || dims.empty() || call.tensor(0).is_complex() != takes_complex) throw Unsupported();
  }

  /// Transforms `z` along all the dimensions but the last, which is the one that may be halved.
  Complex along_others(Complex z, Direction direction) const {
    for (const int dim : std::span(dims).first(dims.size() - 1)) z = ops::fourier(z, dim, direction, z.dim(dim));
    return z;
  }

  /// `signal` is the shape of the side that is not halved.
  void give(Call& call, Complex result, const Shape& signal) const {
    double length = 1;
    for (const int dim : dims) length *= static_cast<double>(signal[dim]);
    if (scaling != at::native::fft_norm_mode::none) {
      const double divisor = scaling == at::native::fft_norm_mode::by_n ? length : std::sqrt(length);
      result = result * Complex{ops::parameter(result.real, 1 / divisor)};
    }
    call.give_parts(result);
  }
};

void real_to_complex(Call& call) {
  const Transform transform(call, false);
  const int last = transform.dims.back();
  const int64_t length = transform.x.dim(last);
  const Complex half = ops::fourier(transform.x, last, Direction::Forward, call.flag(3) ? length / 2 + 1 : length);
  transform.give(call, transform.along_others(half, Direction::Forward), transform.x.shape());
}

void complex_to_complex(Call& call) {
  const Transform transform(call, true);
  const int last = transform.dims.back();
  const Direction direction = call.flag(3) ? Direction::Forward : Direction::Inverse;
  const Complex partial = ops::fourier(transform.x, last, direction, transform.x.dim(last));
  transform.give(call, transform.along_others(partial, direction), transform.x.shape());
}

void complex_to_real(Call& call) {
  const Transform transform(call, true);
  const Complex half = transform.along_others(transform.x, Direction::Inverse);
  const Tensor signal = ops::real_signal(half, transform.dims.back(), call.integer(3));
  transform.give(call, {signal}, signal.shape());
}

const Operators kOperators = {
    {"_fft_r2c", real_to_complex},
    {"_fft_c2c", complex_to_complex},
    {"_fft_c2r", complex_to_real},
};

}  // namespace
}  // namespace tenun::bridge
