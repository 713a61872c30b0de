#include "kernel/math/trigonometric.h"

#include <array>
#include <cmath>
#include <numbers>
#include <vector>

#include "kernel/math/floats.h"

namespace tenun::kernel::math {
namespace {

/// The binary expansion of 1 / (2 pi) in words of 32 bits, the first of which stands before the point.
constexpr std::array<uint32_t, 38> kTurnsPerRadian = {
    0x00000000, 0x28be60db, 0x9391054a, 0x7f09d5f4, 0x7d4d3770, 0x36d8a566, 0x4f10e410, 0x7f9458ea,
    0xf7aef158, 0x6dc91b8e, 0x909374b8, 0x01924bba, 0x82746487, 0x3f877ac7, 0x2c4a69cf, 0xba208d7d,
    0x4baed121, 0x3a671c09, 0xad17df90, 0x4e64758e, 0x60d4ce7d, 0x272117e2, 0xef7e4a0e, 0xc7fe25ff,
    0xf7816603, 0xfbcbc462, 0xd6829b47, 0xdb4d9fb3, 0xc9f2c26d, 0xd3d18fd9, 0xa797fa8b, 0x5d49eeb1,
    0xfaf97c5e, 0xcf41ce7d, 0xe294a4ba, 0x9afed7ec, 0x47e35742, 0x1580cc11};

/// 192 bits cover an F64's 53, the 62 that can cancel near a multiple of pi / 2, and 53 for the result.
constexpr int kWindowWords = 6;
constexpr double kMinLargeAngle = 0x1p20;

/// An angle as `quadrant * pi / 2 + rest`. The quadrant is an integer, of which the low two bits count.
struct Angle {
  Value quadrant;
  Value rest;
};

/// Cody and Waite's reduction. All parts of pi / 2 but the last have 33 bits, so that their multiples are exact.
Angle reduce_small(Value x) {
  const Whole n = round_product(x, 2 * std::numbers::inv_pi);
  Value rest = x;
  for (const double part : {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104}) {
    rest = fma(n.number, literal(x, -part), rest);
  }
  return {n.integer, rest};
}

/// The words of kTurnsPerRadian from bit `start` on, a U64 of `start_bits` bits. A kernel has no tables, so each of
/// those bits selects between two shifts of the expansion.
std::vector<Value> window(Value start, int start_bits) {
  std::vector<Value> words;
  for (size_t word = 0; word + 1 < kTurnsPerRadian.size(); ++word) {
    words.push_back(
        start.builder->constant({DType::U64, uint64_t{kTurnsPerRadian[word]} << 32 | kTurnsPerRadian[word + 1]}));
  }
  for (int step = 1 << (start_bits - 6); step > 0; step /= 2) {
    const Value skips = unequal(start & literal(start, 32 * step), literal(start, 0));
    for (int word = 0; word < kWindowWords + step - 1; ++word)
      words[word] = select(skips, words[word + step], words[word]);
  }
  words.resize(kWindowWords);
  for (Value& word : words) word = start.builder->raw(Op::Shl, word, start & literal(start, 31)) >> 32;
  return words;
}

/// Payne and Hanek's reduction: the significand times the only bits of 1 / (2 pi) that bear on the fraction of a turn.
Angle reduce_large(Value x, bool was_single) {
  Builder& b = *x.builder;
  const Value bits = b.bitcast(x, DType::U64);
  const Value low_word = literal(bits, 0xffffffff);
  const Value lower = bits & low_word;
  const Value upper = ((bits >> 32) & literal(bits, 0xfffff)) | literal(bits, 0x100000);
  const std::vector<Value> words = window((bits >> 52) - literal(bits, 1023 + 20), was_single ? 7 : 10);

  std::array<Value, kWindowWords> turns;
  turns.fill(literal(bits, 0));
  for (const int row : {0, 1}) {
    Value sum = literal(bits, 0);
    for (int word = kWindowWords - 1 - row; word >= 0; --word) {
      sum = (row == 0 ? lower : upper) * words[word + row] + turns[word] + (sum >> 32);
      turns[word] = sum & low_word;
    }
  }
  // Both halves are taken as signed, so that a small negative rest does not cancel.
  const Value tail = b.bitcast((turns[2] << 32) | turns[3], DType::I64);
  const Value head = b.bitcast((turns[0] << 32) | turns[1], DType::I64) - (tail >> 63);
  const Value quadrant = (head + literal(head, 0x1p61)) >> 62;
  const Value unit = literal(x, 2 * std::numbers::pi * 0x1p-64);
  const Value fine = b.cast(tail, DType::F64) * (unit * literal(x, 0x1p-64));
  return {quadrant, fma(b.cast(head - (quadrant << 62), DType::F64), unit, fine)};
}

/// Payne and Hanek's reduction of an F32 in 32-bit arithmetic alone, which is all that some GPUs do, or do fast.
Angle reduce_single(Value x) {
  Builder& b = *x.builder;
  const Value bits = b.bitcast(x, DType::U32);
  const auto word = [&](uint32_t number) { return pattern(bits, number); };
  const Value significand = (bits & word(0x7fffff)) | word(0x800000);
  const Value start = b.compute(Op::Max, {bits >> 23, word(126)}) - word(118);
  const auto table = [&](size_t place) {
    Value found = word(kTurnsPerRadian[place]);
    for (uint32_t skip = 1; skip <= 4; ++skip)
      found = select(start >= word(32 * skip), word(kTurnsPerRadian[place + skip]), found);
    return found;
  };
  // A byte times the significand, with the carry, just fits a word.
  std::array<Value, 3> turns;
  Value carry = word(0);
  const Value shift = start & word(31);
  for (size_t place = turns.size(); place-- > 0;) {
    const Value factor = b.raw(Op::Shl, table(place), shift) | b.raw(Op::Shr, table(place + 1) >> 1, word(31) - shift);
    turns[place] = word(0);
    for (int bit = 0; bit < 32; bit += 8) {
      const Value sum = ((factor >> bit) & word(0xff)) * significand + carry;
      turns[place] = turns[place] | ((sum & word(0xff)) << bit);
      carry = sum >> 8;
    }
  }
  const Value tail = b.bitcast(turns[1], DType::I32);
  const Value head = b.bitcast(turns[0], DType::I32) - (tail >> 31);
  const Value quadrant = (head + literal(head, 0x1p29)) >> 30;
  const Value within = head - (quadrant << 30);
  // The coarse part and the unit's head have 12 bits each, so that their product is exact.
  const Value coarse = ((within + literal(head, 0x1p17)) >> 18) << 18;
  const Value fine = fma(b.cast(tail, DType::F32), literal(x, 0x1p-32), b.cast(within - coarse, DType::F32));
  constexpr double kUnit = 2 * std::numbers::pi * 0x1p-32;
  constexpr double kUnitHead = 0x1.922p-30;
  const Value large = b.cast(coarse, DType::F32);
  const Value small = fma(fine, literal(x, kUnitHead), (large + fine) * literal(x, kUnit - kUnitHead));
  const Value rest = fma(large, literal(x, kUnitHead), small) + (x - x);
  const Value is_reduced = x < literal(x, 0.75);
  return {select(is_reduced, literal(quadrant, 0), quadrant), select(is_reduced, x, rest)};
}

Value any_lane(Value mask) {
  Builder& b = *mask.builder;
  const int lanes = mask.type.lanes;
  Value flags = b.cast(mask, DType::I32);
  for (int distance = 1; distance < lanes; distance *= 2) {
    std::vector<int> rotated(lanes);
    for (int lane = 0; lane < lanes; ++lane) rotated[lane] = (lane + distance) % lanes;
    flags = flags | b.shuffle(flags, flags, rotated);
  }
  return b.cast(b.extract(flags, 0), DType::Bool);
}

Angle reduce(Value size) {
  Builder& b = *size.builder;
  if (is_single(size) && b.target().is_gpu()) return reduce_single(size);
  const Value x = b.cast(size, DType::F64);
  const Value large = (size >= literal(size, kMinLargeAngle)) & (size < literal(size, HUGE_VAL));
  const Angle small = reduce_small(x);
  const Angle result{b.variable(small.quadrant), b.variable(small.rest)};
  const Value argument = b.variable(x);
  b.when(any_lane(large), [&] {
    // Reading a variable keeps the builder from hoisting this work out of the block.
    const Angle exact = reduce_large(b.read(argument), is_single(size));
    b.write(result.quadrant, select(large, exact.quadrant, small.quadrant));
    b.write(result.rest, select(large, exact.rest, small.rest));
  });
  return {b.read(result.quadrant), b.read(result.rest)};
}

/// The sine of `size + quarters * pi / 2`, for a size that is not negative.
Value shifted_sine(Value size, int quarters) {
  Builder& b = *size.builder;
  const Angle angle = reduce(size);
  const Value r = b.cast(angle.rest, size.dtype());
  const Value z = r * r;
  // (sin r / r - 1) / z and (cos r - 1) / z, fitted for z on [0, 0.617].
  const Value odd = polynomial(z, {-0.166666552, 0.00833218917, -0.000195182845},
                               {-0.1666666666666663, 0.008333333333321842, -0.00019841269829361228,
                                2.7557313539917365e-06, -2.505073468811685e-08, 1.5895455729603498e-10});
  const Value even = polynomial(z, {-0.5, 0.0416666456, -0.00138873095, 2.44323273e-05},
                                {-0.5, 0.041666666666666595, -0.0013888888888873338, 2.4801587288997468e-05,
                                 -2.755731421529454e-07, 2.087570511471893e-09, -1.1358732794720414e-11});
  const Value quadrant = b.cast(angle.quadrant + literal(angle.quadrant, quarters), to_bits(r).dtype());
  const auto has_bit = [&](int bit) { return unequal(quadrant & literal(quadrant, bit), literal(quadrant, 0)); };
  const Value magnitude = select(has_bit(1), fma(z, even, literal(r, 1)), fma(r, z * odd, r));
  return select(has_bit(2), -magnitude, magnitude);
}

}  // namespace

Value sin(Value x) { return from_bits(to_bits(shifted_sine(abs(x), 0)) ^ sign_bit(x)); }
Value cos(Value x) { return shifted_sine(abs(x), 1); }

}  // namespace tenun::kernel::math
