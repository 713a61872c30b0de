#include "frontend/onnx/element.h"

#include <algorithm>

#include "platform/text.h"

namespace tenun::onnx {
namespace {

using ops::NarrowType;
using enum NarrowType::Specials;

constexpr std::array<Element, 24> kElements = {{
    {1, DType::F32},
    {2, DType::U8},
    {3, DType::I8},
    {4, DType::U16},
    {5, DType::I16},
    {6, DType::I32},
    {7, DType::I64},
    {9, DType::Bool},
    {10, DType::F16},
    {11, DType::F64},
    {12, DType::U32},
    {13, DType::U64},
    {16, DType::BF16},
    {17, DType::F16, NarrowType{8, -448, 448, 3, 7, LastIsNan}},
    {18, DType::F16, NarrowType{8, -240, 240, 3, 8, NegativeZeroIsNan}},
    {19, DType::F16, NarrowType{8, -57344, 57344, 2, 15, Ieee}},
    {20, DType::F16, NarrowType{8, -57344, 57344, 2, 16, NegativeZeroIsNan}},
    {21, DType::U8, NarrowType{4, 0, 15}},
    {22, DType::I8, NarrowType{4, -8, 7}},
    {23, DType::F16, NarrowType{4, -6, 6, 1, 1, None}},
    {25, DType::U8, NarrowType{2, 0, 3}},
    {26, DType::I8, NarrowType{2, -2, 1}},
    {27, DType::F16, NarrowType{6, -7.5, 7.5, 3, 1, None}},
    {28, DType::F16, NarrowType{6, -28, 28, 2, 3, None}},
}};

constexpr std::array kNames = {
    "undefined",  "float",        "uint8",          "int8",       "uint16",         "int16",  "int32",     "int64",
    "string",     "bool",         "float16",        "double",     "uint32",         "uint64", "complex64", "complex128",
    "bfloat16",   "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",  "int4",      "float4e2m1",
    "float8e8m0", "uint2",        "int2",           "float6e2m3", "float6e3m2"};

}  // namespace

const Element* find_element(int64_t number) {
  const auto found = std::ranges::find(kElements, number, &Element::number);
  return found == kElements.end() ? nullptr : &*found;
}

const Element& element_of(DType dtype) { return *std::ranges::find(kElements, dtype, &Element::dtype); }

std::string element_name(int64_t number) {
  return number >= 0 && number < std::ssize(kNames) ? kNames[number] : text("number {}", number);
}

}  // namespace tenun::onnx
