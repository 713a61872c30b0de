#include "emit/stablehlo_writer.h"

#include <algorithm>
#include <numeric>

#include "platform/text.h"

namespace tenun::hlo {

std::string spell(const ValueType& type) {
  constexpr std::array<std::string_view, kDTypes.size()> kNames = {"i1",   "i8",   "i16", "i32",  "i64", "ui8", "ui16",
                                                                   "ui32", "ui64", "f16", "bf16", "f32", "f64"};
  std::string sizes;
  for (const int64_t size : type.shape) sizes += text("{}x", size);
  return text("tensor<{}{}>", sizes, kNames[static_cast<int>(type.dtype)]);
}

std::string array(const Dims& numbers) {
  const std::string list = to_text(numbers);
  return numbers.empty() ? "array<i64>" : text("array<i64: {}>", list.substr(1, list.size() - 2));
}

std::string pairs(const Dims& low, const Dims& high) {
  std::string rows;
  for (size_t row = 0; row < low.size(); ++row) rows += text("{}[{}, {}]", row > 0 ? ", " : "", low[row], high[row]);
  return text("dense<[{}]> : tensor<{}x2xi64>", rows, low.size());
}

std::string region(Aggregate aggregate, DType dtype) {
  constexpr std::array<std::string_view, 4> kNames = {"add", "multiply", "maximum", "minimum"};
  const std::string type = spell({dtype, {}});
  if (aggregate == Aggregate::Assign) return text("^bb0(%a: {0}, %b: {0}): stablehlo.return %b : {0}", type);
  // XLA hands a plain maximum or minimum to a library that loses NaN.
  const bool guards = is_float(dtype) && (aggregate == Aggregate::Max || aggregate == Aggregate::Min);
  return text(guards ? "^bb0(%a: {0}, %b: {0}): %c = stablehlo.{1} %a, %b : {0} "
                       "%nan = stablehlo.compare NE, %b, %b : ({0}, {0}) -> tensor<i1> "
                       "%d = stablehlo.select %nan, %b, %c : tensor<i1>, {0} stablehlo.return %d : {0}"
                     : "^bb0(%a: {0}, %b: {0}): %c = stablehlo.{1} %a, %b : {0} stablehlo.return %c : {0}",
              type, kNames[static_cast<int>(aggregate)]);
}

Dims counting(int64_t count, int64_t first) {
  Dims numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

DType index_type(int64_t most) { return most <= INT32_MAX ? DType::I32 : DType::I64; }

Value Writer::op(std::string_view name, ValueType type, const std::vector<Value>& operands, std::string_view attributes,
                 std::string_view region) {
  std::string result = write(name, operands, attributes, region, spell(type), 1);
  return {std::move(result), std::move(type)};
}

std::string Writer::write(std::string_view name, const std::vector<Value>& operands, std::string_view attributes,
                          std::string_view region, std::string_view results, int count) {
  std::string names;
  std::string types;
  for (const Value& operand : operands) {
    names += (names.empty() ? "" : ", ") + operand.name;
    types += (types.empty() ? "" : ", ") + spell(operand.type);
  }
  std::string line = text("\"stablehlo.{}\"({})", name, names);
  if (!region.empty()) line += text(" ({{{}}})", region);
  if (!attributes.empty()) line += text(" {{{}}}", attributes);
  line += text(" : ({}) -> {}", types, results);
  const auto [entry, is_new] = written_.try_emplace(std::move(line), written_.size());
  if (is_new) body_ += text("  %{}{} = {}\n", entry->second, count > 1 ? text(":{}", count) : "", entry->first);
  return text("%{}", entry->second);
}

Value Writer::sorted_positions(const Value& keys, DType dtype) {
  const Value positions = iota(dtype, keys.shape(), 1);
  const std::string is_less = text(
      "^bb0(%a: {0}, %b: {0}, %i: {1}, %j: {1}): %c = stablehlo.compare LT, %a, %b : ({0}, {0}) -> tensor<i1> "
      "stablehlo.return %c : tensor<i1>",
      spell({keys.dtype(), {}}), spell({dtype, {}}));
  const std::string both = write("sort", {keys, positions}, "dimension = 1 : i64, is_stable = true", is_less,
                                 text("({}, {})", spell(keys.type), spell(positions.type)), 2);
  return {both + "#1", positions.type};
}

Value Writer::constant(Scalar value, const Shape& shape) {
  std::string literal = is_float(value.dtype) ? text("0x{:X}", value.bits) : to_text(value);
  if (value.dtype == DType::Bool) literal = value.bits != 0 ? "true" : "false";
  const ValueType type{value.dtype, {}};
  return arrange(op("constant", type, {}, text("value = dense<{}> : {}", literal, spell(type))), shape, {});
}

Value Writer::iota(DType dtype, const Shape& shape, int64_t dim) {
  return op("iota", {dtype, shape}, {}, text("iota_dimension = {} : i64", dim));
}

std::vector<Value> Writer::alike(std::vector<Value> operands) {
  const Shape shape = std::ranges::max(operands, {}, &Value::rank).shape();
  for (Value& operand : operands) {
    if (operand.rank() == 0) operand = arrange(operand, shape, {});
  }
  return operands;
}

Value Writer::binary(std::string_view name, const Value& a, const Value& b) {
  const std::vector<Value> operands = alike({a, b});
  return op(name, operands[0].type, operands);
}

Value Writer::compare(std::string_view direction, const Value& a, const Value& b) {
  const std::vector<Value> operands = alike({a, b});
  return op("compare", {DType::Bool, operands[0].shape()}, operands,
            text("comparison_direction = #stablehlo<comparison_direction {}>", direction));
}

Value Writer::select(const Value& condition, const Value& a, const Value& b) {
  const std::vector<Value> operands = alike({condition, a, b});
  return op("select", operands[1].type, operands);
}

Value Writer::convert(const Value& a, DType dtype) {
  return a.dtype() == dtype ? a : op("convert", {dtype, a.shape()}, {a});
}

Value Writer::bitcast(const Value& a, DType dtype) {
  return a.dtype() == dtype ? a : op("bitcast_convert", {dtype, a.shape()}, {a});
}

Value Writer::reshape(const Value& a, const Shape& shape) {
  return a.shape() == shape ? a : op("reshape", {a.dtype(), shape}, {a});
}

Value Writer::arrange(const Value& a, const Shape& shape, const Dims& dims) {
  Dims order = counting(a.rank());
  std::ranges::sort(order, {}, [&](int64_t dim) { return dims[dim]; });
  const Value ordered = transpose(a, order);
  if (ordered.elements() == element_count(shape)) return reshape(ordered, shape);
  Dims rising = dims;
  std::ranges::sort(rising);
  return op("broadcast_in_dim", {a.dtype(), shape}, {ordered}, text("broadcast_dimensions = {}", array(rising)));
}

Value Writer::transpose(const Value& a, const Dims& order) {
  if (std::ranges::is_sorted(order)) return a;
  Shape shape;
  for (const int64_t dim : order) shape.push_back(a.shape()[dim]);
  return op("transpose", {a.dtype(), shape}, {a}, text("permutation = {}", array(order)));
}

Value Writer::reverse(const Value& a, const Dims& dims) {
  return dims.empty() ? a : op("reverse", a.type, {a}, text("dimensions = {}", array(dims)));
}

Value Writer::slice(const Value& a, const Shape& shape, const Dims& starts, Dims steps) {
  if (a.shape() == shape) return a;
  steps.resize(shape.size(), 1);
  Dims limits;
  for (size_t dim = 0; dim < shape.size(); ++dim) limits.push_back(starts[dim] + (shape[dim] - 1) * steps[dim] + 1);
  return op("slice", {a.dtype(), shape}, {a},
            text("start_indices = {}, limit_indices = {}, strides = {}", array(starts), array(limits), array(steps)));
}

Value Writer::pad(const Value& a, const Shape& shape, const Dims& before, Scalar fill) {
  Shape kept;
  Dims starts, low, high;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    starts.push_back(std::max<int64_t>(-before[dim], 0));
    low.push_back(std::max<int64_t>(before[dim], 0));
    kept.push_back(std::min(a.shape()[dim] - starts[dim], shape[dim] - low[dim]));
    high.push_back(shape[dim] - low[dim] - kept[dim]);
    if (kept[dim] <= 0) return constant(fill, shape);
  }
  Value part = slice(a, kept, starts);
  if (kept == shape) return part;
  return op("pad", {a.dtype(), shape}, {part, constant(fill)},
            text("edge_padding_low = {}, edge_padding_high = {}, interior_padding = {}", array(low), array(high),
                 array(Dims(shape.size()))));
}

}  // namespace tenun::hlo
