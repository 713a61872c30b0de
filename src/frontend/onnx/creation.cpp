#include "ops/creation.h"

#include <bit>
#include <cmath>

#include "frontend/onnx/operators.h"
#include "frontend/onnx/scope.h"
#include "platform/overflow.h"
#include "record/graph_builder.h"
#include "record/trace.h"

namespace tenun::onnx {
namespace {

using namespace ops;

Values constant_value(Call& call) {
  if (call.has("value_int")) return {size_parameter(call.integer("value_int"))};
  if (call.has("value_ints")) return {GraphBuilder::upload_sizes(call.integers("value_ints"))};
  if (call.has("value_float")) return {prim::parameter(Scalar::from_double(DType::F32, call.number("value_float")))};
  if (!call.has("value_floats")) return {call.tensor("value")};
  const std::vector<float> numbers = call.numbers("value_floats");
  return {GraphBuilder::upload({DType::F32, {std::ssize(numbers)}}, std::as_bytes(std::span(numbers)))};
}

Values constant_of_shape(Call& call) {
  const Shape shape = read_integers(call[0]);
  if (!call.has("value")) return {zeros(DType::F32, shape)};
  const Value& fill = call.tensor("value");
  return {Value(prim::constant(read_scalar(fill.tensor), shape), fill.narrow)};
}

Tensor shape_of(Call& call) {
  const Shape& shape = call[0].shape();
  const auto place = [rank = std::ssize(shape)](int64_t dim) {
    return std::clamp<int64_t>(dim < 0 ? dim + rank : dim, 0, rank);
  };
  const int64_t start = place(call.integer("start", 0));
  return GraphBuilder::upload_sizes(
      {shape.begin() + start, shape.begin() + std::max(start, place(call.integer("end", INT64_MAX)))});
}

/// The length of a range of whole numbers, which may be symbolic sizes.
std::optional<Size> symbolic_length(const Call& call) {
  Sizes numbers;
  for (const size_t input : {0, 1, 2}) {
    const Tensor number = call.scalar(input);
    const std::optional<Sizes> whole = GraphBuilder::read_symbolic(number);
    if (!whole || (*whole)[0] < -kMaxElements || (*whole)[0] > kMaxElements) return std::nullopt;
    numbers.push_back((*whole)[0]);
  }
  if (numbers[2] == 0) return std::nullopt;
  return std::max(ceil_div(numbers[1] - numbers[0], numbers[2]), Size(0));
}

int64_t plain_length(const Call& call) {
  const Scalar start = read_scalar(call[0]);
  const Scalar limit = read_scalar(call[1]);
  const Scalar step = read_scalar(call[2]);
  if (step.to_double() == 0) throw UsageError("its step is zero");
  double count = std::ceil((limit.to_double() - start.to_double()) / step.to_double());
  if (int64_t span = 0; !is_float(start.dtype) && std::abs(count) < kMaxElements &&
                        !subtract_overflows(limit.to_integer(), start.to_integer(), span) && span != INT64_MIN) {
    count = static_cast<double>(ceil_div(span, step.to_integer()));
  }
  if (!(count < kMaxElements)) throw UsageError("it would have {} elements", count);
  return static_cast<int64_t>(std::max(count, 0.0));
}

Tensor range(Call& call) {
  const DType given = call[0].dtype();
  if (call[1].dtype() != given || call[2].dtype() != given) throw UsageError("its inputs differ in type");
  const std::optional<Size> symbolic = symbolic_length(call);
  const Size length = symbolic ? *symbolic : Size(plain_length(call));
  const DType dtype = is_half(given) ? arithmetic_type(call.dtype("stash_type", DType::F32)) : given;
  const Tensor first = cast(call.scalar(0), dtype);
  return cast(arange(first, cast(call.scalar(2), dtype), length), given);
}

Tensor eye_like(Call& call) {
  const Tensor column = positions(DType::I64, call.ranked(0, 2).shape(), 1);
  const Tensor diagonal = column - positions(DType::I64, column.shape(), 0);
  return cast(equal(diagonal, size_parameter(call.integer("k", 0))), call.dtype("dtype", call[0].dtype()));
}

Tensor one_hot(Call& call) {
  const int64_t depth = cast(read_scalar(call[1]), DType::I64).to_integer();
  const int dim = normalize_dim("axis", call.integer("axis", -1), call[0].rank() + 1);
  const Tensor given = unsqueeze(cast(call[0], DType::I64), dim);
  Shape shape = given.shape();
  shape[dim] = depth;
  const Tensor indices =
      call.opset() < 11 ? given : where(given < constant(given, 0), given + size_parameter(depth), given);
  const Tensor values = reshape(call[2], {2});
  const Tensor off = select(values, 0, 0);
  return where(equal(indices, positions(DType::I64, shape, dim)), select(values, 0, 1), off);
}

/// Draws from the session's stream, or with a seed from one that each session repeats.
template <typename Draw>
Tensor draw(const Call& call, const Shape& shape, const Draw& make) {
  RandomStream& shared = call.scope().run().random;
  const uint64_t seed = call.has("seed") ? std::bit_cast<uint64_t>(call.number("seed")) : shared.seed;
  const auto reserve = [&shared, count = element_count(shape)](SymbolValues& value_of) {
    return std::exchange(shared.counter, shared.counter + value_of(count));
  };
  return make({seed, 0, Trace::current()->for_each_call(reserve)});
}

/// That of an operator with a shape, or of one that imitates its input.
ValueType drawn_type(const Call& call) {
  const ValueType type = call.has(size_t{0}) ? ValueType{call.dtype("dtype", call[0].dtype()), call[0].shape()}
                                             : ValueType{call.dtype("dtype", DType::F32), call.integers("shape")};
  if (!is_float(type.dtype)) throw UsageError("it draws floats, and not {}", type);
  return type;
}

Tensor normal(Call& call) {
  const ValueType type = drawn_type(call);
  return draw(call, type.shape, [&](const RandomStream& stream) {
    return random_normal(stream, type, call.number("mean", 0), call.number("scale", 1));
  });
}

Tensor uniform(Call& call) {
  const ValueType type = drawn_type(call);
  return draw(call, type.shape, [&](const RandomStream& stream) {
    return random_uniform(stream, type, call.number("low", 0), call.number("high", 1));
  });
}

Tensor bernoulli(Call& call) {
  const Shape& shape = call[0].shape();
  const Tensor drawn =
      draw(call, shape, [&](const RandomStream& stream) { return random_bools(stream, shape, call[0]); });
  return cast(drawn, call.dtype("dtype", call[0].dtype()));
}

Values dropout(Call& call) {
  const bool training = call.opset() < 7 ? !call.flag("is_test") : call.has(2) && call.read_integer(2) != 0;
  if (training && (call.has(1) ? read_scalar(call[1]).to_double() : call.number("ratio", 0.5)) != 0) {
    throw UsageError("its training mode is not supported");
  }
  const DType mask = call.opset() < 10 ? call[0].dtype() : DType::Bool;
  return {call[0], prim::constant(Scalar::from_integer(mask, 1), call[0].shape())};
}

constexpr Operator kOperators[] = {
    {"Constant", 0, "value value_int value_ints value_float value_floats", constant_value, Types::Any},
    {"ConstantOfShape", 1, "value", constant_of_shape, Types::Plain},
    {"Shape", 1, "start end", shape_of, Types::Any},
    {"Size", 1, "", [](Call& call) { return size_parameter(call[0].elements()); }, Types::Any},
    {"Range", 3, "stash_type", range, Types::Plain},
    {"EyeLike", 1, "dtype k", eye_like, Types::Plain},
    {"OneHot", 3, "axis", one_hot, Types::Plain},
    {"RandomNormal", 0, "dtype mean scale seed shape", normal, Types::Plain},
    {"RandomNormalLike", 1, "dtype mean scale seed", normal, Types::Plain},
    {"RandomUniform", 0, "dtype high low seed shape", uniform, Types::Plain},
    {"RandomUniformLike", 1, "dtype high low seed", uniform, Types::Plain},
    {"Bernoulli", 1, "dtype seed", bernoulli, Types::Plain},
    {"Dropout", 3, "is_test ratio seed", dropout, Types::Copied},
};

}  // namespace

Operators creation_operators() { return kOperators; }

}  // namespace tenun::onnx
