// A task fills one piece of a row's result. A binary search finds how many of the places before that piece each half of
// the row fills, and from there it takes the lesser key in turn, without a branch. Each such step waits for the one
// before, so a task merges several stretches of its piece side by side.

#include <bit>

#include "schedule/cpu/sort/methods.h"

namespace tenun::cpu {
namespace {

using kernel::Value;

constexpr int64_t kPiece = int64_t{1} << 14;
constexpr int kStretchBits = 2;

class Merge {
 public:
  Merge(SortWriter& writer, Site row)
      : writer_(writer),
        builder_(writer.builder()),
        row_(std::move(row)),
        length_(writer.length(writer.whole_row(1))),
        half_(length_ >> 1) {}

  void fill(Value start, Value count) {
    const Value each = count >> kStretchBits;
    std::vector<Value> taken;
    for (int stretch = 0; stretch < 1 << kStretchBits; ++stretch)
      taken.push_back(search(start + each * builder_.index(stretch)));
    builder_.loop(each, [&](Value step) {
      for (int stretch = 0; stretch < 1 << kStretchBits; ++stretch)
        advance(taken[stretch], start + each * builder_.index(stretch) + step);
    });
    const Value done = each << kStretchBits;
    builder_.loop(count - done, [&](Value step) { advance(taken.back(), start + done + step); });
  }

 private:
  Value key(Value position) { return writer_.evaluate_at(writer_.ordering().key, row_, position); }

  /// A variable with the number of places before this one that the first half fills.
  Value search(Value place) {
    const Value low = builder_.variable(greater(place - half_, builder_.index(0)));
    const Value high = builder_.variable(lesser(place, half_));
    const int64_t rounds = std::bit_width<uint64_t>(writer_.whole_row(1).size);
    builder_.loop(builder_.index(rounds), [&](Value /*round*/) {
      builder_.when(builder_.read(low) < builder_.read(high), [&] {
        const Value middle = (builder_.read(low) + builder_.read(high)) >> 1;
        const Value is_taken = key(middle) <= key(half_ + place - middle - 1);
        builder_.write(low, builder_.select(is_taken, middle + 1, builder_.read(low)));
        builder_.write(high, builder_.select(is_taken, builder_.read(high), middle));
      });
    });
    return low;
  }

  void advance(Value taken, Value place) {
    const Value first = builder_.read(taken);
    const Value second = half_ + place - first;
    // Once the second half is used up, any key of it will do, as it loses anyway.
    const Value is_less = key(first) <= key(lesser(second, length_ - 1));
    const Value takes_first = builder_.cast((is_less & (first < half_)) | (length_ <= second), builder_.index_type());
    writer_.store_at(row_, place, second + ((first - second) & -takes_first));
    builder_.write(taken, first + takes_first);
  }

  SortWriter& writer_;
  kernel::Builder& builder_;
  Site row_;
  Value length_;
  Value half_;
};

}  // namespace

kernel::Kernel write_merge(SortWriter& writer) {
  std::vector<int> axes = writer.row_axes();
  Shape sizes = writer.row_sizes();
  axes.push_back(writer.serial_axis());
  sizes.emplace_back(kPiece);
  return writer.builder().finish(writer.each_tile(axes, sizes, [&](Value number) {
    const std::vector<Span> tile = writer.tile(axes, sizes, number);
    Merge(writer, writer.corner(tile)).fill(writer.value_of(tile.back().origin), writer.length(tile.back()));
  }));
}

}  // namespace tenun::cpu
