#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "graph/node.h"

namespace tenun::hlo {

using Dims = Sizes;

struct Value {
  std::string name;
  ValueType type;

  DType dtype() const { return type.dtype; }
  const Shape& shape() const { return type.shape; }
  int64_t rank() const { return std::ssize(type.shape); }
  int64_t elements() const { return element_count(type.shape); }
};

/// "tensor<2x3xf32>"
std::string spell(const ValueType& type);
/// "array<i64: 2, 3>"
std::string array(const Dims& numbers);
/// "dense<[[1, 2]]> : tensor<1x2xi64>"
std::string pairs(const Dims& low, const Dims& high);
/// The region that combines two scalars.
std::string region(Aggregate aggregate, DType dtype);

/// first, first + 1 ...
Dims counting(int64_t count, int64_t first = 0);
/// The narrowest type that holds positions up to and with `most`.
DType index_type(int64_t most);

/// Writes the body of a function. Equal operations are written once, and those that change nothing not at all.
class Writer {
 public:
  Value op(std::string_view name, ValueType type, const std::vector<Value>& operands, std::string_view attributes = "",
           std::string_view region = "");
  const std::string& body() const { return body_; }

  Value constant(Scalar value, const Shape& shape = {});
  Value integer(const Value& like, int64_t number) { return constant(Scalar::from_integer(like.dtype(), number)); }
  Value iota(DType dtype, const Shape& shape, int64_t dim);

  /// In these, a scalar operand stands for each element.
  Value unary(std::string_view name, const Value& a) { return op(name, a.type, {a}); }
  Value binary(std::string_view name, const Value& a, const Value& b);
  Value compare(std::string_view direction, const Value& a, const Value& b);
  Value select(const Value& condition, const Value& a, const Value& b);
  Value convert(const Value& a, DType dtype);
  Value bitcast(const Value& a, DType dtype);

  Value reshape(const Value& a, const Shape& shape);
  /// Dimension `d` of `a` becomes dimension `dims[d]` of the result, in any order, and the others repeat it.
  Value arrange(const Value& a, const Shape& shape, const Dims& dims);
  /// Dimension `d` of the result is dimension `order[d]` of `a`.
  Value transpose(const Value& a, const Dims& order);
  Value reverse(const Value& a, const Dims& dims);
  Value slice(const Value& a, const Shape& shape, const Dims& starts, Dims steps = {});
  /// As the primitive, which also crops.
  Value pad(const Value& a, const Shape& shape, const Dims& before, Scalar fill);
  /// The stable ascending order of each row of a matrix of integers.
  Value sorted_positions(const Value& keys, DType dtype);

 private:
  /// Gives the operation's name. `results` is their spelled types, and `count` their number.
  std::string write(std::string_view name, const std::vector<Value>& operands, std::string_view attributes,
                    std::string_view region, std::string_view results, int count);
  std::vector<Value> alike(std::vector<Value> operands);

  std::string body_;
  std::unordered_map<std::string, size_t> written_;
};

}  // namespace tenun::hlo
