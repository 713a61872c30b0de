// A sum of products is one contraction primitive, and its gradient is the same sum with the result and an operand in
// each other's place. All else is an elementwise formula over the box of indices, which the passes fuse into its
// reduction.

#include "frontend/tile/contraction.h"

#include <algorithm>

#include "frontend/tile/algebra.h"
#include "frontend/tile/edges.h"
#include "frontend/tile/movement.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "record/graph_builder.h"
#include "record/trace.h"

namespace tenun::tile {
namespace {

using syntax::Body;

Value sum_of_products(const Domain& domain, const std::vector<Value>& factors);

Value read_value(const Value& x, const Access& access, const Shape& extents) {
  return Tape::derive(read(x.tensor, access, extents), {x}, [=](size_t, const Value& gradient, const Value&) {
    const size_t indices = extents.size();
    return sum_of_products({std::vector<std::string_view>(indices), access, {whole(extents, indices)}}, {gradient});
  });
}

/// The result's position, over its own indices.
Access destination(const Space& space) {
  Access access = space.result;
  for (Bound& bound : access) bound.index.numerator.coefficients.resize(space.rank);
  return access;
}

/// From a value for each point of the result's indices to the result.
Value write_value(const Value& box, const Space& space) {
  const Access access = destination(space);
  const Value flat = reshape(box, space.result_extents());
  return Tape::derive(write(flat.tensor, access), {flat}, [=](size_t, const Value& gradient, const Value&) {
    return read_value(gradient, access, flat.shape());
  });
}

/// The bounds that tell which points of the box count.
std::vector<Bound> bounds_of(const Space& space) {
  std::vector<Bound> guards = space.constraints;
  for (const Access& access : space.operands) {
    std::ranges::copy_if(access, std::back_inserter(guards), [&](const Bound& bound) { return space.breaks(bound); });
  }
  return guards;
}

bool depends_on(const std::vector<Bound>& bounds, size_t index) {
  return std::ranges::any_of(bounds,
                             [&](const Bound& bound) { return bound.index.numerator.coefficients[index] != 0; });
}

/// The extents, with 1 for each reduced index.
Shape collapsed(Shape extents, size_t rank) {
  std::fill(extents.begin() + static_cast<int64_t>(rank), extents.end(), 1);
  return extents;
}

/// For each point of the result's indices, whether any term counts.
Tensor is_reached(const Space& space) {
  const std::vector<Bound> guards = bounds_of(space);
  if (guards.empty()) return prim::constant({DType::Bool, 1}, space.result_extents());
  Shape guarded = space.extents;
  for (size_t index = 0; index < guarded.size(); ++index) {
    if (!depends_on(guards, index)) guarded[index] = 1;
  }
  const Tensor any = reduce_to(Aggregate::Max, all_hold(guards, guarded), collapsed(guarded, space.rank));
  guarded.resize(space.rank);
  return ops::expand(ops::reshape(any, guarded), space.result_extents());
}

/// The primitive, for a space without constraints.
Tensor contract(const Space& space, Aggregate aggregate, const std::vector<Value>& factors) {
  if (!space.reduces() && factors.size() == 1) return read(factors[0].tensor, space.operands[0], space.extents);
  if (factors.size() == 2 && is_float(factors[0].dtype()) && !bounds_of(space).empty()) {
    return sum_products_within(space, factors[0].tensor, factors[1].tensor);
  }
  Contraction contraction{
      aggregate, {space.extents.begin() + static_cast<int64_t>(space.rank), space.extents.end()}, {}};
  for (const Access& access : space.operands) {
    std::vector<Affine>& map = contraction.maps.emplace_back();
    for (const Bound& bound : access) map.push_back(bound.index.numerator);
  }
  if (factors.size() == 1) return prim::contract(space.result_extents(), std::move(contraction), factors[0].tensor);
  return prim::contract(space.result_extents(), std::move(contraction), factors[0].tensor, factors[1].tensor);
}

/// For each point of the box, whether it is a term of an element of the result. No value if all are.
Tensor is_term(const Space& space) {
  std::vector<Bound> guards = bounds_of(space);
  std::ranges::copy_if(space.result, std::back_inserter(guards),
                       [&](const Bound& bound) { return space.breaks(bound); });
  return all_hold(guards, space.extents);
}

/// The body for each point of the box.
Value terms_of(const Space& space, Body body, const std::vector<Value>& operands) {
  std::vector<Value> x;
  for (const Value& operand : operands) x.push_back(read_value(operand, space.operands[x.size()], space.extents));
  // The gradient at a point that is left out is zero, but an infinite factor would make it NaN.
  const bool is_taped = std::ranges::any_of(x, [](const Value& each) { return each.tape != nullptr; });
  if (const Tensor counts = is_taped ? is_term(space) : Tensor()) {
    for (Value& each : x) each = only_where(counts, each);
  }
  switch (body) {
    case Body::Single: return x[0];
    case Body::Product: return x[0] * x[1];
    case Body::Sum: return x[0] + x[1];
    case Body::Equality: return {ops::equal(x[0].tensor, x[1].tensor)};
    case Body::Condition: break;
  }
  return only_where(ops::equal(x[0].tensor, x[1].tensor), x[2]);
}

/// Multiplies along the rows of a matrix in pairs, which has the right gradients of any order where terms are zero.
Value product_in_pairs(Value terms) {
  const int64_t rows = terms.shape()[0];
  const auto columns = [&](int64_t start, int64_t count) {
    Access access = whole(terms.shape(), 2);
    access[1].index.numerator.offset = start;
    return read_value(terms, access, {rows, count});
  };
  Value odd_ones = constant(terms, 1);
  for (int64_t count = terms.shape()[1]; count > 1; count /= 2) {
    if (count % 2 == 1) odd_ones = odd_ones * columns(count - 1, 1);
    terms = columns(0, count / 2) * columns(count / 2, count / 2);
  }
  return terms * odd_ones;
}

/// The greatest or the least of the terms. The winners among those that `count` share the gradient.
Value extreme(Aggregate aggregate, const Value& terms, const Tensor& counts, const Shape& shape) {
  return Tape::derive(reduce_to(aggregate, terms.tensor, shape), {terms},
                      [=](size_t, const Value& gradient, const Value& best) {
                        Tensor wins = ops::add(ops::equal(terms.tensor, best.tensor), ops::is_nan(terms.tensor));
                        if (counts) wins = ops::multiply(wins, counts);
                        const Tensor winners = reduce_to(Aggregate::Sum, prim::cast(wins, terms.dtype()), shape);
                        return only_where(wins, gradient / Value{ops::maximum(winners, ops::constant(winners, 1))});
                      });
}

/// A value for each point of the result's indices. It is the aggregate's identity where no term counts.
Value aggregate_terms(const Space& space, Aggregate aggregate, Value terms) {
  const Tensor counts = all_hold(bounds_of(space), space.extents);
  if (counts) terms = where(counts, terms, {prim::constant(identity(aggregate, terms.dtype()))});
  const Shape shape = collapsed(space.extents, space.rank);
  if (!space.reduces() || aggregate == Aggregate::Sum) return sum_to(terms, shape);
  if (aggregate != Aggregate::Product) return extreme(aggregate, terms, counts, shape);
  if (terms.tape == nullptr) return {reduce_to(aggregate, terms.tensor, shape)};
  const int64_t rows = element_count(shape);
  return product_in_pairs(reshape(terms, {rows, terms.tensor.elements() / rows}));
}

/// Whether each of two operands has an index of the result to itself.
bool is_matrix_product(const Space& space) {
  std::array<bool, 2> has_own{};
  for (size_t index = 0; index < space.rank; ++index) {
    const bool in_first = depends_on(space.operands[0], index);
    if (in_first != depends_on(space.operands[1], index)) has_own[in_first ? 0 : 1] = true;
  }
  return space.reduces() && has_own[0] && has_own[1];
}

/// The primitive has no constraints. Edges take further kernels, which only the speed of a matrix product repays.
bool suits_primitive(const Space& space) {
  if (!space.constraints.empty()) return false;
  return space.operands.size() == 1 || is_matrix_product(space) || (space.reduces() && bounds_of(space).empty());
}

Tensor summed(const Space& space, std::vector<Value> factors) {
  if (!suits_primitive(space)) {
    for (Value& factor : factors) factor.tape = nullptr;
    const Value terms = terms_of(space, factors.size() == 2 ? Body::Product : Body::Single, factors);
    return write_value(aggregate_terms(space, Aggregate::Sum, terms), space).tensor;
  }
  const std::vector<Space> parts = factors.size() == 2 ? split_phases(space) : std::vector<Space>();
  if (parts.empty()) return write(contract(space, Aggregate::Sum, factors), destination(space));
  const ValueType type{factors[0].dtype(), shape_of(space.result)};
  int64_t written = 0;
  for (const Space& part : parts) written += element_count(part.result_extents());
  Tensor result = written == element_count(type.shape) ? prim::blank(type) : ops::zeros(type.dtype, type.shape);
  for (const Space& part : parts) {
    result = write_into(result, contract(part, Aggregate::Sum, factors), destination(part));
  }
  return result;
}

Value sum_in(const Space& space, const Domain& domain, const std::vector<Value>& factors) {
  return Tape::derive(summed(space, factors), factors, [=](size_t operand, const Value& gradient, const Value&) {
    Domain turned = domain;
    std::swap(turned.result, turned.operands[operand]);
    std::vector<Value> others = factors;
    others[operand] = gradient;
    return sum_of_products(turned, others);
  });
}

Value sum_of_products(const Domain& domain, const std::vector<Value>& factors) {
  const std::optional<Space> space = space_of(domain);
  return space ? sum_in(*space, domain, factors) : Value{ops::zeros(factors[0].dtype(), shape_of(domain.result))};
}

/// That depends on sizes alone, so it is computed at once and apart from the pending graph.
bool reaches_an_element_twice(const Space& space) {
  std::vector<Bound> guards = bounds_of(space);
  if (guards.empty()) return true;
  guards.insert(guards.end(), space.result.begin(), space.result.end());
  Trace::Folded folded;
  const Trace apart(folded);
  const Tensor counts = prim::cast(all_hold(guards, space.extents), DType::F32);
  const Tensor most =
      reduce_to(Aggregate::Max, reduce_to(Aggregate::Sum, counts, collapsed(space.extents, space.rank)), {});
  float terms = 0;
  GraphBuilder::read(most, std::as_writable_bytes(std::span(&terms, 1)));
  return terms > 1;
}

/// `operands` have the types in which the body is computed, and the result has `dtype`.
Value lower_in(const Space& space, const BoundContraction& contraction, const std::vector<Value>& operands,
               DType dtype) {
  const Body body = contraction.body;
  Aggregate aggregate = contraction.aggregate;
  if (aggregate == Aggregate::Assign) {
    if (space.reduces() && reaches_an_element_twice(space)) {
      throw UsageError("this assigns several values to one element of '{}'. To combine them, use one of + * > and <",
                       contraction.target);
    }
    aggregate = Aggregate::Max;  // Of one value, which keeps its sign if it is zero.
  }
  const bool is_plain = body == Body::Single && space.constraints.empty();
  const bool sums = aggregate == Aggregate::Sum || (!space.reduces() && (is_plain || dtype != DType::Bool));
  if (sums && (body == Body::Single || body == Body::Product)) return sum_in(space, contraction.domain, operands);
  Value box = is_plain && operands[0].tape == nullptr
                  ? Value{contract(space, aggregate, operands)}
                  : aggregate_terms(space, aggregate, cast(terms_of(space, body, operands), dtype));
  if (aggregate != Aggregate::Sum && !bounds_of(space).empty()) {
    box = only_where(is_reached(space), reshape(box, space.result_extents()));
  }
  return write_value(box, space);
}

}  // namespace

Value lower(const BoundContraction& contraction) {
  const auto& [target, aggregate, body, domain, given, otherwise] = contraction;
  const bool compares = body == Body::Equality || body == Body::Condition;
  const std::span compared = std::span(given).first(compares ? 2 : 0);
  DType dtype = common_type(std::span(given).subspan(compared.size()));
  if (aggregate == Aggregate::Sum || aggregate == Aggregate::Product || body == Body::Product || body == Body::Sum) {
    dtype = as_number(dtype);
  }
  if (otherwise) dtype = common_type(std::array<Operand, 2>{Value{ops::zeros(dtype, {})}, *otherwise});

  std::vector<Value> operands;
  for (const Operand& operand : given) {
    operands.push_back(
        value_of(operand, arithmetic_type(operands.size() < compared.size() ? common_type(compared) : dtype)));
  }
  const Shape shape = shape_of(domain.result);
  const std::optional<Space> space = space_of(domain);
  const Value unreached = otherwise ? expand(value_of(*otherwise, dtype), shape) : Value{};
  if (!space) return otherwise ? unreached : Value{ops::zeros(dtype, shape)};
  const Value result = cast(lower_in(*space, contraction, operands, arithmetic_type(dtype)), dtype);
  return otherwise ? where(write_value({is_reached(*space)}, *space).tensor, result, unreached) : result;
}

}  // namespace tenun::tile
