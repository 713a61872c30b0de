#include "ops/indexing.h"

#include "ops/arithmetic.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "platform/error.h"
#include "runtime/recorder.h"

namespace tenun::ops {

Tensor check_indices(std::string_view name, const Tensor& indices, int64_t least, int64_t limit,
                     std::optional<int64_t> ignored) {
  if (indices.dtype() != DType::I64 && indices.dtype() != DType::I32) {
    throw UsageError("{}: indices must be i64 or i32, not {}", name, indices);
  }
  if (indices.elements() == 0) return indices;
  if (const auto& range = indices.known_range()) {
    if (range->first >= least && range->second < limit) return indices;
    for (const int64_t extreme : {range->first, range->second}) {
      if ((extreme < least || extreme >= limit) && extreme != ignored) {
        throw IndexError("{}: index {} is out of bounds for size {}", name, extreme, limit);
      }
    }
  }
  const auto number = [](int64_t value) { return prim::parameter(Scalar::from_integer(DType::I64, value)); };
  const Tensor wide = cast(indices, DType::I64);
  Tensor valid = wide >= number(least);
  valid = valid & (wide < number(limit));
  if (ignored) valid = valid | equal(wide, number(*ignored));
  const IndexError failure("this value comes from an earlier {} with an index out of bounds for size {}", name, limit);
  return Recorder::instance().require(indices, reduce(Aggregate::Min, valid, row_major(valid.rank()), false),
                                      std::make_exception_ptr(failure));
}

}  // namespace tenun::ops
