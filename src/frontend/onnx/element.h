#pragma once

#include <string>

#include "graph/dtype.h"
#include "ops/quantization.h"

namespace tenun::onnx {

/// An element type of ONNX that Tenun handles. One that the graph lacks is *narrow*, and its values are held exactly in
/// a wider type.
struct Element {
  int number = 0;
  DType dtype = DType::F32;
  std::optional<ops::NarrowType> narrow = std::nullopt;

  int64_t bits() const { return narrow ? narrow->bits : 8 * size_of(dtype); }
};

/// Null for a type that is not handled.
const Element* find_element(int64_t number);
const Element& element_of(DType dtype);

/// ONNX's name for any type, such as "float" or "complex64".
std::string element_name(int64_t number);

}  // namespace tenun::onnx
