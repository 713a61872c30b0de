// Each row of the result belongs to one task, by a hash of where it lies. Every task reads all the indices, a block at
// a time, and lists without a branch those that lead to its own rows. It then moves those rows in order, and prefetches
// the ones further down the list. So threads share no cache line, and their number changes no result.

#include "schedule/cpu/row_scatter.h"

#include <algorithm>

#include "schedule/cost/cost_model.h"
#include "schedule/nest/accesses.h"
#include "schedule/nest/loops.h"

namespace tenun::cpu {
namespace {

using kernel::Value;

constexpr int kSerial = 0;
constexpr int64_t kBlock = 2048;
/// Rows that begin within the same 2^10 elements have one owner.
constexpr int kOwnedBits = 10;

class RowScatter {
 public:
  RowScatter(const Nest& nest, const Target& target)
      : nest_(nest),
        store_(nest.stores[0]),
        costs_(target),
        writer_(nest, target),
        builder_(writer_.builder()),
        list_(builder_.add_array({kernel::Space::Shared, DType::I32, kBlock})) {
    for (const int axis : nest.axes_with(Role::Parallel)) row_.push_back({axis, 0, nest.axes[axis].extent});
    row_.back().lanes = target.lanes(size_of(nest.arrays[store_.array].dtype) == 8 ? DType::I64 : DType::I32);
    const int64_t row_elements = element_count(typical_extents(nest, nest.axes_with(Role::Parallel)));
    const int64_t work = nest.axes[kSerial].typical_extent() * row_elements;
    tasks_ = std::clamp<int64_t>(work / costs_.tasks.min_work, 1, target.threads);
    ahead_ = ceil_div(costs_.caches.lines_in_flight / 4, ceil_div(row_elements, row_.back().lanes));
  }

  kernel::Kernel write() {
    const Value length = writer_.length({kSerial, 0, nest_.axes[kSerial].extent});
    const Value block = builder_.index(kBlock);
    builder_.loop(builder_.raw(Op::Div, length + builder_.index(kBlock - 1), block), [&](Value number) {
      const Value first = number * block;
      move_rows(first, list_own(first, builder_.compute(Op::Min, {block, length - first})));
    });
    return builder_.finish(tasks_);
  }

 private:
  Site at_step(Value step) {
    Site site = writer_.origin();
    site.position[kSerial] = writer_.bind(step, nest_.axes[kSerial].extent);
    return site;
  }

  Value owner_of(Value offset) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b9;
    const Value hash = builder_.cast(offset >> kOwnedBits, DType::U32) * builder_.constant({DType::U32, kGoldenRatio});
    return (builder_.cast(hash, builder_.index_type()) * builder_.index(tasks_)) >> 32;
  }

  /// Gives the list's length.
  Value list_own(Value first, Value count) {
    const Value listed = builder_.variable(builder_.index(0));
    builder_.loop(count, [&](Value step) {
      Site site = at_step(first + step);
      Value is_own = writer_.condition_of(store_, site);
      if (tasks_ > 1)
        is_own = is_own & equal(owner_of(writer_.value_of(writer_.at(store_.index, site))), builder_.task());
      const Value end = builder_.read(listed);
      builder_.store(list_, end, builder_.cast(step, DType::I32));
      builder_.write(listed, end + builder_.cast(is_own, builder_.index_type()));
    });
    return builder_.read(listed);
  }

  void move_rows(Value first, Value listed) {
    const auto entry = [&](Value place) {
      return at_step(first + builder_.cast(builder_.load(list_, place, 1), builder_.index_type()));
    };
    builder_.loop(listed, [&](Value place) {
      const Site later = entry(builder_.compute(Op::Min, {place + builder_.index(ahead_), listed - builder_.index(1)}));
      writer_.sweep(row_, {entry(place)}, [&](std::vector<Site>& sites) {
        prefetch(sites[0], later.position[kSerial]);
        writer_.finish_point(sites[0]);
      });
    });
  }

  /// Asks for what takes the place of this site's vectors at a later step.
  void prefetch(const Site& site, const Index& step) {
    const int last = nest_.rank() - 1;
    Site later{site.position};
    later.position[kSerial] = step;
    later.position[last] = writer_.in_lane(site.position[last], 0);
    const auto fetch = [&](int array, const Index& index) {
      builder_.prefetch(array, writer_.value_of(writer_.at(index, later)));
    };
    fetch(store_.array, store_.index);
    for (const Term* load : loads_of(nest_, {store_.value})) {
      if (load->source != store_.array && load->index.coefficient(last) == 1) fetch(load->source, load->index);
    }
  }

  const Nest& nest_;
  const Store& store_;
  CostModel costs_;
  LoopWriter writer_;
  kernel::Builder& builder_;
  int list_;
  std::vector<Span> row_;
  int64_t tasks_ = 1;
  int64_t ahead_ = 1;  ///< The rows by which prefetching leads.
};

}  // namespace

bool is_row_scatter(const Nest& nest) {
  if (nest.rank() < 2 || nest.axes[kSerial].role != Role::Serial || nest.is_scan()) return false;
  // The one condition is that the index is in range.
  const std::vector<TermId> conditions = store_conditions(nest);
  return varies(nest, conditions, {kSerial}) && !varies(nest, conditions, nest.axes_with(Role::Parallel));
}

kernel::Kernel write_row_scatter(const Nest& nest, const Target& target) { return RowScatter(nest, target).write(); }

}  // namespace tenun::cpu
