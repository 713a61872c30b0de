// Each round adds the keys into a hash table, each as a count of one with a tag above it. A key is unique if
// it has a slot to itself, or shares it with just one key of another tag, and it then becomes zero. The others are
// hashed anew, and meet far fewer rivals in the next round. Equal keys share a slot and a tag in every round.

#include "passes/graph/winograd/repeats.h"

#include <algorithm>
#include <bit>

namespace tenun::f43 {
namespace {

/// After three, hardly a batch has a unique key left, which would make its result's rounding depend on other pixels.
constexpr int kLaterRounds = 2;
constexpr int64_t kSlotsPerKey = 2;
/// Few keys survive the first round, so the later ones have a quarter of its slots, but no fewer than 2^10.
constexpr int kSavedBits = 2;
constexpr int kMinSlotBits = 10;
/// 2^64 over the golden ratio. It is odd, so an odd key never becomes zero.
constexpr uint64_t kMultiplier = 0x9E3779B97F4A7C15;
constexpr int kTagBits = 8;

Expr word(Expr beside, uint64_t bits) { return constant(beside, {DType::U64, bits}); }
Expr bits_of(Expr number) { return apply(Op::Cast, {apply(Op::Bitcast, {number}, DType::U32)}, DType::U64); }

/// Short entries keep the table in the cache, but the count below their tag must reach the number of keys.
DType entry_type(Size keys) { return keys < int64_t{1} << (32 - kTagBits) ? DType::U32 : DType::U64; }

Expr drop_unique(Expr keys, int slot_bits) {
  const Shape shape = keys.node().shape();
  const DType dtype = entry_type(keys.node().elements());
  const int count_bits = 8 * static_cast<int>(size_of(dtype)) - kTagBits;
  const Expr hashes =
      cast(apply(Op::Shr, {keys, word(keys, 64 - slot_bits)}), dtype == DType::U32 ? DType::I32 : DType::I64);
  const Expr slots = select(is_zero(keys), literal(hashes, -1), hashes);
  const Expr tags = cast(apply(Op::Shr, {keys, word(keys, 64 - slot_bits - kTagBits)}), dtype);
  const Expr entries = apply(Op::Shl, {tags, literal(tags, count_bits)}) | literal(tags, 1);
  const Expr empty = constant(keys, {dtype, 0}, {int64_t{1} << slot_bits});
  const Expr table =
      keys.add({Op::Scatter, empty.node().type, {empty.id, slots.id, entries.id}, Indexing{0, Aggregate::Sum}, {0}});
  const Expr rivals = keys.add({Op::Gather, {dtype, shape}, {table.id, slots.id}, Indexing{0}, {0}}) - entries;
  const Expr rival_count = rivals & constant(keys, {dtype, (uint64_t{1} << count_bits) - 1});
  const Expr may_repeat = (rival_count > 1) | is_zero(rivals - entries);
  return select(may_repeat, keys * word(keys, kMultiplier), 0);
}

}  // namespace

Expr is_repeated(Expr first, Expr second) {
  const Expr joined = apply(Op::Shl, {bits_of(first), word(first, 32)}) | bits_of(second) | word(first, 1);
  Expr keys = reshape(stored(joined * word(first, kMultiplier)), {first.node().elements()}, {0});
  const int slot_bits = std::bit_width(static_cast<uint64_t>(kSlotsPerKey * keys.node().elements().estimate() - 1));
  keys = stored(drop_unique(keys, slot_bits));
  // Stored keys make the later rounds alike, so that they share their kernels.
  for (int round = 0; round < kLaterRounds; ++round)
    keys = stored(drop_unique(keys, std::max(slot_bits - kSavedBits, kMinSlotBits)));
  return ~is_zero(reshape(keys, first.node().shape(), first.node().layout));
}

}  // namespace tenun::f43
