#include "runtime/whole_range.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace tenun {
namespace {

template <typename T>
std::optional<std::pair<int64_t, int64_t>> range_of(std::span<const std::byte> bytes) {
  std::pair<int64_t, int64_t> range{INT64_MAX, INT64_MIN};
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(T)) {
    T element;
    std::memcpy(&element, &bytes[offset], sizeof(T));
    if constexpr (std::is_floating_point_v<T>) {
      if (!(std::abs(element) < 0x1p31F) || static_cast<T>(static_cast<int32_t>(element)) != element)
        return std::nullopt;
    }
    range = {std::min<int64_t>(range.first, element), std::max<int64_t>(range.second, element)};
  }
  return range;
}

}  // namespace

std::optional<std::pair<int64_t, int64_t>> whole_range(const ValueType& type, std::span<const std::byte> elements) {
  if (elements.empty()) return std::nullopt;
  switch (type.dtype) {
    case DType::I8: return range_of<int8_t>(elements);
    case DType::I16: return range_of<int16_t>(elements);
    case DType::I32: return range_of<int32_t>(elements);
    case DType::I64: return range_of<int64_t>(elements);
    case DType::F32: return type.shape.empty() || type.shape.size() >= 4 ? range_of<float>(elements) : std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace tenun
