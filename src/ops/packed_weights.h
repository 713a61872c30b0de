#pragma once

#include "record/tensor.h"

namespace tenun::ops {

/// A matrix of [outputs, inputs] in a few bits. An element is `(code - zero) * scale`, with a scale and a zero for each
/// block of a row.
///
/// The parts are vectors, ordered so that a product with one row reads them from end to end and unpacks whole vectors:
/// by panels of outputs, then by inputs, and then by the outputs of a panel. Panels and blocks are padded to their
/// size.
struct PackedWeights {
  /// The codes are signed I32 of [outputs, inputs]. The scales and the zeros, which may be absent, are [outputs,
  /// blocks].
  static PackedWeights pack(const Tensor& codes, const Tensor& scales, const Tensor& zeros, int bits, int64_t block);
  /// Rounds floats to the nearest codes. A block's element of the greatest magnitude gets the lowest code, by a scale
  /// of BF16. Quantizing the result again changes nothing.
  static PackedWeights quantize(const Tensor& weight, int bits, int64_t block);

  /// The matrix, as F32. A kernel that reads it unpacks what it needs.
  Tensor unpack() const;

  /// Takes the weights that `quantize` made, and gives the `words` of JoinedWeights.
  Tensor join() const;

  Shape shape;
  int bits = 4;        ///< 2, 4 or 8.
  int64_t block = 32;  ///< Its codes fill whole words.
  /// I32, each with the codes of neighbouring inputs. From their lowest bits on, its lower half has the even ones and
  /// its upper half the odd ones, so that two shifts give a pair for a dot instruction.
  Tensor words;
  Tensor scales;
  Tensor zeros = {};
};

/// Packed weights as one vector of I32, in which the scales of a panel's block follow its codes.
struct JoinedWeights {
  /// The matrix, as F32.
  Tensor unpack() const;
  /// A linear layer on a matrix of rows. It multiplies in the type that the device is fastest in, of those that are
  /// finer than any code: one row in 16 bits with a scale for each block, and many in BF16.
  Tensor linear(const Tensor& rows, const Tensor& bias) const;

  Shape shape;
  int bits = 4;
  int64_t block = 32;
  Tensor words;
};

}  // namespace tenun::ops
