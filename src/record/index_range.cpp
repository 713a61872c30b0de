#include "record/index_range.h"

#include <algorithm>
#include <cstring>

namespace tenun {
namespace {

template <typename T>
std::optional<std::pair<int64_t, int64_t>> range_of(std::span<const std::byte> bytes) {
  std::pair<int64_t, int64_t> range{INT64_MAX, INT64_MIN};
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(T)) {
    T element;
    std::memcpy(&element, &bytes[offset], sizeof(T));
    range = {std::min<int64_t>(range.first, element), std::max<int64_t>(range.second, element)};
  }
  return range;
}

}  // namespace

std::optional<std::pair<int64_t, int64_t>> index_range(const ValueType& type, std::span<const std::byte> elements) {
  if (elements.empty()) return std::nullopt;
  switch (type.dtype) {
    case DType::I8: return range_of<int8_t>(elements);
    case DType::I16: return range_of<int16_t>(elements);
    case DType::I32: return range_of<int32_t>(elements);
    case DType::I64: return range_of<int64_t>(elements);
    default: return std::nullopt;
  }
}

}  // namespace tenun
