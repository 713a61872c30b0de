// The functions that convert types, tell shapes and move elements.

#include "frontend/tile/algebra.h"
#include "frontend/tile/check.h"
#include "frontend/tile/functions.h"
#include "ops/indexing.h"
#include "record/graph_builder.h"

namespace tenun::tile {
namespace {

Builtin conversion(std::string_view name, const std::vector<DType>& types) {
  return {name, 1, 2, [=](const Call& call) -> Operand {
            const int64_t bits = call.operands.size() == 2 ? integer_of(call.operands[1], "a number of bits") : 32;
            Shape offered;
            for (const DType dtype : types) {
              if (offered.emplace_back(8 * size_of(dtype)) == bits) return value_of(call.operands[0], dtype);
            }
            throw UsageError("'{}' takes one of {} bits, not {}", name, offered, bits);
          }};
}

Operand as_bool(const Call& call) { return value_of(call.operands[0], DType::Bool); }

/// I32, unless that is too narrow.
DType type_for(int64_t greatest) { return greatest <= INT32_MAX ? DType::I32 : DType::I64; }

Operand index(const Call& call) {
  const Tensor x = value_of(call.operands[0]).tensor;
  const int64_t axis = integer_of(call.operands[1], "an axis");
  if (axis < -x.rank() || axis >= x.rank()) throw UsageError("{} has no axis {}", x, axis);
  return Value{ops::positions(type_for(x.dim(static_cast<int>(axis))), x.shape(), static_cast<int>(axis))};
}

Operand shape(const Call& call) {
  const std::vector<int64_t> sizes = to_integers(value_of(call.operands[0]).shape());
  const Tensor wide = GraphBuilder::upload({DType::I64, {std::ssize(sizes)}}, std::as_bytes(std::span(sizes)));
  const auto range = wide.known_range();
  return Value{prim::cast(wide, type_for(range ? range->second : 0))};
}

Operand reshaped(const Call& call) {
  Shape sizes;
  for (const Operand& size : call.operands.subspan(1)) sizes.push_back(integer_of(size, "a size"));
  return reshape(value_of(call.operands[0]), std::move(sizes));
}

/// The call's second operand, checked against the rows of `table`.
Tensor rows_of(std::string_view name, const Call& call, const Tensor& table) {
  Tensor rows = value_of(call.operands[1]).tensor;
  if (table.rank() == 0) throw UsageError("{}: a scalar has no rows", name);
  if (!is_integer(rows.dtype())) throw UsageError("{}: rows are integers, not {}", name, rows);
  if (rows.dtype() != DType::I32) rows = prim::cast(rows, DType::I64);
  return ops::check_indices(text("{} (line {} of the Tile source)", name, call.place.line_number), rows, 0,
                            table.dim(0));
}

Operand gather(const Call& call) {
  const Value table = value_of(call.operands[0]);
  return take(table, rows_of("gather", call, table.tensor));
}

Operand scatter(const Call& call) {
  const Value values = value_of(call.operands[0]);
  const Tensor like = value_of(call.operands[2]).tensor;
  const Tensor rows = rows_of("scatter", call, like);
  if (values.tensor.rank() < rows.rank() ||
      !std::equal(rows.shape().begin(), rows.shape().end(), values.shape().begin())) {
    throw UsageError("scatter: the shape of the values {} must begin with that of the rows {}", values.tensor, rows);
  }
  return put(cast(values, as_number(values.dtype())), rows, like.dim(0));
}

}  // namespace

std::vector<Builtin> structural_functions() {
  return {
      conversion("as_float", {DType::F16, DType::F32, DType::F64}),
      conversion("as_int", {DType::I8, DType::I16, DType::I32, DType::I64}),
      conversion("as_uint", {DType::U8, DType::U16, DType::U32, DType::U64}),
      {"as_bool", 1, 2, as_bool},
      {"index", 2, 2, index},
      {"shape", 1, 1, shape},
      {"reshape", 1, 1 + kMaxDimensions, reshaped},
      {"gather", 2, 2, gather},
      {"scatter", 3, 3, scatter},
  };
}

}  // namespace tenun::tile
