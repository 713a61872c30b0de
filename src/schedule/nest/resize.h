#pragma once

#include <optional>

#include "platform/hash.h"
#include "schedule/nest/nest.h"

namespace tenun {

/// A nest as its form, which has none of its extents, strides, offsets or constants, and the list of those.
struct NestSizes {
  enum class Kind : uint8_t { Extent, Magnitude, Bits };

  Digest form;
  std::vector<int64_t> numbers;
  std::vector<Kind> kinds;
};

NestSizes sizes_of(const Nest& nest);

/// The values that one of these numbers may take: the multiples of `step` from `least` to `most`.
struct Leeway {
  int64_t least = 0;
  int64_t most = 0;
  int64_t step = 1;

  bool is_fixed() const { return least == most; }
  bool admits(int64_t number) const { return least <= number && number <= most && number % step == 0; }
};

/// A leeway around `number`, for one that has left `before`. A CPU's has this `headroom`, since its loops end where
/// they must. A GPU's kernel covers the most that an extent may be, so there it is no more than twice the number.
Leeway widen(const Leeway& before, int64_t number, NestSizes::Kind kind, const Target& target, int64_t headroom = 1024);

/// A nest that computes what any of this form does whose numbers are within their leeways. It takes one more array, of
/// I64: those numbers that are not fixed, each divided by its step. Nothing if the target could not run it, or would
/// waste most of its work.
std::optional<Nest> make_resizable(const Nest& nest, std::span<const Leeway> leeways, const Target& target);

}  // namespace tenun
