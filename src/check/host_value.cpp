#include "check/host_value.h"

#include "device/host_memory.h"
#include "graph/index.h"

namespace tenun::check {

int64_t HostValue::place_of(int64_t element) const { return offset_at(element, type.shape, strides); }

HostValue fetch(Backend& backend, const ValueType& type, const Stored& stored) {
  const Strides strides = strides_of(type.shape, stored.layout);
  if (dynamic_cast<HostMemory*>(&backend.memory()) != nullptr) {
    backend.wait();
    return {type, strides, HostMemory::address(stored.view()), stored.buffer};
  }
  const auto bytes = std::make_shared<std::vector<std::byte>>(type.bytes());
  backend.memory().download(*bytes, stored.view());
  return {type, strides, bytes->data(), bytes};
}

std::optional<HostValue> view_of(const HostValue& source, const Node& view) {
  if (view.elements() == 0) return std::nullopt;
  const auto& [strides, offset] = view.get<Placement>();
  const Shape& whole = source.type.shape;
  const Index element = flatten(variables(view.shape()), strides) + offset;
  const Index place = flatten(unflatten(element, whole, row_major(whole.size())), source.strides);
  HostValue result{{source.type.dtype, view.shape()}, {}, source.data, source.owner};
  for (int dim = 0; dim < view.rank(); ++dim) {
    if (place.divides(dim)) return std::nullopt;
    result.strides.push_back(place.coefficient(dim));
  }
  result.data += source.place_of(offset) * size_of(source.type.dtype);
  return result;
}

int64_t offset_at(int64_t element, const Shape& shape, const Strides& strides) {
  int64_t offset = 0;
  for (size_t dim = shape.size(); dim-- > 0; element /= shape[dim]) offset += element % shape[dim] * strides[dim];
  return offset;
}

Sizes position_of(int64_t element, const Shape& shape) {
  Sizes position(shape.size());
  for (size_t dim = shape.size(); dim-- > 0; element /= shape[dim]) position[dim] = element % shape[dim];
  return position;
}

}  // namespace tenun::check
