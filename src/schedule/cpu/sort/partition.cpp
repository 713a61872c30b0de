// Each chunk knows where its true keys and its false ones go. For each kind whose places are wanted, a task writes
// every position to the end of a list, but lengthens the list only for a key of that kind, so no branch depends on a
// single key. It then copies the list to the result.

#include <array>

#include "schedule/cpu/sort/methods.h"
#include "schedule/cpu/stream.h"
#include "schedule/nest/reduction.h"

namespace tenun::cpu {
namespace {

using kernel::Value;

/// So many keys are passed over at once if none is of the kind.
constexpr int kGroup = 32;
/// About the instructions for each key.
constexpr int64_t kWork = 4;

class Partition {
 public:
  explicit Partition(SortWriter& writer)
      : writer_(writer),
        builder_(writer.builder()),
        lanes_(builder_.target().lanes(DType::I32)),
        flags_(builder_.add_array({kernel::Space::Shared, DType::U32, Sorting::kChunk})),
        list_(builder_.add_array({kernel::Space::Shared, DType::I32, Sorting::kChunk + lanes_})) {}

  void write_chunk(Site chunk) {
    const Ordering& ordering = writer_.ordering();
    const Value wanted = writer_.evaluate(ordering.count, chunk);
    const std::array starts = {writer_.evaluate(ordering.starts[0], chunk),
                               writer_.evaluate(ordering.starts[1], chunk)};
    builder_.loop(builder_.index(2), [&](Value kind) {
      const Value is_true = equal(kind, builder_.index(0));
      const Value start = builder_.select(is_true, starts[0], starts[1]);
      builder_.when(start < wanted, [&] {
        flag_keys(chunk, is_true);
        copy_list(chunk, start, lesser(list_flagged(), wanted - start));
      });
    });
  }

 private:
  void flag_keys(const Site& chunk, Value kind) {
    writer_.sweep(std::array{writer_.whole_row(lanes_)}, {Site{chunk.position}}, [&](std::vector<Site>& sites) {
      const Value is_of_kind = equal(writer_.evaluate(writer_.ordering().key, sites[0]), kind);
      writer_.store(flags_, sites[0].position[writer_.serial_axis()], builder_.cast(is_of_kind, DType::U32), sites[0]);
    });
  }

  /// Gives the list's length.
  Value list_flagged() {
    const Value length = builder_.variable(builder_.index(0));
    builder_.loop(builder_.index(Sorting::kChunk / kGroup), [&](Value group) {
      const Value first = group * builder_.index(kGroup);
      const Value any = combine_lanes(Op::Or, builder_.load(flags_, first, kGroup));
      builder_.when(unequal(any, literal(any, 0)), [&] {
        for (int64_t each = 0; each < kGroup; ++each) {
          const Value end = builder_.read(length);
          builder_.store(list_, end, builder_.cast(first + each, DType::I32));
          builder_.write(length, end + builder_.cast(builder_.load(flags_, first + each, 1), builder_.index_type()));
        }
      });
    });
    return builder_.read(length);
  }

  void copy_list(const Site& chunk, Value start, Value length) {
    const Value first = writer_.evaluate_at(writer_.result().value, chunk, builder_.index(0));
    const Value lanes = builder_.index(lanes_);
    builder_.loop(builder_.raw(Op::Div, length + lanes - 1, lanes), [&](Value vector) {
      const Value done = vector * lanes;
      const Value exists = builder_.lane_numbers({DType::I32, lanes_}) < builder_.cast(length - done, DType::I32);
      const Value positions = builder_.cast(builder_.load(list_, done, lanes_), first.dtype()) + first;
      writer_.store_at(chunk, start + done, positions, exists);
    });
  }

  SortWriter& writer_;
  kernel::Builder& builder_;
  int lanes_;
  int flags_;
  int list_;
};

}  // namespace

kernel::Kernel write_partition(SortWriter& writer) {
  const std::vector<int>& axes = writer.row_axes();
  const Target& target = writer.builder().target();
  Shape sizes = writer.row_sizes();
  if (!axes.empty()) {
    const int64_t chunks = writer.nest().axes[axes.back()].typical_extent();
    sizes.back() = points_a_task(chunks, Sorting::kChunk * kWork, target);
  }
  Partition partition(writer);
  return writer.builder().finish(writer.each_tile(axes, sizes, [&](Value number) {
    writer.sweep(writer.tile(axes, sizes, number), {writer.origin()},
                 [&](std::vector<Site>& chunks) { partition.write_chunk(chunks[0]); });
  }));
}

}  // namespace tenun::cpu
