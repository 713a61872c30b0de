// Householder's reflections, with the signs of ops/qr.cpp. All lines are columns.

#include "schedule/cpu/routines/algorithms.h"

namespace tenun::cpu {
namespace {

using kernel::Builder;
using kernel::Value;
using Chunk = Lines::Chunk;
using namespace routine;

constexpr RoutineWriter::Axes kColumns{.across = kColumnAxis, .along = kRowAxis};

/// `1 - scale v v*`, where v has a 1 on the diagonal of a column of the factors, and that column's elements below it.
struct Reflection {
  const Lines& factors;
  Value column;
  Number scale;

  Range rows() const { return {column, factors.length()}; }

  Number v(const Chunk& chunk) const {
    const Number stored = factors.at(column, chunk);
    const Value is_diagonal = equal(factors.positions(chunk, DType::I32), column.builder->cast(column, DType::I32));
    return where(is_diagonal, number_like(stored, literal(stored.real, 1)), stored);
  }
};

/// Reflects some columns of `c`. The list `shares` is scratch memory, with an element for each column.
void reflect(Builder& builder, const Reflection& reflection, const Lines& c, Range columns, const Lines& shares) {
  // So many sums at once hide the latency of an addition. Past the end, the last column is summed again.
  constexpr int kSums = 4;
  const Value zero = builder.index(0);
  const Value batches =
      builder.raw(Op::Div, columns.to - columns.from + builder.index(kSums - 1), builder.index(kSums));
  builder.loop(batches, [&](Value batch) {
    std::vector<std::pair<Value, Number>> sums;
    for (int place = 0; place < kSums; ++place) {
      const Value column = columns.from + batch * builder.index(kSums) + builder.index(place);
      sums.emplace_back(builder.compute(Op::Min, {column, columns.to - builder.index(1)}), make_variable(c.zeros()));
    }
    c.each_chunk(reflection.rows(), [&](const Chunk& chunk) {
      const Number weight = conjugate(reflection.v(chunk));
      for (const auto& [column, sum] : sums) {
        const Number before = read(sum);
        write(sum, where(chunk.mask, multiply_add(weight, c.at(column, chunk), before), before));
      }
    });
    for (const auto& [column, sum] : sums) shares.set(zero, column, reflection.scale * c.sum(read(sum)));
  });
  c.each_chunk(reflection.rows(), [&](const Chunk& chunk) {
    const Chunk changed{chunk.first, both(chunk.mask, is_nonzero(reflection.scale))};
    c.subtract(columns, changed, {{reflection.v(chunk), [&](Value column) { return shares.at(zero, column); }}});
  });
}

/// Combines a number that is not negative for each element in a part of a column.
Value aggregate(Builder& builder, const Lines& a, Value column, Range rows, Op op,
                const std::function<Value(const Number&)>& term) {
  const Value total = builder.variable(a.zeros().real);
  a.each_chunk(rows, [&](const Chunk& chunk) {
    const Value own = where(chunk.mask, term(a.at(column, chunk)), a.zeros().real);
    builder.write(total, builder.compute(op, {builder.read(total), own}));
  });
  return a.combine(op, builder.read(total));
}

/// Turns a column into the reflection that clears it below the diagonal, and gives that reflection's scale.
Number make_reflection(Builder& builder, const Lines& a, Value column) {
  const Range tail{next(column), a.length()};
  const Number head = a.at(column, column);
  const auto larger_part = [&](const Number& z) {
    const Number sizes = each_part(z, [&](Value part) { return builder.compute(Op::Abs, {part}); });
    return z.imaginary ? builder.compute(Op::Max, {sizes.real, sizes.imaginary}) : sizes.real;
  };
  const Value largest_below = aggregate(builder, a, column, tail, Op::Max, larger_part);
  const Value zero = literal(head.real, 0);
  const Value is_done = both(equal(largest_below, zero), head.imaginary ? equal(head.imaginary, zero) : Value());

  // In this unit, squares stay in range.
  const Value unit = builder.compute(Op::Max, {largest_below, larger_part(head)});
  const auto square = [&](const Number& z) {
    const Number scaled = z / Number{unit};
    return (scaled * conjugate(scaled)).real;
  };
  const Value length =
      builder.compute(Op::Sqrt, {aggregate(builder, a, column, tail, Op::Add, square) + square(head)}) * unit;
  const Value sign = builder.bitcast(head.real, head.real.dtype() == DType::F64 ? DType::I64 : DType::I32);
  const Value diagonal = where(sign < literal(sign, 0), length, -length);
  const Number change = head - number_like(head, diagonal);

  a.each_chunk(tail, [&](const Chunk& chunk) {
    const Number before = a.at(column, chunk);
    a.set(column, chunk, where(both(chunk.mask, ~is_done), before / change, before));
  });
  a.set(column, column, where(is_done, head, number_like(head, diagonal)));
  return where(is_done, number_like(head, zero), -change / Number{diagonal});
}

}  // namespace

void factor_qr(RoutineWriter& writer) {
  Builder& builder = writer.builder();
  const Lines a = writer.load(kMatrix, kColumns);
  const Lines scales = writer.make_list(kStepAxis, a.form().dtype, a.form().is_complex);
  const Lines shares = writer.make_list(kColumnAxis, a.form().dtype, a.form().is_complex);
  builder.loop(scales.length(), [&](Value step) {
    const Number scale = make_reflection(builder, a, step);
    scales.set(builder.index(0), step, scale);
    reflect(builder, {a, step, conjugate(scale)}, a, {next(step), a.count()}, shares);
  });
  writer.store(kMatrix, a, kColumns);
  writer.store(kVector, scales, {.along = kStepAxis});
}

void apply_reflections(RoutineWriter& writer) {
  constexpr RoutineWriter::Axes kColumnsOfSides{.across = kSideAxis, .along = kRowAxis};
  Builder& builder = writer.builder();
  const Value zero = builder.index(0);
  const int64_t product = writer.routine().options.at(0);
  const Lines factors = writer.load(kMatrix, kColumns);
  const Lines scales = writer.load_list(kVector);
  const Lines c = writer.load(kSides, kColumnsOfSides);
  const Lines shares = writer.make_list(kSideAxis, c.form().dtype, c.form().is_complex);
  builder.loop(scales.length(), [&](Value step) {
    const Value column = product == kByAdjoint ? step : scales.length() - next(step);
    const Number scale = scales.at(zero, column);
    // The identity's earlier columns are still zero in the rows that this reflection mixes.
    const Value first = product == kIdentityByQ ? builder.compute(Op::Max, {column - writer.first_side(), zero}) : zero;
    builder.when(first < c.count(), [&] {
      reflect(builder, {factors, column, product == kByAdjoint ? conjugate(scale) : scale}, c, {first, c.count()},
              shares);
    });
  });
  writer.store(kSides, c, kColumnsOfSides);
}

}  // namespace tenun::cpu
