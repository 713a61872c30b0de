#include "passes/graph/sorts/digits.h"

#include "passes/graph/sorts/matrices.h"

namespace tenun::sorts {
namespace {

constexpr int kDigitBits = 4;
constexpr int64_t kDigits = 1 << kDigitBits;
/// A *set* of a block's keys is a U32 with a bit for each.
constexpr int64_t kBlock = 32;

Expr number(Expr like, uint64_t bits) { return constant(like, {dtype_of(like), bits}); }
Expr operator>>(Expr a, Expr bits) { return apply(Op::Shr, {a, cast(bits, dtype_of(a))}); }
Expr operator<<(Expr a, Expr bits) { return apply(Op::Shl, {a, cast(bits, dtype_of(a))}); }
Expr operator>>(Expr a, int bits) { return a >> literal(a, bits); }
Expr operator<<(Expr a, int bits) { return a << literal(a, bits); }

Expr set_size(Expr set) {
  const Expr pairs = set - ((set >> 1) & number(set, 0x55555555));
  const Expr nibbles = (pairs & number(set, 0x33333333)) + ((pairs >> 2) & number(set, 0x33333333));
  const Expr bytes = (nibbles + (nibbles >> 4)) & number(set, 0x0f0f0f0f);
  return cast((bytes * number(set, 0x01010101)) >> 24, DType::I32);
}

/// One pass of the sort. Four sets for each block say which of its keys have each bit of the digit. From those follow
/// the keys with any one digit, and so both the block's histogram and each key's rank within the block.
class Distribution {
 public:
  explicit Distribution(Expr digits) : digits_(digits), rows_(rows_of(digits)), blocks_(length_of(digits) / kBlock) {
    const Shape shape{rows_, blocks_, kDigitBits, kBlock};
    const Expr digit = view(digits, shape, {blocks_ * kBlock, kBlock, 0, 1}, row_major(4));
    const Expr bit = (digit >> positions(digits, DType::I32, shape, 2)) & number(digit, 1);
    planes_ = reduce(Aggregate::Sum, bit << positions(digits, DType::I32, shape, 3), {3});
  }

  /// A key goes before the end of its digit's share of its block, by as many keys as that share has from it on.
  Expr ranks() const {
    const Shape table{rows_, kDigits, blocks_};
    const Expr counts = set_size(keys_with(cast(positions(digits_, DType::I32, table, 1), DType::U32), 2));
    const Expr ends = running_sum(reshaped(counts, {rows_, kDigits * blocks_}));
    const Shape split{rows_, blocks_, kBlock};
    const Expr digit = reshaped(digits_, split);
    const Expr block = positions(digit, DType::I32, split, 1);
    const Expr entry = cast(digit, DType::I32) * size_value(block, blocks_) + block;
    const Expr from_here = set_size(keys_with(digit, 1) >> positions(digit, DType::I32, split, 2));
    const Shape whole{rows_, blocks_ * kBlock};
    return gather(ends, reshaped(entry, whole)) - reshaped(from_here, whole);
  }

 private:
  /// The set of a block's keys that have this digit. Rows run along the first dimension, and blocks along `block_dim`.
  Expr keys_with(Expr digit, int block_dim) const {
    Strides strides{blocks_ * kDigitBits, 0, 0};
    strides[block_dim] = kDigitBits;
    Expr set = number(digit, UINT32_MAX);
    for (int bit = 0; bit < kDigitBits; ++bit) {
      const Expr plane = digit.add({Op::View, digit.node().type, {planes_.id}, Placement{strides, bit}, row_major(3)});
      set = set & select(is_zero(digit & number(digit, 1 << bit)), ~plane, plane);
    }
    return set;
  }

  Expr digits_;
  Size rows_;
  Size blocks_;
  Expr planes_;
};

}  // namespace

int radix_passes(int bits) { return bits / kDigitBits; }

/// From the least significant digit on. A key and its position move together, as the halves of one number.
Expr order_by_digits(NaturalKeys natural) {
  constexpr int kHalf = 32;
  const Size length = length_of(natural.keys);
  const Expr keys = padded(natural.keys, 0, round_up(length, kBlock), Scalar::highest(DType::U32));
  const Expr origins = positions(keys, DType::I32, Shape(keys.node().shape()), 1);
  Expr items = (cast(keys, DType::U64) << kHalf) | cast(origins, DType::U64);
  for (int shift = 0; shift < natural.bits; shift += kDigitBits) {
    const Expr digits = cast(items >> (kHalf + shift), DType::U32) & number(keys, kDigits - 1);
    items = placed(items, Distribution(digits).ranks(), length_of(keys));
  }
  return cast(columns(items, 0, length), DType::I32);
}

/// From the most significant digit on. The wanted key is the greatest number below which lie at most `rank` keys.
Expr select_by_digits(NaturalKeys natural, Expr rank) {
  const Expr keys = natural.keys;
  const Size rows = rows_of(keys);
  const Expr each_key = reshaped(keys, {rows, 1, length_of(keys)});
  const Expr digits = cast(positions(keys, DType::I32, {rows, kDigits}, 1), dtype_of(keys));
  Expr wanted = constant(keys, {dtype_of(keys), 0}, {rows, 1});
  for (int shift = natural.bits - kDigitBits; shift >= 0; shift -= kDigitBits) {
    const Expr candidates = wanted | (digits << shift);
    const Expr is_below = each_key < reshaped(candidates, {rows, kDigits, 1});
    const Expr below = reshaped(reduce(Aggregate::Sum, cast(is_below, DType::I32), {2}), {rows, kDigits});
    wanted = reduce(Aggregate::Max, select(below <= rank, candidates, wanted), {1});
  }
  const Expr before = reduce(Aggregate::Sum, cast(keys < wanted, DType::I32), {1});
  const Expr seen = running_sum(cast(apply(Op::Eq, {keys, wanted}), DType::I32));
  return first_where(rank - before < seen, DType::I32);
}

}  // namespace tenun::sorts
