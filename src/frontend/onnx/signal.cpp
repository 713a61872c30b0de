#include "frontend/onnx/operators.h"
#include "ops/fourier.h"

namespace tenun::onnx {
namespace {

using namespace ops;

/// A value whose last dimension holds a real part, and perhaps an imaginary one.
Complex parts_of(const Tensor& x) {
  if (x.rank() < 2 || x.dim(-1) < 1 || x.dim(-1) > 2)
    throw UsageError("the last dimension of {} must have 1 or 2 parts", x);
  return deinterleave(x);
}

/// `x`, [..., length, parts], cut or padded with zeros to `length`.
Tensor with_length(const Tensor& x, int64_t length) {
  Shape shape = x.shape();
  shape.end()[-2] = length;
  return prim::pad(x, std::move(shape), Integers(x.rank()), {x.dtype(), 0});
}

Tensor spectrum(const Tensor& x, bool inverse, bool one_sided) {
  const Complex signal = parts_of(x);
  const int64_t length = signal.dim(-1);
  const Direction direction = inverse ? Direction::Inverse : Direction::Forward;
  const Tensor bins = interleave(fourier(signal, -1, direction, one_sided ? length / 2 + 1 : length));
  return inverse ? bins / static_cast<double>(length) : bins;
}

Tensor from_half_spectrum(const Tensor& half, int64_t length) {
  return unsqueeze(real_signal(parts_of(half), -1, length), -1) / static_cast<double>(length);
}

Tensor transform(Call& call) {
  const int64_t axis = call.has(2) ? call.read_integer(2) : Size(call.integer("axis", call.opset() < 20 ? 1 : -2));
  const int dim = normalize_dim("axis", axis, call[0].rank());
  if (dim == call[0].rank() - 1) throw UsageError("it cannot transform the last dimension");
  const Tensor x = transpose(call[0], dim, -2);
  const bool inverse = call.flag("inverse");
  const bool to_real = inverse && call.flag("onesided");
  const int64_t length = call.has(1) ? Size(call.read_integer(1)) : to_real ? 2 * (x.dim(-2) - 1) : x.dim(-2);
  return transpose(
      to_real ? from_half_spectrum(x, length) : spectrum(with_length(x, length), inverse, call.flag("onesided")), dim,
      -2);
}

Tensor transform_frames(Call& call) {
  // ONNX Runtime also takes a real signal without its last dimension.
  const Tensor x = call[0].rank() == 2 ? unsqueeze(call[0], 2) : call.ranked(0, 3);
  const int64_t step = std::min<Size>(call.read_integer(1), x.dim(1));
  const int64_t length = call.has(3) ? Size(call.read_integer(3)) : call.has(2) ? call[2].elements() : x.dim(1);
  if (step < 1 || length < 1 || length > x.dim(1))
    throw UsageError("frames of {} that are {} apart do not fit {}", length, step, x);
  const Shape shape{x.dim(0), (x.dim(1) - length) / step + 1, length, x.dim(2)};
  const Tensor frames = prim::view(x, shape, {x.dim(1) * x.dim(2), step * x.dim(2), x.dim(2), 1});
  return spectrum(call.has(2) ? frames * reshape(call[2], {length, 1}) : frames, false, call.flag("onesided", true));
}

Tensor window(const Call& call, std::initializer_list<double> coefficients) {
  const int64_t count = element_count({call.read_integer(0)});
  return cosine_window(call.dtype("output_datatype", DType::F32), count,
                       call.flag("periodic", true) ? count : count - 1, coefficients);
}

Tensor hamming_window(Call& call) {
  if (call.opset() < 29) return window(call, {25.0 / 46, -21.0 / 46});
  return window(call, {call.number("alpha", 0.54F), -call.number("beta", 0.46F)});
}

constexpr std::string_view kWindow = "output_datatype periodic";

constexpr Operator kOperators[] = {
    {"DFT", 3, "axis inverse onesided", transform},
    {"STFT", 4, "onesided", transform_frames},
    {"HannWindow", 1, kWindow, [](Call& call) { return window(call, {0.5, -0.5}); }, Types::Plain},
    {"HammingWindow", 1, "alpha beta output_datatype periodic", hamming_window, Types::Plain},
    {"BlackmanWindow", 1, kWindow, [](Call& call) { return window(call, {0.42, -0.5, 0.08}); }, Types::Plain},
};

}  // namespace

Operators signal_operators() { return kOperators; }

}  // namespace tenun::onnx
