#pragma once

#include <optional>

#include "record/tensor.h"

/// Values that stand for `(q - zero) * scale`. Scales and zeros broadcast, and a zero may be absent.
namespace tenun::ops {

/// A type of at most 8 bits that the graph lacks. Its values are held in a wider type.
struct NarrowType {
  enum class Specials : uint8_t { None, Ieee, LastIsNan, NegativeZeroIsNan };

  int bits = 0;
  double least = 0;
  double most = 0;
  /// These three describe a float. An integer has no fraction.
  int fraction_bits = 0;
  int exponent_bias = 0;
  Specials specials = Specials::None;

  /// What a pattern of bits stands for.
  double value_of(int code) const;
};

/// `x` as a value of `type`, held in `carrier`. An integer wraps. A float is the nearest, and past the type's range it
/// is the end of that range with `saturate`, and otherwise an infinity or NaN if the type has one.
Tensor narrow(const Tensor& x, const NarrowType& type, DType carrier, bool saturate);

/// The nearest whole numbers to the floats `x`, plus `zero`, kept between `least` and `most` and held in `dtype`. Those
/// are whole numbers of up to 16 bits. NaN gives `least`.
Tensor round_saturating(const Tensor& x, const Tensor& zero, DType dtype, double least, double most);
/// The same within the range of an integer type of up to 16 bits.
Tensor round_saturating(const Tensor& x, const Tensor& zero, DType dtype);

/// `q - zero`, as I32 for integers and F32 for floats.
Tensor centre(const Tensor& q, const Tensor& zero);

/// The first `count` codes of 2, 4 or 8 bits along the last dimension of the U8 `bytes`, lowest bits first.
Tensor unpack_bits(const Tensor& bytes, int bits, Size count);
/// Each element `block` times along `dim`, but `count` in all.
Tensor repeat_blocks(const Tensor& x, int dim, int64_t block, Size count);

struct Quantized {
  Tensor values;
  Tensor scale;
  Tensor zero;
};

/// The F32 `x` as U8, on a scale that spans its own range and zero.
Quantized quantize_dynamically(const Tensor& x);

}  // namespace tenun::ops
