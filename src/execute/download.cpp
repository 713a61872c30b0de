#include "execute/download.h"

#include <array>
#include <bit>
#include <cstring>

#include "execute/row_major_copy.h"
#include "platform/error.h"

namespace tenun {
namespace {

/// The host reorders this many elements in a hundredth of the time that compiling a kernel takes.
constexpr int64_t kMaxHostElements = 16'384;

/// Copies elements into row-major order, and returns where the copy ends. The strides are in elements.
/// Needs: two dimensions or more.
template <int64_t kBytes>
std::byte* copy_in_order(std::span<const int64_t> shape, std::span<const int64_t> strides, const std::byte* from,
                         std::byte* to) {
  const int64_t length = shape.back();
  const int64_t step = strides.back() * kBytes;
  for (int64_t position = 0; position < shape[0]; ++position, from += strides[0] * kBytes) {
    if (shape.size() > 2) {
      to = copy_in_order<kBytes>(shape.subspan(1), strides.subspan(1), from, to);
      continue;
    }
    for (int64_t place = 0; place < length; ++place, to += kBytes) std::memcpy(to, from + place * step, kBytes);
  }
  return to;
}

void reorder_on_host(Memory& memory, const ValueType& type, const Stored& stored, std::span<std::byte> to) {
  std::vector<std::byte> permuted(to.size());
  memory.download(permuted, stored.view());
  // A copy of a fixed size is one instruction, where any other is a call.
  constexpr std::array kCopies = {copy_in_order<1>, copy_in_order<2>, copy_in_order<4>, copy_in_order<8>};
  const auto copy = kCopies.at(std::countr_zero<unsigned>(size_of(type.dtype)));
  copy(to_integers(type.shape), to_integers(strides_of(type.shape, stored.layout)), permuted.data(), to.data());
}

}  // namespace

void download(PlanCache& plans, Memory& memory, const ValueType& type, const Stored& stored, std::span<std::byte> to) {
  if (is_row_major(type.shape, stored.layout)) return memory.download(to, stored.view());
  if (element_count(type.shape) <= kMaxHostElements) return reorder_on_host(memory, type, stored, to);
  try {
    memory.download(to, plans.get(row_major_copy(type, stored.layout))->run({&stored, 1}, {})[0].view());
  } catch (const OutOfMemoryError&) {
    // Results must be able to leave a device that is full.
    reorder_on_host(memory, type, stored, to);
  }
}

}  // namespace tenun
