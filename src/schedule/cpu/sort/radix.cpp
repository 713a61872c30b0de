// A task copies a row's keys to scratch memory, each beside its position. From then on a key counts as its distance
// from the least, so only the bits in which keys differ cost anything.
//
// While far fewer ranks are wanted than keys are left, it counts their most significant digits, and keeps only the
// buckets that hold those ranks. It sorts the rest digit by digit from the least significant, between the two halves of
// its scratch memory. Each step keeps the order of equal keys. The fewer keys are left, the shorter a digit is, and
// a few are ranked by counting those that go before each.

#include <array>

#include "schedule/cpu/sort/methods.h"
#include "schedule/nest/reduction.h"

namespace tenun::cpu {
namespace {

using kernel::Value;

/// The buckets of a longer digit do not stay in the first-level cache.
constexpr int64_t kMaxDigitBits = 11;
/// Keys that these have not told apart are mostly equal.
constexpr int64_t kSelectionRounds = 4;
/// Up to this many keys, comparing all pairs costs less than the tables.
constexpr int64_t kMaxCounted = 96;
/// So few keys beyond twice the wanted ones are not worth another round of selection.
constexpr int64_t kSpareKeys = 32;

class RadixSort {
 public:
  explicit RadixSort(SortWriter& writer)
      : writer_(writer),
        builder_(writer.builder()),
        scratch_(writer.ordering().scratch),
        lanes_(builder_.target().lanes(writer.key_type())),
        word_(size_of(writer.key_type()) == 8 ? DType::U64 : DType::U32),
        table_(builder_.add_array({kernel::Space::Shared, word_, (int64_t{1} << kMaxDigitBits) + lanes_})) {}

  kernel::Kernel write() {
    const int64_t tasks = writer_.ordering().tasks;
    writer_.each_of_share(writer_.tile_count(writer_.row_axes(), writer_.row_sizes()), tasks, [&](Value number) {
      sort_row(writer_.corner(writer_.tile(writer_.row_axes(), writer_.row_sizes(), number)));
    });
    return builder_.finish(tasks);
  }

 private:
  /// The keys that are left lie in `least` .. `least + 2^bits - 1`. All of these are variables.
  struct Keys {
    Value start;  ///< In scratch memory.
    Value count;
    Value least;
    Value bits;
  };

  /// Some bits of each key.
  struct Digit {
    Value least;
    Value shift;
    Value buckets;
  };

  void sort_row(Site row) {
    const Ordering& ordering = writer_.ordering();
    const Value length = writer_.length(writer_.whole_row(1));
    const Value wanted = writer_.evaluate(ordering.count, row);
    const Value half = (length + lanes_) << 1;
    const Value start = builder_.task() * (half << 1);
    const Value asked = writer_.evaluate(ordering.first, row);
    const Value first = builder_.variable(lesser(greater(asked, builder_.index(0)), length - wanted));
    const Keys keys = copy_keys(row, start, length);

    const Value enough = (wanted << 1) + kSpareKeys;
    builder_.when(enough < length, [&] {
      builder_.loop(builder_.index(kSelectionRounds), [&](Value /*round*/) {
        const Value has_many = enough < builder_.read(keys.count);
        builder_.when(has_many & (builder_.index(0) < builder_.read(keys.bits)), [&] { select(keys, first, wanted); });
      });
    });
    const Value is_few = builder_.read(keys.count) <= builder_.index(kMaxCounted);
    builder_.when(is_few, [&] { sort_by_counting(keys, start + half); });
    builder_.when(~is_few, [&] { sort_by_digits(keys, start + start + half); });

    const Value chosen = builder_.read(keys.start) + (builder_.read(first) << 1);
    builder_.loop(wanted, [&](Value place) {
      writer_.store_at(row, place, builder_.load(scratch_, chosen + (place << 1) + 1, 1));
    });
  }

  /// The last vector may reach past the keys.
  Keys copy_keys(const Site& row, Value start, Value length) {
    const DType dtype = writer_.key_type();
    const Value least = builder_.variable(builder_.constant(Scalar::highest(dtype), lanes_));
    const Value greatest = builder_.variable(builder_.constant(Scalar::lowest(dtype), lanes_));
    writer_.sweep(std::array{writer_.whole_row(lanes_)}, {Site{row.position}}, [&](std::vector<Site>& sites) {
      Site& site = sites[0];
      const Value key = builder_.splat(writer_.evaluate(writer_.ordering().key, site), lanes_);
      const Value position = builder_.cast(writer_.evaluate(writer_.result().value, site), dtype);
      const Value place = writer_.value_of(writer_.in_lane(site.position[writer_.serial_axis()], 0));
      builder_.store(scratch_, start + (place << 1), builder_.interleave({key, position}));
      for (const auto& [op, extreme] : {std::pair(Op::Min, least), std::pair(Op::Max, greatest)}) {
        const Value before = builder_.read(extreme);
        builder_.write(extreme,
                       builder_.compute(op, {before, site.mask ? builder_.select(site.mask, key, before) : key}));
      }
    });
    const Value low = builder_.bitcast(combine_lanes(Op::Min, builder_.read(least)), word_);
    const Value high = builder_.bitcast(combine_lanes(Op::Max, builder_.read(greatest)), word_);
    return {builder_.variable(start), builder_.variable(length), builder_.variable(low),
            builder_.variable(bit_width(high - low))};
  }

  /// Drops the keys whose most significant digit shows that their ranks are not wanted.
  void select(const Keys& keys, Value first_variable, Value wanted) {
    const Value bits = lesser(digit_bits(keys), builder_.read(keys.bits));
    const Value shift = builder_.read(keys.bits) - bits;
    const Digit digit = digit_of(keys, shift, bits);
    count_digits(keys, digit);
    const Value first = builder_.read(first_variable);
    const Value low = bucket_of_rank(digit, first);
    const Value span = bucket_of_rank(digit, first + wanted - 1) - low;

    const Value end = builder_.variable(builder_.read(keys.start));
    each_key(keys, digit, [&](Value offset, Value bucket) {
      const Value place = builder_.read(end);
      builder_.store(scratch_, place, builder_.load(scratch_, offset, 2));
      const Value is_kept = builder_.bitcast(bucket - low, DType::U64) <= builder_.bitcast(span, DType::U64);
      builder_.write(end, place + (as_index(is_kept) << 1));
    });
    builder_.write(first_variable, first - as_index(builder_.load(table_, low, 1)));
    builder_.write(keys.count, (builder_.read(end) - builder_.read(keys.start)) >> 1);
    builder_.write(keys.least, digit.least + builder_.raw(Op::Shl, builder_.cast(low, word_), digit.shift));
    builder_.write(keys.bits, shift + bit_width(span));
  }

  /// Moves the keys to `other`.
  void sort_by_counting(const Keys& keys, Value other) {
    const Value start = builder_.read(keys.start);
    const Value count = builder_.read(keys.count);
    const Value lanes = builder_.index(lanes_);
    std::vector<int> even(lanes_);
    for (int lane = 0; lane < lanes_; ++lane) even[lane] = 2 * lane;
    builder_.loop(divided_up(count, lanes), [&](Value vector) {
      const Value first = vector * lanes;
      const Value pairs = builder_.load(scratch_, start + (first << 1), 2 * lanes_);
      const Value own = builder_.shuffle(pairs, pairs, even);
      const Value ranks = builder_.variable(builder_.constant({word_, 0}, lanes_));
      const auto count_those = [&](Value from, Value to, const auto& goes_before) {
        builder_.loop(to - from, [&](Value step) {
          const Value key = builder_.load(scratch_, start + ((from + step) << 1), 1);
          builder_.write(ranks, builder_.read(ranks) + builder_.cast(goes_before(key, step), word_));
        });
      };
      count_those(builder_.index(0), first, [&](Value key, Value /*step*/) { return key <= own; });
      count_those(first, lesser(first + lanes, count), [&](Value key, Value step) {
        const Value is_earlier = builder_.cast(step, word_) < builder_.lane_numbers({word_, lanes_});
        return (key < own) | (is_earlier & equal(key, own));
      });
      count_those(first + lanes, count, [&](Value key, Value /*step*/) { return key < own; });
      builder_.store(table_, first, builder_.read(ranks));
    });
    builder_.loop(count, [&](Value number) { move(start + (number << 1), other, builder_.load(table_, number, 1)); });
    builder_.write(keys.start, other);
  }

  /// `both_starts` is the sum of those of the two halves.
  void sort_by_digits(const Keys& keys, Value both_starts) {
    const Value all_bits = builder_.read(keys.bits);
    const Value passes = divided_up(all_bits, digit_bits(keys));
    const Value bits = divided_up(all_bits, greater(passes, builder_.index(1)));
    builder_.loop(passes, [&](Value pass) {
      const Digit digit = digit_of(keys, pass * bits, bits);
      count_digits(keys, digit);
      const Value other = both_starts - builder_.read(keys.start);
      each_key(keys, digit, [&](Value offset, Value bucket) {
        const Value rank = builder_.load(table_, bucket, 1);
        builder_.store(table_, bucket, rank + 1);
        move(offset, other, rank);
      });
      builder_.write(keys.start, other);
    });
  }

  /// Copies a key and its position to their place in the half that begins at `start`.
  void move(Value offset, Value start, Value rank) {
    builder_.store(scratch_, start + (as_index(rank) << 1), builder_.load(scratch_, offset, 2));
  }

  /// Leaves in the table how many keys come before each bucket.
  void count_digits(const Keys& keys, const Digit& digit) {
    const Value vectors = divided_up(digit.buckets, builder_.index(lanes_));
    const Value zeros = builder_.constant({word_, 0}, lanes_);
    builder_.loop(vectors, [&](Value vector) { builder_.store(table_, vector * builder_.index(lanes_), zeros); });
    each_key(keys, digit, [&](Value /*offset*/, Value bucket) {
      builder_.store(table_, bucket, builder_.load(table_, bucket, 1) + 1);
    });
    const Value total = builder_.variable(zeros);
    builder_.loop(vectors, [&](Value vector) {
      const Value counts = builder_.load(table_, vector * builder_.index(lanes_), lanes_);
      const Value sums = scan_lanes(Aggregate::Sum, counts);
      builder_.store(table_, vector * builder_.index(lanes_), builder_.read(total) + sums - counts);
      builder_.write(total, builder_.read(total) + builder_.shuffle(sums, sums, std::vector(lanes_, lanes_ - 1)));
    });
  }

  /// The last one that starts no later.
  Value bucket_of_rank(const Digit& digit, Value rank) {
    const Value found = builder_.variable(builder_.index(0));
    builder_.loop(bit_width(digit.buckets) - 1, [&](Value round) {
      const Value further = builder_.read(found) + builder_.raw(Op::Shr, digit.buckets, round + 1);
      const Value starts_in_time = as_index(builder_.load(table_, further, 1)) <= rank;
      builder_.write(found, builder_.select(starts_in_time, further, builder_.read(found)));
    });
    return builder_.read(found);
  }

  /// Calls `body(offset, bucket)` for each key in turn.
  void each_key(const Keys& keys, const Digit& digit, const std::function<void(Value, Value)>& body) {
    const Value start = builder_.read(keys.start);
    const Value mask = builder_.cast(digit.buckets - 1, word_);
    builder_.loop(builder_.read(keys.count), [&](Value number) {
      const Value offset = start + (number << 1);
      const Value distance = builder_.bitcast(builder_.load(scratch_, offset, 1), word_) - digit.least;
      body(offset, as_index(builder_.raw(Op::Shr, distance, digit.shift) & mask));
    });
  }

  Digit digit_of(const Keys& keys, Value shift, Value bits) {
    return {builder_.read(keys.least), builder_.cast(shift, word_), builder_.raw(Op::Shl, builder_.index(1), bits)};
  }

  /// For about as many buckets as keys.
  Value digit_bits(const Keys& keys) {
    return lesser(bit_width(builder_.read(keys.count)), builder_.index(kMaxDigitBits));
  }

  /// Of a number that is not negative, as an index. It is the exponent of that number as a float, once the bit after
  /// the highest is cleared so that rounding cannot raise it.
  Value bit_width(Value number) {
    constexpr int kFractionBits = 52;
    constexpr int64_t kExponentOfHalf = 1022;
    const Value as_float = builder_.cast(number & ~(number >> 1), DType::F64);
    return greater((builder_.bitcast(as_float, DType::I64) >> kFractionBits) - kExponentOfHalf, builder_.index(0));
  }

  Value as_index(Value value) { return builder_.cast(value, builder_.index_type()); }
  Value divided_up(Value a, Value b) { return builder_.raw(Op::Div, a + b - 1, b); }

  SortWriter& writer_;
  kernel::Builder& builder_;
  int scratch_;
  int lanes_;
  DType word_;  ///< The unsigned type of a key's size.
  int table_;
};

}  // namespace

kernel::Kernel write_radix_sort(SortWriter& writer) { return RadixSort(writer).write(); }

}  // namespace tenun::cpu
