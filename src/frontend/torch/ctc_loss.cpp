// Connectionist temporal classification.

#include "ops/ctc_loss.h"

#include <numeric>

#include "frontend/torch/call.h"
#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "record/graph_builder.h"

namespace tenun::bridge {
namespace {

/// A length for each sequence, of at most `limit`.
Sizes lengths_at(const Call& call, size_t position, Size batch, Size limit) {
  Sizes lengths = call.integers(position);
  const auto is_valid = [&](Size length) { return length >= 0 && length <= limit; };
  if (std::ssize(lengths) != batch || !std::ranges::all_of(lengths, is_valid)) throw Unsupported();
  return lengths;
}

/// As [batch, the longest length], from padded rows or from all sequences' labels one after the other.
Tensor labels_in_rows(const Tensor& targets, const Sizes& lengths) {
  const Size longest = std::ranges::max(lengths);
  if (targets.rank() == 2) {
    if (targets.dim(0) != std::ssize(lengths)) throw Unsupported();
    return ops::slice(targets, 1, 0, longest);
  }
  Sizes starts(lengths.size());
  std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), Size(0));
  if (starts.back() + lengths.back() != targets.dim(0)) throw Unsupported();
  const Tensor places =
      ops::binary(Op::Add, ops::unsqueeze(GraphBuilder::upload_sizes(starts), 1), prim::iota(DType::I64, {longest}));
  return ops::take_unchecked(targets, 0, places);
}

/// The four arguments from `first` on.
ops::Transcription transcription_at(const Call& call, size_t first, int64_t blank) {
  if (!is_on_device(call.tensor(first + 1))) throw Unsupported();
  const Tensor scores = call.value(first);
  const Tensor targets = call.value(first + 1);
  const bool has_scores =
      is_float(scores.dtype()) && !is_half(scores.dtype()) && scores.rank() == 3 && scores.elements() > 0;
  const bool has_targets =
      (targets.dtype() == DType::I64 || targets.dtype() == DType::I32) && (targets.rank() == 1 || targets.rank() == 2);
  if (!has_scores || !has_targets || blank < 0 || blank >= scores.dim(2)) throw Unsupported();
  const Sizes input_lengths = lengths_at(call, first + 2, scores.dim(1), scores.dim(0));
  const Sizes label_lengths = lengths_at(call, first + 3, scores.dim(1), targets.dim(-1));
  return {scores, ops::cast(labels_in_rows(targets, label_lengths), DType::I64),
          GraphBuilder::upload_sizes(input_lengths), GraphBuilder::upload_sizes(label_lengths), blank};
}

void ctc_loss(Call& call) {
  const auto [losses, log_alpha] = ops::ctc_loss(transcription_at(call, 0, call.integer(4)));
  const Tensor by_sequence = ops::transpose(log_alpha, 0, 1);
  call.give(losses);
  call.give({by_sequence, to_dims(strides_of(by_sequence.shape(), {1, 0, 2}))});
}

void ctc_loss_backward(Call& call) {
  const ops::Transcription arguments = transcription_at(call, 1, call.integer(7));
  const Tensor& scores = arguments.log_probabilities;
  const ValueType losses{scores.dtype(), {scores.dim(1)}};
  const ValueType log_alpha{scores.dtype(), {scores.dim(1), scores.dim(0), 2 * arguments.labels.dim(1) + 1}};
  if (call.value(0).type() != losses || call.value(5).type() != losses || call.value(6).type() != log_alpha)
    throw Unsupported();
  const ops::CtcLoss forward{call.value(5), ops::transpose(call.value(6), 0, 1)};
  call.give(ops::ctc_loss_backward(call.value(0), arguments, forward, call.flag(8)));
}

const Operators kOperators = {
    {"_ctc_loss", ctc_loss},
    {"_ctc_loss_backward", ctc_loss_backward},
};

}  // namespace
}  // namespace tenun::bridge
