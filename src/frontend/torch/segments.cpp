// Reductions over segments.

#include "ops/segments.h"

#include <ATen/native/ReductionType.h>
#include <c10/util/accumulate.h>

#include "frontend/torch/call.h"
#include "frontend/torch/fallback.h"
#include "frontend/torch/numbers.h"
#include "ops/movement.h"
#include "ops/primitives.h"
#include "record/recorder.h"

namespace tenun::bridge {
namespace {

/// Where a schema has its arguments. The reduction's name follows the data, the axis the offsets, and the initial value
/// is the last.
struct Positions {
  size_t data;
  size_t lengths;
  size_t offsets;
};

constexpr Positions kForward{.data = 0, .lengths = 2, .offsets = 4};
constexpr Positions kBackward{.data = 2, .lengths = 4, .offsets = 5};

Aggregate aggregate_of(at::native::ReductionType reduction) {
  using enum at::native::ReductionType;
  switch (reduction) {
    case MAX: return Aggregate::Max;
    case MIN: return Aggregate::Min;
    case PROD: return Aggregate::Product;
    default: return Aggregate::Sum;
  }
}

/// Each slice costs a scan and a scatter of its own. On many narrow ones, PyTorch's plain loop is faster if it needs no
/// copy.
template <Positions kPlace>
bool has_many_narrow_slices(const Call& call) {
  constexpr int64_t kLeastWidth = 16;
  constexpr int64_t kManySlices = 8192;
  const at::Tensor& data = call.tensor(kPlace.data);
  if (data.dim() == 0) return false;
  const int axis = ops::normalize_dim("segment_reduce", call.integer(kPlace.offsets + 1), static_cast<int>(data.dim()));
  const int64_t slices = c10::multiply_integers(data.sizes().slice(0, axis + 1));
  return slices >= kManySlices && data.numel() < slices * kLeastWidth && Recorder::instance().has_host_memory();
}

ops::Segments segments_at(const Call& call, Positions place, bool checks_total) {
  const bool has_offsets = call.has(place.offsets);
  if (!has_offsets && !call.has(place.lengths)) throw Unsupported();
  const Tensor data = call.value(place.data);
  const Tensor given = call.value(has_offsets ? place.offsets : place.lengths);
  const bool has_types =
      is_float(data.dtype()) && !is_half(data.dtype()) && (given.dtype() == DType::I64 || given.dtype() == DType::I32);
  if (!has_types || data.rank() == 0 || data.elements() == 0) throw Unsupported();
  const int axis = ops::normalize_dim("segment_reduce", call.integer(place.offsets + 1), data.rank());
  const bool fits =
      given.rank() == axis + 1 && std::equal(given.shape().begin(), given.shape().end() - 1, data.shape().begin());
  if (!fits || given.dim(-1) < (has_offsets ? 2 : 1)) throw Unsupported();

  Tensor offsets = prim::cast(given, DType::I64);
  if (!has_offsets)
    offsets = ops::offsets_of_lengths(offsets, checks_total ? std::optional(data.dim(axis)) : std::nullopt);
  const at::native::ReductionType reduction = at::native::get_reduction_enum(call.string(place.data + 1));
  const size_t last = call.size() - 1;
  const Tensor initial = call.has(last) ? prim::parameter(to_element(call[last].toScalar(), data.dtype())) : Tensor();
  return {data, offsets, aggregate_of(reduction), reduction == at::native::ReductionType::MEAN, initial};
}

void segment_reduce(Call& call) {
  if (call.has(3)) throw Unsupported();
  call.give(ops::reduce_segments(segments_at(call, kForward, !call.flag(6))));
}

void segment_reduce_backward(Call& call) {
  const ops::Segments segments = segments_at(call, kBackward, false);
  call.give(ops::reduce_segments_backward(call.value(0), segments, call.value(1)));
}

const Operators kOperators = {
    {"segment_reduce", fall_back_if(has_many_narrow_slices<kForward>, segment_reduce)},
    {"_segment_reduce_backward", fall_back_if(has_many_narrow_slices<kBackward>, segment_reduce_backward)},
};

}  // namespace
}  // namespace tenun::bridge
