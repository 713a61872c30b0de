#pragma once

#include <optional>

#include "execute/backend.h"

namespace tenun::check {

/// A value's elements where the host can read them.
struct HostValue {
  ValueType type;
  Strides strides;
  const std::byte* data = nullptr;
  std::shared_ptr<const void> owner;

  /// Where the element with this row-major number lies, counted in elements from `data`.
  int64_t place_of(int64_t element) const;
  Scalar at(int64_t place) const { return Scalar::load(type.dtype, data + place * size_of(type.dtype)); }
  Scalar operator[](int64_t element) const { return at(place_of(element)); }
  /// `at(place).to_double()`, for long loops.
  double number_at(int64_t place) const {
    return type.dtype == DType::F32 ? reinterpret_cast<const float*>(data)[place] : at(place).to_double();
  }
};

/// Copies nothing from a device that works in the host's memory.
HostValue fetch(Backend& backend, const ValueType& type, const Stored& stored);

/// The result of a view, if strides over the same bytes can give it.
std::optional<HostValue> view_of(const HostValue& source, const Node& view);

/// `offset_of` for the position of the element with this row-major number.
int64_t offset_at(int64_t element, const Shape& shape, const Strides& strides);
Sizes position_of(int64_t element, const Shape& shape);

}  // namespace tenun::check
