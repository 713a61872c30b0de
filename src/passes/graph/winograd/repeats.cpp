// Each round adds the keys into a hash table, each as a count of one with a tag of 32 bits above it. A key is unique if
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

Expr word(Expr beside, uint64_t bits) { return constant(beside, {DType::U64, bits}); }
Expr bits_of(Expr number) { return apply(Op::Cast, {apply(Op::Bitcast, {number}, DType::U32)}, DType::U64); }

Expr drop_unique(Expr keys, int slot_bits) {
  const Shape shape = keys.node().shape();
  const Expr hashes = apply(Op::Bitcast, {apply(Op::Shr, {keys, word(keys, 64 - slot_bits)})}, DType::I64);
  const Expr slots = select(is_zero(keys), literal(hashes, -1), hashes);
  const Expr count_bits = word(keys, UINT32_MAX);
  const Expr entries = (apply(Op::Shl, {keys, word(keys, slot_bits)}) & ~count_bits) | word(keys, 1);
  const Expr empty = constant(keys, {DType::U64, 0}, {int64_t{1} << slot_bits});
  const Expr table =
      keys.add({Op::Scatter, empty.node().type, {empty.id, slots.id, entries.id}, Indexing{0, Aggregate::Sum}, {0}});
  const Expr rivals = keys.add({Op::Gather, {DType::U64, shape}, {table.id, slots.id}, Indexing{0}, {0}}) - entries;
  const Expr may_repeat = ((rivals & count_bits) > 1) | is_zero(rivals - entries);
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
