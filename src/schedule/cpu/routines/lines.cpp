#include "schedule/cpu/routines/lines.h"

#include <bit>

#include "graph/shape.h"

namespace tenun::cpu {
namespace {

using kernel::Value;

/// No multiple of four chunks, so that one chunk of all lines does not fall into a few of the cache's sets.
int64_t stride_of(const Lines::Form& form) {
  const int64_t chunks = ceil_div(form.most_length, form.width);
  return (chunks % 4 == 0 ? chunks + 1 : chunks) * form.width;
}

/// Zipping the first half of the vectors with the second, once for each bit of their number, transposes them.
std::vector<Value> transposed(std::vector<Value> vectors) {
  const int count = static_cast<int>(vectors.size());
  for (int done = 1; done < count; done *= 2) {
    std::vector<Value> zipped;
    for (int place = 0; place < count; ++place) {
      std::vector<int> picks(count);
      for (int lane = 0; lane < count; ++lane) picks[lane] = place % 2 * (count / 2) + lane / 2 + lane % 2 * count;
      zipped.push_back(vectors[0].builder->shuffle(vectors[place / 2], vectors[place / 2 + count / 2], picks));
    }
    vectors = std::move(zipped);
  }
  return vectors;
}

}  // namespace

void each_of(Range range, const std::function<void(Value)>& body) {
  range.from.builder->loop(range.to - range.from, [&](Value step) { body(range.from + step); });
}

Value next(Value index) { return index + literal(index, 1); }

Lines::Lines(kernel::Builder& builder, const Form& form, Value count, Value length)
    : builder_(builder),
      form_(form),
      count_(count),
      length_(length),
      stride_(stride_of(form)),
      real_(builder.add_array({kernel::Space::Shared, form.dtype, form.most_lines * stride_ * form.members})),
      imaginary_(form.is_complex
                     ? builder.add_array({kernel::Space::Shared, form.dtype, form.most_lines * stride_ * form.members})
                     : -1) {}

Number Lines::zeros() const {
  const Value zero = builder_.constant({form_.dtype, 0}, lanes());
  return {zero, form_.is_complex ? zero : Value()};
}

void Lines::set(Value line, Value position, const Number& value) const {
  store(offset(line, position), value, form_.members);
}

Number Lines::of_member(Value line, Value position, Value member) const {
  return load(offset(line, position) + member, 1);
}

void Lines::set(Value line, const Chunk& chunk, const Number& value) const {
  store(offset(line, chunk.first), value, lanes());
}

void Lines::each_chunk(Range range, const std::function<void(const Chunk&)>& body) const {
  const int bits = std::countr_zero<unsigned>(form_.width);
  each_of({range.from >> bits, chunks_in(range.to)}, [&](Value number) {
    Chunk chunk{number << bits};
    if (form_.width > 1) {
      // An earlier position is a large unsigned distance, so one comparison tests both ends.
      const Value distance = positions({chunk.first - range.from}, DType::U32);
      chunk.mask = distance < builder_.cast(range.to - range.from, DType::U32);
    }
    body(chunk);
  });
}

Value Lines::positions(const Chunk& chunk, DType dtype) const {
  return builder_.cast(chunk.first, dtype) + builder_.lane_numbers({dtype, form_.width});
}

Value Lines::combine(Op op, Value chunk) const { return form_.width > 1 ? combine_lanes(op, chunk) : chunk; }

Number Lines::sum(const Number& chunk) const {
  return each_part(chunk, [&](Value part) { return combine(Op::Add, part); });
}

void Lines::subtract(Range lines, const Chunk& chunk, const std::vector<Multiple>& multiples) const {
  each_of(lines, [&](Value line) {
    const Number before = at(line, chunk);
    Number after = before;
    for (const Multiple& multiple : multiples) after = multiply_add(-multiple.chunk, multiple.factor(line), after);
    set(line, chunk, where(chunk.mask, after, before));
  });
}

Lines Lines::joined(int width) const {
  Lines line = *this;
  line.form_.width = width;
  std::swap(line.form_.most_lines, line.form_.most_length);
  std::swap(line.count_, line.length_);
  return line;
}

void Lines::transpose_squares() const {
  const Value width = builder_.index(form_.width);
  for (const int array : {real_, imaginary_}) {
    if (array < 0) continue;
    builder_.loop(chunks_in(count_), [&](Value down) {
      builder_.loop(chunks_in(length_), [&](Value across) {
        const auto place = [&](int line) {
          return offset(down * width, across * width) + builder_.index(line * stride_);
        };
        std::vector<Value> square(form_.width);
        for (int line = 0; line < form_.width; ++line) square[line] = builder_.load(array, place(line), form_.width);
        square = transposed(std::move(square));
        for (int line = 0; line < form_.width; ++line) builder_.store(array, place(line), square[line]);
      });
    });
  }
}

Value Lines::offset(Value line, Value position) const {
  return line * builder_.index(stride_ * form_.members) + position * builder_.index(form_.members);
}

Value Lines::chunks_in(Value length) const {
  return (length + builder_.index(form_.width - 1)) >> std::countr_zero<unsigned>(form_.width);
}

Number Lines::load(Value offset, int lanes) const {
  return {builder_.load(real_, offset, lanes), form_.is_complex ? builder_.load(imaginary_, offset, lanes) : Value()};
}

void Lines::store(Value offset, const Number& value, int lanes) const {
  builder_.store(real_, offset, builder_.splat(value.real, lanes));
  if (form_.is_complex) builder_.store(imaginary_, offset, builder_.splat(value.imaginary, lanes));
}

}  // namespace tenun::cpu
