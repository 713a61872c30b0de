#include "schedule/cpu/zero_skipping.h"

#include <algorithm>

#include "graph/size.h"

namespace tenun::cpu {

using kernel::Value;

constexpr int64_t kWordBits = 64;

ZeroSkipping::ZeroSkipping(kernel::Builder& builder, int lanes, int64_t tiles, int64_t depth, int64_t granule)
    : builder_(builder),
      lanes_(lanes),
      word_steps_(std::min<int64_t>(kWordBits, round_up(depth, lanes))),
      words_(ceil_div(depth, word_steps_)),
      has_whole_words_(granule % word_steps_ == 0),
      masks_(builder.add_array({kernel::Space::Shared, DType::I64, tiles * words_})) {}

void ZeroSkipping::each_word(Value tile, Value steps, const std::function<void(Value, Value)>& body) {
  const Value size = builder_.index(word_steps_);
  builder_.loop(builder_.raw(Op::Div, steps + builder_.index(word_steps_ - 1), size),
                [&](Value word) { body(tile * builder_.index(words_) + word, word * size); });
}

void ZeroSkipping::find_steps(Value tile, int array, std::span<const Value> starts, Value steps) {
  each_word(tile, steps, [&](Value place, Value first) {
    Value bits = builder_.index(0);
    for (int bit = 0; bit < word_steps_; bit += lanes_) {
      const Value step = first + builder_.index(bit);
      Value exists;
      if (!has_whole_words_)
        exists = builder_.lane_numbers({DType::I32, lanes_}) < builder_.cast(steps - step, DType::I32);
      Value is_needed;
      for (const Value start : starts) {
        const Value row = builder_.load(array, start + step, lanes_, exists);
        const Value is_nonzero = unequal(row, literal(row, 0));
        is_needed = is_needed ? is_needed | is_nonzero : is_nonzero;
      }
      bits = bits | (builder_.lane_bits(is_needed) << bit);
    }
    builder_.store(masks_, place, bits);
  });
}

void ZeroSkipping::begin_panel() { is_panel_finite_ = builder_.variable(builder_.constant({DType::Bool, 0})); }

void ZeroSkipping::each_step(Value tile, Value steps, const std::function<void(Value)>& body) {
  each_word(tile, steps, [&](Value place, Value first) {
    const Value count = builder_.compute(Op::Min, {steps - first, builder_.index(word_steps_)});
    const Value all = ~builder_.raw(Op::Shl, builder_.index(-2), count - builder_.index(1));
    const Value taken = builder_.select(builder_.read(is_panel_finite_), builder_.load(masks_, place, 1), all);
    builder_.each_set_bit(taken, [&](Value bit) { body(first + bit); });
  });
}

void ZeroSkipping::end_tile(std::span<const Value> sums) {
  builder_.when(~builder_.read(is_panel_finite_), [&] {
    Value total = builder_.read(sums[0]);
    for (const Value sum : sums.subspan(1)) total = total + builder_.read(sum);
    const Value zero = literal(total, 0);
    const Value not_finite = builder_.lane_bits(unequal(total * zero, zero));
    builder_.write(is_panel_finite_, equal(not_finite, builder_.index(0)));
  });
}

}  // namespace tenun::cpu
