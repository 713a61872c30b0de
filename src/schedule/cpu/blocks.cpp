#include "schedule/cpu/blocks.h"

#include <algorithm>

#include "schedule/cost/cost_model.h"

namespace tenun::cpu {

using kernel::Value;

BlockWriter::BlockWriter(LoopWriter& writer, DType dtype, DType factors)
    : writer_(writer),
      builder_(writer.builder()),
      dtype_(dtype),
      lanes_(builder_.target().lanes(dtype)),
      multiplies_pairs_(builder_.target().matmul_instruction(factors, factors, dtype) == bfloat16_dot(lanes_)) {}

Value BlockWriter::evaluate(TermId term, Site& site) {
  return builder_.splat(builder_.cast(writer_.evaluate(term, site), dtype_), lanes_);
}

Block BlockWriter::allocate(int64_t rows, int64_t columns) {
  // With an odd number of cache lines in a row, a column spreads over all of the cache's sets.
  const int64_t line = CostModel(builder_.target()).caches.line_bytes / size_of(dtype_);
  const int64_t stride = (ceil_div(columns, line) | 1) * line;
  return {builder_.add_array({kernel::Space::Shared, dtype_, rows * stride}), stride};
}

Value BlockWriter::load(const Block& block, const Index& row, const Index& column) {
  return builder_.load(block.array, writer_.value_of(block.place(row, column)), lanes_);
}

Value BlockWriter::load_scalar(const Block& block, const Index& row, const Index& column) {
  return builder_.load(block.array, writer_.value_of(block.place(row, column)), 1);
}

void BlockWriter::store(const Block& block, const Index& row, const Index& column, Value value) {
  builder_.store(block.array, writer_.value_of(block.place(row, column)), builder_.splat(value, lanes_));
}

void BlockWriter::fill(const Block& block, int64_t rows, int64_t columns, Value value) {
  each(rows, 1, [&](const Index& row) {
    each(columns, lanes_, [&](const Index& column) { store(block, row, column, value); });
  });
}

void BlockWriter::each(Value count, int64_t most, int64_t step, const std::function<void(const Index&)>& body) {
  if (most <= step) return body(0);
  const Value turns = builder_.raw(Op::Div, count + builder_.index(step - 1), builder_.index(step));
  builder_.loop(turns, [&](Value turn) { body(writer_.bind(turn, ceil_div(most, step)) * step); });
}

Site BlockWriter::at_row(Site site, const Span& span, const Index& row) {
  const Value length = writer_.length(span);
  const auto known = builder_.as_constant(length);
  const bool exists = known && row.range().second < known->to_integer();
  const Value last = length - builder_.index(1);
  const Index within = exists ? row : writer_.bind(builder_.compute(Op::Min, {writer_.value_of(row), last}), span.size);
  site.position[span.axis] = span.origin + within;
  return site;
}

Site BlockWriter::at_vector(Site site, const Span& span, const Index& first) {
  site.position[span.axis] = span.origin + first + writer_.use_lanes(lanes_);
  site.lanes = lanes_;
  const Value length = writer_.length(span);
  const auto known = builder_.as_constant(length);
  if (known && first.range().second + lanes_ <= known->to_integer()) return site;
  site.mask = builder_.lane_numbers({DType::I32, lanes_}) < builder_.cast(length - writer_.value_of(first), DType::I32);
  return site;
}

void BlockWriter::copy(TermId term, const Site& base, const Span& rows, const Span& columns, const Block& to,
                       int64_t spare_rows) {
  constexpr int64_t kMostUnrolled = 8;
  const Value count =
      builder_.compute(Op::Min, {writer_.length(rows) + builder_.index(spare_rows), builder_.index(rows.size)});
  each(count, rows.size, 1, [&](const Index& row) {
    const auto copy_vector = [&](const Index& column) {
      Site site = at_vector(at_row(base, rows, row), columns, column);
      store(to, row, column, evaluate(term, site));
    };
    if (columns.size > kMostUnrolled * lanes_) return each(columns.size, lanes_, copy_vector);
    for (int64_t column = 0; column < columns.size; column += lanes_) copy_vector(column);
  });
}

void BlockWriter::copy_transposed(TermId term, const Site& base, const Span& rows, const Span& columns,
                                  const Block& to) {
  each(rows.size, lanes_, [&](const Index& row) {
    each(writer_.length(columns), columns.size, lanes_, [&](const Index& column) {
      std::vector<Value> square;
      for (int lane = 0; lane < lanes_; ++lane) {
        Site site = at_vector(at_row(base, rows, row + lane), columns, column);
        square.push_back(evaluate(term, site));
      }
      square = transposed(std::move(square));
      for (int lane = 0; lane < lanes_; ++lane) store(to, column + lane, row, square[lane]);
    });
  });
}

/// Each round interleaves the first half of the vectors with the second, which rotates the bits of an element's number
/// by one.
std::vector<Value> BlockWriter::transposed(std::vector<Value> vectors) {
  const int half = lanes_ / 2;
  std::vector<int> lower;
  std::vector<int> upper;
  for (int lane = 0; lane < half; ++lane) {
    lower.insert(lower.end(), {lane, lanes_ + lane});
    upper.insert(upper.end(), {half + lane, lanes_ + half + lane});
  }
  for (int round = 1; round < lanes_; round *= 2) {
    std::vector<Value> next;
    for (int row = 0; row < half; ++row) {
      next.push_back(builder_.shuffle(vectors[row], vectors[half + row], lower));
      next.push_back(builder_.shuffle(vectors[row], vectors[half + row], upper));
    }
    vectors = std::move(next);
  }
  return vectors;
}

Value BlockWriter::narrowed(Value exact) {
  return builder_.bitcast(builder_.cast(builder_.bitcast(exact, DType::U32) >> 16, DType::U16), DType::BF16);
}

Block BlockWriter::pair_rows(const Block& from, const Product& product, int64_t columns) {
  const int64_t stride = 2 * round_up(columns, lanes_);
  const Block to{builder_.add_array({kernel::Space::Shared, DType::BF16, ceil_div(product.most_steps, 2) * stride}),
                 stride};
  each(product.steps, product.most_steps, 2, [&](const Index& step) {
    const Value has_second = writer_.value_of(step + 1) < product.steps;
    for (int64_t column = 0; column < columns; column += lanes_) {
      const Value first = load(from, step, column);
      const Value second =
          builder_.load(from.array, writer_.value_of(from.place(step + 1, column)), lanes_, has_second);
      builder_.store(to.array, writer_.value_of(to.place(step / 2, 2 * column)),
                     builder_.interleave({narrowed(first), narrowed(second)}));
    }
  });
  return to;
}

Block BlockWriter::pair_columns(const Block& from, const Product& product) {
  const int64_t stride = round_up(product.most_steps, lanes_);
  const Block to{builder_.add_array({kernel::Space::Shared, DType::BF16, product.most_rows * stride}), stride};
  const Value lanes = builder_.lane_numbers({DType::I32, lanes_});
  each(product.most_rows, 1, [&](const Index& row) {
    for (int64_t step = 0; step < product.most_steps; step += lanes_) {
      const Value exists = lanes < builder_.cast(product.steps - builder_.index(step), DType::I32);
      const Value steps = builder_.select(exists, load(from, row, step), zeros());
      builder_.store(to.array, writer_.value_of(to.place(row, step)), narrowed(steps));
    }
  });
  return to;
}

void BlockWriter::multiply(const Product& product, const std::function<void(const Index&, int64_t, Value)>& finish) {
  const int64_t vectors = product.vectors;
  const int group = multiplies_pairs_ ? 2 : 1;
  Block left = product.left;
  Block right = product.right;
  if (multiplies_pairs_) {
    left = product.is_left_transposed ? pair_rows(left, product, product.most_rows) : pair_columns(left, product);
    right = pair_rows(right, product, vectors * lanes_);
  }
  const auto multiply_tile = [&](const Index& first, int64_t rows) {
    std::vector<Value> sums;
    std::generate_n(std::back_inserter(sums), rows * vectors, [&] { return builder_.variable(zeros()); });
    each(product.steps, product.most_steps, group, [&](const Index& step) {
      std::vector<Value> columns;
      for (int64_t vector = 0; vector < vectors; ++vector) {
        const Index place = right.place(step / group, vector * lanes_ * group);
        columns.push_back(builder_.load(right.array, writer_.value_of(place), lanes_ * group));
      }
      for (int64_t row = 0; row < rows; ++row) {
        const Index place = product.is_left_transposed ? left.place(step / group, (first + row) * group)
                                                       : left.place(first + row, step);
        const Value factor = builder_.load(left.array, writer_.value_of(place), group);
        for (int64_t vector = 0; vector < vectors; ++vector) {
          const Value sum = sums[row * vectors + vector];
          const Value before = builder_.read(sum);
          builder_.write(sum, multiplies_pairs_ ? builder_.dot(factor, columns[vector], before)
                                                : builder_.fma(factor, columns[vector], before));
        }
      }
    });
    for (int64_t each = 0; each < rows * vectors; ++each)
      finish(first + each / vectors, each % vectors, builder_.read(sums[each]));
  };
  const int64_t left_over = product.most_rows % product.tile_rows;
  const int64_t in_whole_tiles = product.most_rows - left_over;
  if (in_whole_tiles > 0) {
    each(builder_.compute(Op::Min, {product.rows, builder_.index(in_whole_tiles)}), in_whole_tiles, product.tile_rows,
         [&](const Index& first) { multiply_tile(first, product.tile_rows); });
  }
  if (left_over > 0)
    builder_.when(builder_.index(in_whole_tiles) < product.rows, [&] { multiply_tile(in_whole_tiles, left_over); });
}

}  // namespace tenun::cpu
