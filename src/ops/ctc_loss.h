#pragma once

#include "record/tensor.h"

namespace tenun::ops {

/// Connectionist temporal classification. No size is zero but that of the labels, and the lengths are within the sizes.
struct Transcription {
  Tensor log_probabilities;  ///< [time, batch, classes] of F32 or F64.
  Tensor labels;             ///< I64 [batch, labels]. Within its length, one that is no class is an IndexError.
  Tensor input_lengths;      ///< I64 [batch].
  Tensor label_lengths;      ///< I64 [batch].
  int64_t blank = 0;
};

struct CtcLoss {
  Tensor losses;     ///< For each sequence, the negative logarithm of the probability of its labels.
  Tensor log_alpha;  ///< [time, batch, 2 * labels + 1]: that of the paths that lead to each state.
};

CtcLoss ctc_loss(const Transcription& arguments);
/// As in PyTorch, this is the gradient of the scores from which a softmax made the probabilities. It is NaN for an
/// infinite loss, or with `zeroes_infinity` zero.
Tensor ctc_loss_backward(const Tensor& gradient, const Transcription& arguments, const CtcLoss& forward,
                         bool zeroes_infinity);

}  // namespace tenun::ops
