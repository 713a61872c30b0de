#include "schedule/cpu/zero_skipping.h"

#include <algorithm>

#include "graph/size.h"
#include "schedule/cost/cost_model.h"

namespace tenun::cpu {

using kernel::Value;

constexpr int64_t kWordBits = 64;

ZeroSkipping::ZeroSkipping(kernel::Builder& builder, int lanes, int64_t rows, int64_t depth, int64_t granule)
    : builder_(builder),
      lanes_(lanes),
      rows_(round_up(rows, lanes)),
      word_steps_(std::min<int64_t>(kWordBits, round_up(depth, lanes))),
      has_whole_words_(granule % word_steps_ == 0),
      masks_(builder.add_array({kernel::Space::Shared, DType::I64, rows_ * ceil_div(depth, word_steps_)})) {}

void ZeroSkipping::each_word(Value row, Value steps, const std::function<void(const Word&)>& body) {
  const Value size = builder_.index(word_steps_);
  builder_.loop(builder_.raw(Op::Div, steps + builder_.index(word_steps_ - 1), size), [&](Value number) {
    const Value first = number * size;
    body({number * builder_.index(rows_) + row, first,
          has_whole_words_ ? size : builder_.compute(Op::Min, {steps - first, size})});
  });
}

void ZeroSkipping::find_in_row(Value row, int array, Value start, Value steps) {
  each_word(row, steps, [&](const Word& word) {
    Value bits = builder_.index(0);
    for (int bit = 0; bit < word_steps_; bit += lanes_) {
      Value exists;
      if (!has_whole_words_) {
        exists =
            builder_.lane_numbers({DType::I32, lanes_}) < builder_.cast(word.steps - builder_.index(bit), DType::I32);
      }
      const Value factors = builder_.load(array, start + word.first_step + builder_.index(bit), lanes_, exists);
      bits = bits | (builder_.lane_bits(unequal(factors, literal(factors, 0))) << bit);
    }
    builder_.store(masks_, word.place, bits);
  });
}

void ZeroSkipping::find_across_rows(Value first_row, int array, Value start, int64_t stride, Value steps) {
  each_word(first_row, steps, [&](const Word& word) {
    const Value bits = builder_.variable(builder_.constant({DType::I64, 0}, lanes_));
    builder_.loop(word.steps, [&](Value step) {
      const Value factors = builder_.load(array, start + (word.first_step + step) * builder_.index(stride), lanes_);
      const Value before = builder_.read(bits);
      const Value bit = builder_.raw(Op::Shl, builder_.index(1), step);
      builder_.write(bits, builder_.select(unequal(factors, literal(factors, 0)), before | bit, before));
    });
    builder_.store(masks_, word.place, builder_.read(bits));
  });
}

void ZeroSkipping::begin_panel() { is_panel_finite_ = builder_.variable(builder_.constant({DType::Bool, 0})); }

void ZeroSkipping::each_step(Value first_row, int64_t rows, Value steps, const std::function<void(Value)>& body) {
  each_word(first_row, steps, [&](const Word& word) {
    Value needed = builder_.load(masks_, word.place, 1);
    for (int64_t row = 1; row < rows; ++row)
      needed = needed | builder_.load(masks_, word.place + builder_.index(row), 1);
    const Value all = ~builder_.raw(Op::Shl, builder_.index(-2), word.steps - builder_.index(1));
    const Value taken = builder_.select(builder_.read(is_panel_finite_), needed, all);
    builder_.each_set_bit(taken, [&](Value bit) { body(word.first_step + bit); });
  });
}

Value ZeroSkipping::needs_single_rows(Value first_row, Value rows, Value steps) {
  const Value alone = builder_.variable(builder_.index(0));
  const Value together = builder_.variable(builder_.index(0));
  each_word(first_row, steps, [&](const Word& word) {
    const Value any = builder_.variable(builder_.index(0));
    builder_.loop(rows, [&](Value row) {
      const Value needed = builder_.load(masks_, word.place + row, 1);
      builder_.write(alone, builder_.read(alone) + builder_.count_ones(needed));
      builder_.write(any, builder_.read(any) | needed);
    });
    builder_.write(together, builder_.read(together) + rows * builder_.count_ones(builder_.read(any)));
  });
  const auto percent = static_cast<int64_t>(100 * CostModel(builder_.target()).core.single_row_slowdown);
  const Value is_faster =
      builder_.read(alone) * builder_.index(percent) < builder_.read(together) * builder_.index(100);
  return is_faster | ~builder_.read(is_panel_finite_);
}

void ZeroSkipping::check_panel(std::span<const Value> sums) {
  builder_.when(~builder_.read(is_panel_finite_), [&] {
    Value total = builder_.read(sums[0]);
    for (const Value sum : sums.subspan(1)) total = total + builder_.read(sum);
    const Value zero = literal(total, 0);
    const Value not_finite = builder_.lane_bits(unequal(total * zero, zero));
    builder_.write(is_panel_finite_, equal(not_finite, builder_.index(0)));
  });
}

}  // namespace tenun::cpu
