// Each row of the result belongs to one task, by a hash of where it lies. Every task reads all the indices, a block at
// a time, and lists without a branch those that lead to its own rows. It then moves those rows in order, and prefetches
// the ones further down the list. So threads share no cache line, and their number changes no result.
//
// Where most steps of a block add to the row of the step before, as in a bag or a segment, the block is cut into such
// *runs* instead. The sums of a run stay in registers.

#include "schedule/cpu/row_scatter.h"

#include <algorithm>
#include <array>
#include <numeric>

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

/// The load of the element that a store combines its value with, if it does.
TermId combined_element(const Nest& nest) {
  const auto is_of_result = [&](const Term& term) {
    return term.kind == Term::Kind::Load && term.source == nest.stores[0].array;
  };
  const auto found = std::ranges::find_if(nest.terms, is_of_result);
  return found == nest.terms.end() ? kNoTerm : static_cast<TermId>(found - nest.terms.begin());
}

class RowScatter {
 public:
  RowScatter(const Nest& nest, const Target& target)
      : nest_(nest),
        store_(nest.stores[0]),
        combined_(combined_element(nest)),
        costs_(target),
        writer_(nest, target),
        builder_(writer_.builder()),
        list_(builder_.add_array({kernel::Space::Shared, DType::I32, kBlock + 1})) {
    for (const int axis : nest.axes_with(Role::Parallel)) row_.push_back({axis, 0, nest.axes[axis].extent});
    row_.back().lanes = target.lanes(size_of(nest.arrays[store_.array].dtype) == 8 ? DType::I64 : DType::I32);
    const int64_t row_elements = element_count(typical_extents(nest, nest.axes_with(Role::Parallel)));
    const int64_t work = nest.axes[kSerial].typical_extent() * row_elements;
    tasks_ = std::clamp<int64_t>(work / costs_.tasks.min_work, 1, target.threads);
    row_vectors_ = ceil_div(row_elements, row_.back().lanes);
  }

  kernel::Kernel write() {
    const Value length = writer_.length({kSerial, 0, nest_.axes[kSerial].extent});
    const Value block = builder_.index(kBlock);
    builder_.loop(builder_.raw(Op::Div, length + builder_.index(kBlock - 1), block), [&](Value number) {
      const Value first = number * block;
      const Value count = builder_.compute(Op::Min, {block, length - first});
      if (combined_ == kNoTerm) return move_rows(first, list_own(first, count));
      const Value is_in_runs = has_runs(first, count);
      builder_.when(is_in_runs, [&] { combine_runs(first, list_runs(number, count)); });
      builder_.when(~is_in_runs, [&] { move_rows(first, list_own(first, count)); });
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

  Value offset_of(Site& site) { return writer_.value_of(writer_.at(store_.index, site)); }

  /// The offset of a step's row, or -1 if its index is out of range.
  Value row_of(Site site) {
    return builder_.select(writer_.condition_of(store_, site), offset_of(site), builder_.index(-1));
  }

  Value is_own(Value step) {
    Site site = at_step(step);
    const Value is_in_range = writer_.condition_of(store_, site);
    return tasks_ == 1 ? is_in_range : is_in_range & equal(owner_of(offset_of(site)), builder_.task());
  }

  /// The list's entries count from the block's first step.
  Value listed_step(Value first, Value place) {
    return first + builder_.cast(builder_.load(list_, place, 1), builder_.index_type());
  }

  /// Gives the list's length.
  Value list_own(Value first, Value count) {
    const Value listed = builder_.variable(builder_.index(0));
    builder_.loop(count, [&](Value step) {
      const Value end = builder_.read(listed);
      builder_.store(list_, end, builder_.cast(step, DType::I32));
      builder_.write(listed, end + builder_.cast(is_own(first + step), builder_.index_type()));
    });
    return builder_.read(listed);
  }

  void move_rows(Value first, Value listed) {
    const Value ahead = builder_.index(ceil_div(costs_.caches.lines_in_flight / 4, row_vectors_));
    builder_.loop(listed, [&](Value place) {
      const Value later = listed_step(first, builder_.compute(Op::Min, {place + ahead, listed - builder_.index(1)}));
      writer_.sweep(row_, {at_step(listed_step(first, place))}, [&](std::vector<Site>& sites) {
        prefetch(store_.array, store_.index, sites[0], later);
        prefetch_values(sites[0], later);
        writer_.finish_point(sites[0]);
      });
    });
  }

  /// Whether most of a block's first steps have the row of the one before.
  Value has_runs(Value first, Value count) {
    constexpr int64_t kSample = 32;
    const Value one = builder_.index(1);
    const Value pairs = builder_.compute(Op::Min, {count - one, builder_.index(kSample)});
    const Value repeats = builder_.variable(builder_.index(0));
    builder_.loop(pairs, [&](Value step) {
      const Value is_same = equal(row_of(at_step(first + step)), row_of(at_step(first + step + one)));
      builder_.write(repeats, builder_.read(repeats) + builder_.cast(is_same, builder_.index_type()));
    });
    return builder_.read(repeats) * builder_.index(2) > pairs;
  }

  /// Lists the step at which each run of a block starts, and then the block's length. Gives the number of runs.
  Value list_runs(Value block, Value count) {
    const int lanes = builder_.target().lanes(builder_.index_type());
    const Index origin = writer_.bind(block, ceil_div(nest_.axes[kSerial].extent, kBlock)) * kBlock;
    const Value runs = builder_.variable(builder_.index(0));
    const auto append = [&](Value step) {
      builder_.store(list_, builder_.read(runs), builder_.cast(step, DType::I32));
    };
    // No step has this row, so the first one starts a run.
    const Value last_rows = builder_.variable(builder_.splat(builder_.index(-2), lanes));
    std::vector<int> one_earlier(lanes);
    std::iota(one_earlier.begin(), one_earlier.end(), lanes - 1);
    const Span steps{kSerial, origin, std::min<int64_t>(kBlock, nest_.axes[kSerial].extent), lanes};
    writer_.sweep(std::array{steps}, {writer_.origin()}, [&](std::vector<Site>& sites) {
      const Value rows = builder_.splat(row_of(sites[0]), lanes);
      const Value starts = unequal(rows, builder_.shuffle(builder_.read(last_rows), rows, one_earlier));
      builder_.write(last_rows, rows);
      builder_.each_set_bit(builder_.lane_bits(both(starts, sites[0].mask)), [&](Value lane) {
        append(writer_.value_of(writer_.in_lane(sites[0].position[kSerial] - origin, 0)) + lane);
        builder_.write(runs, builder_.read(runs) + builder_.index(1));
      });
    });
    append(count);
    return builder_.read(runs);
  }

  void combine_runs(Value first, Value runs) {
    builder_.loop(runs, [&](Value run) {
      const Value start = listed_step(first, run);
      const Value length = listed_step(first, run + builder_.index(1)) - start;
      builder_.when(is_own(start), [&] {
        each_strip(at_step(start), [&](std::vector<Site>& sites) { combine_strip(sites, start, length); });
      });
    });
  }

  /// Cuts a row into as few strips as fit the registers. Unlike in a sweep, a partial vector is part of the last.
  void each_strip(const Site& step, const LoopWriter::Body& body) {
    const Span& whole = row_.back();
    if (nest_.axes[whole.axis].varies()) return writer_.sweep(row_, {step}, body);
    const int64_t vectors = ceil_div(whole.size, whole.lanes);
    const int64_t strips = ceil_div(vectors, builder_.target().vector_registers * 3 / 4);
    const int64_t width = ceil_div(vectors, strips);
    const auto visit = [&](const Site& outer, const Index& first, int64_t elements) {
      const Index lane = writer_.use_lanes(whole.lanes);
      std::vector<Site> sites;
      for (int64_t done = 0; done < elements; done += whole.lanes) {
        Site& site = sites.emplace_back(Site{outer.position, whole.lanes});
        site.position[whole.axis] = first + done + lane;
        const Value numbers = builder_.lane_numbers({DType::I32, whole.lanes});
        if (elements - done < whole.lanes) site.mask = numbers < literal(numbers, static_cast<double>(elements - done));
      }
      body(sites);
    };
    writer_.sweep(std::span(row_).first(row_.size() - 1), {step}, [&](std::vector<Site>& outer) {
      const int64_t full = width * whole.lanes;
      builder_.loop(builder_.index(whole.size / full),
                    [&](Value strip) { visit(outer[0], writer_.bind(strip, whole.size / full) * full, full); });
      if (whole.size % full != 0) visit(outer[0], whole.size / full * full, whole.size % full);
    });
  }

  void combine_strip(std::vector<Site>& sites, Value start, Value length) {
    const Value last_step = writer_.length({kSerial, 0, nest_.axes[kSerial].extent}) - builder_.index(1);
    const Value ahead = builder_.index(ceil_div(costs_.caches.lines_in_flight, std::ssize(sites)));
    std::vector<Value> totals;
    totals.reserve(sites.size());
    for (Site& site : sites) totals.push_back(builder_.variable(writer_.evaluate(combined_, site)));
    builder_.loop(length, [&](Value within) {
      const Value later = builder_.compute(Op::Min, {start + within + ahead, last_step});
      for (size_t which = 0; which < sites.size(); ++which) {
        Site point = sites[which];
        point.position[kSerial] = at_step(start + within).position[kSerial];
        point.values = {{combined_, builder_.read(totals[which])}};
        prefetch_values(point, later);
        builder_.write(totals[which], writer_.evaluate(store_.value, point));
      }
    });
    for (size_t which = 0; which < sites.size(); ++which)
      writer_.store(store_, builder_.read(totals[which]), sites[which]);
  }

  /// Asks for what takes the place of this site's vector at a later step.
  void prefetch(int array, const Index& index, const Site& site, Value step) {
    Site later{site.position};
    later.position[kSerial] = at_step(step).position[kSerial];
    later.position.back() = writer_.in_lane(site.position.back(), 0);
    builder_.prefetch(array, writer_.value_of(writer_.at(index, later)));
  }

  void prefetch_values(const Site& site, Value step) {
    for (const Term* load : loads_of(nest_, {store_.value})) {
      if (load->source != store_.array && load->index.coefficient(nest_.rank() - 1) == 1)
        prefetch(load->source, load->index, site, step);
    }
  }

  const Nest& nest_;
  const Store& store_;
  TermId combined_;
  CostModel costs_;
  LoopWriter writer_;
  kernel::Builder& builder_;
  int list_;
  std::vector<Span> row_;
  int64_t tasks_ = 1;
  int64_t row_vectors_ = 1;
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
