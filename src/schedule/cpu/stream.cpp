#include "schedule/cpu/stream.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>
#include <tuple>

#include "schedule/cost/cost_model.h"
#include "schedule/cpu/lookahead.h"
#include "schedule/cpu/packed_sum.h"
#include "schedule/nest/accesses.h"
#include "schedule/nest/reduction.h"

namespace tenun::cpu {
namespace {

using kernel::Value;

/// A reduction of up to this many points, such as a window, is written out in full.
constexpr int64_t kWindowPoints = 27;
constexpr int64_t kShortAxis = 6;
/// Memory is read faster in several streams, so a long axis is taken this many rows at once, even if some are left
/// over.
constexpr int64_t kMinRows = 4;
constexpr int64_t kLongAxis = 64;
/// The side of the tiles in which a transposition is done.
constexpr int64_t kTransposeSide = 64;
/// A transposition with no more work than this is written out for a whole square of vectors.
constexpr int64_t kMaxSquareWork = 24;
/// And elementwise work for all the results that share its loads.
constexpr int64_t kMaxSharingWork = 1000;

/// The lanes of a vector of the widest float that the nest computes, or of 32-bit elements.
int lanes_of(const Nest& nest, const Target& target) {
  const bool wide = std::ranges::count(nest.terms, DType::F64, &Term::dtype) > 0;
  return target.lanes(wide ? DType::F64 : DType::F32);
}

int64_t largest_divisor(int64_t number, int64_t limit) {
  while (limit > 1 && number % limit != 0) --limit;
  return std::max<int64_t>(limit, 1);
}

/// The extent of the last axis if the nest stores narrow elements in such small groups, as it does the factors of a dot
/// instruction. A vector then runs along the axis before, and takes whole groups. Otherwise 1.
int64_t stored_group(const Nest& nest) {
  const int last = nest.rank() - 1;
  if (last < 1 || !nest.reductions.empty() || nest.has_runtime_sizes || !nest.axes_with(Role::Serial).empty()) return 1;
  const int64_t group = nest.axes[last].extent;
  const auto fills_words = [&](const Store& store) {
    return store.condition == kNoTerm && group * size_of(nest.arrays[store.array].dtype) == 4 &&
           is_plain(store.index) && store.index.coefficient(last) == 1 && store.index.coefficient(last - 1) == group;
  };
  return std::ranges::all_of(nest.stores, fills_words) ? group : 1;
}

/// An axis along which some load is consecutive though the stores run across it, or -1.
int across_axis(const Nest& nest, int vector_axis) {
  const int across = transposed_axis(nest, vector_axis);
  const int64_t group = stored_group(nest);
  if (group == 1 || across != nest.rank() - 1) return across;
  for (const Term* load : loads_of(nest, stored_terms(nest))) {
    for (int axis = 0; axis < vector_axis; ++axis) {
      if (load->index.coefficient(across) == 1 && load->index.coefficient(axis) == group) return axis;
    }
  }
  return -1;
}

int choose_vector_axis(const Nest& nest, int lanes) {
  if (stored_group(nest) > 1) return nest.rank() - 2;
  const auto reduced = static_cast<double>(nest.points(nest.axes_with(Role::Reduced)));
  int best = -1;
  double least = 0;
  for (int axis = nest.rank(); axis-- > 0;) {
    if (nest.axes[axis].role == Role::Serial || nest.axes[axis].role == Role::Inner) continue;
    double cost = nest.reductions.empty() ? 0 : reduced * vector_cost(nest, nest.all_factors(), axis, lanes);
    if (nest.axes[axis].role == Role::Reduced) {
      cost +=
          static_cast<double>(work_of(nest, stored_terms(nest))) + 6;  // The lanes are combined, and then go unused.
    } else {
      cost += vector_cost(nest, stored_terms(nest), axis, lanes);
      for (const Store& store : nest.stores) cost += 2 * access_cost(nest, store.index, axis, lanes) / lanes;
    }
    if (best < 0 || cost < least) std::tie(best, least) = std::pair(axis, cost);
  }
  return best;
}

/// Whether whole vectors are used again along a short axis. It is then taken whole, so that they are read once.
bool is_short_reuse(const Nest& nest, const std::vector<const Term*>& loads, int vector_axis, int axis) {
  const int64_t extent = nest.axes[axis].extent;
  return extent > 1 && extent <= kShortAxis && std::ranges::any_of(loads, [&](const Term* load) {
           return load->index.depends_on(vector_axis) && !load->index.depends_on(axis);
         });
}

/// Whether the last reduced axis is one row of a window that is too large to write out, and neighbours share its loads.
bool has_sliding_row(const Nest& nest, const std::vector<const Term*>& loads, int vector_axis) {
  constexpr int64_t kLongestRow = 11;
  const std::vector<int> reduced = nest.axes_with(Role::Reduced);
  if (reduced.size() < 2 || nest.axes[reduced.back()].extent > kLongestRow || loads.size() > 2 ||
      nest.axes[vector_axis].role == Role::Reduced || !nest.axes_with(Role::Inner).empty()) {
    return false;
  }
  return std::ranges::any_of(kept_axes(nest), [&](int axis) {
    return nest.axes[axis].extent > kShortAxis && std::ranges::any_of(loads, [&](const Term* load) {
             const int64_t step = load->index.coefficient(axis);
             return step != 0 && std::abs(step) == std::abs(load->index.coefficient(reduced.back()));
           });
  });
}

/// Two long axes of a reduction that each have loads of their own, as the distances between all pairs of rows do. The
/// nest is then blocked along both, like a matmul.
std::optional<std::array<int, 2>> crossed_axes(const Nest& nest, int vector_axis) {
  const std::vector<int> parallel = nest.axes_with(Role::Parallel);
  if (parallel.size() < 2 || vector_axis < 0 || nest.axes[vector_axis].role != Role::Reduced ||
      nest.has_nested_reduction()) {
    return std::nullopt;
  }
  const std::vector<const Term*> loads = loads_of(nest, nest.all_factors());
  const auto has_own_load = [&](int axis, int other) {
    return nest.axes[axis].extent >= kLongAxis && std::ranges::any_of(loads, [&](const Term* load) {
             return load->index.depends_on(vector_axis) && load->index.depends_on(axis) &&
                    !load->index.depends_on(other);
           });
  };
  const int rows = parallel[parallel.size() - 2];
  const int columns = parallel.back();
  if (!has_own_load(rows, columns) || !has_own_load(columns, rows)) return std::nullopt;
  return std::array{rows, columns};
}

/// Spends registers first on the axes along which a load is shared, then on more vectors, which hide latency.
void choose_unrolling(const Nest& nest, const Target& target, Schedule& schedule) {
  if (unroll_packed_words(nest, schedule)) return;
  const std::vector<int> reduced = nest.axes_with(Role::Reduced);
  const int64_t work = work_of(nest, nest.all_factors());
  const bool window = nest.points(reduced) <= kWindowPoints && nest.points(reduced) * work <= 400 &&
                      nest.axes[schedule.vector_axis].role != Role::Reduced;
  if (window) {
    for (const int axis : reduced) schedule.unroll[axis] = nest.axes[axis].extent;
  }
  if (const std::vector<int> inner = nest.axes_with(Role::Inner); window && nest.points(inner) <= kShortAxis) {
    for (const int axis : inner) schedule.unroll[axis] = nest.axes[axis].extent;
  }
  int64_t room =
      window ? 4 : std::min<int64_t>(target.vector_registers * 5 / 8 / std::ssize(nest.reductions), 100 / (work + 1));
  if (const auto crossed = crossed_axes(nest, schedule.vector_axis); crossed && room > 1) {
    const auto [rows, columns] = *crossed;
    schedule.unroll[columns] = static_cast<int64_t>(std::sqrt(room));
    schedule.unroll[rows] = room / schedule.unroll[columns];
    return;
  }
  const std::vector<const Term*> loads = loads_of(nest, nest.all_factors());
  const bool slides = window || has_sliding_row(nest, loads, schedule.vector_axis);
  if (slides && !window) {
    schedule.unroll[reduced.back()] = nest.axes[reduced.back()].extent;
    room = std::min(room, 2 * kMinRows);
  }
  const std::vector<int> kept = kept_axes(nest);
  const auto reuses_vectors = [&](int axis) { return is_short_reuse(nest, loads, schedule.vector_axis, axis); };
  if (const auto axis = std::ranges::find_if(kept, reuses_vectors); window && axis != kept.end()) {
    schedule.unroll[*axis] = nest.axes[*axis].extent;
    return;
  }
  for (auto axis = kept.rbegin(); axis != kept.rend(); ++axis) {
    const bool shared = std::ranges::any_of(loads, [&](const Term* load) {
      return !load->index.depends_on(*axis) &&
             std::ranges::any_of(reduced, [&](int over) { return load->index.depends_on(over); });
    });
    if (!shared || *axis == schedule.vector_axis) continue;
    schedule.unroll[*axis] = largest_divisor(nest.axes[*axis].extent, room);
    if (!window && schedule.unroll[*axis] < kMinRows && room >= kMinRows && nest.axes[*axis].extent >= kLongAxis)
      schedule.unroll[*axis] = kMinRows;
    if (slides && schedule.unroll[*axis] == 1 && room >= kMinRows && nest.axes[*axis].extent > kMinRows)
      schedule.unroll[*axis] = kMinRows;
    room /= schedule.unroll[*axis];
  }
  const int64_t vectors = nest.axes[schedule.vector_axis].extent / schedule.lanes;
  const int64_t most = nest.axes[schedule.vector_axis].role == Role::Reduced ? 4 : 8;
  if (!window && vectors > 0) schedule.unroll[schedule.vector_axis] = largest_divisor(vectors, std::min(room, most));
}

/// Elementwise work that computes several results from the same loads shares those, and what is computed from them.
void unroll_short_reuse(const Nest& nest, Schedule& schedule) {
  if (schedule.vector_axis < 0) return;
  const std::vector<const Term*> loads = loads_of(nest, stored_terms(nest));
  for (const int axis : nest.axes_with(Role::Parallel)) {
    const auto is_shared = [&](const Term* load) { return !load->index.depends_on(axis); };
    if (axis == schedule.vector_axis || !is_short_reuse(nest, loads, schedule.vector_axis, axis) ||
        !std::ranges::all_of(loads, is_shared)) {
      continue;
    }
    if (nest.axes[axis].extent * work_of(nest, stored_terms(nest)) <= kMaxSharingWork)
      schedule.unroll[axis] = nest.axes[axis].extent;
    return;
  }
}

/// How many registers a vector should span. Each step of a function such as exp waits for the one before, and a core
/// looks too few instructions ahead to find the next vector's. Several side by side fill those waits. That takes more
/// registers and time to compile, so it is only for short formulas over large arrays that lie in order.
int registers_a_vector(const Nest& nest, const Schedule& schedule, const Target& target) {
  constexpr int kRegisters = 4;
  constexpr int64_t kMinPoints = int64_t{1} << 18;
  constexpr int64_t kMaxWork = 128;
  constexpr int kMinFunctionCost = 20;
  const int axis = schedule.vector_axis;
  if (axis < 0 || nest.has_runtime_sizes || !nest.axes_with(Role::Serial).empty()) return 1;
  const auto is_function = [](const Term& term) { return info(term.op).cost >= kMinFunctionCost; };
  const auto fits_register = [&](const Term& term) { return schedule.lanes <= target.lanes(term.dtype); };
  const auto is_in_order = [&](const Index& index) {
    return is_plain(index) && (index.coefficient(axis) == 0 || index.coefficient(axis) == 1);
  };
  const bool waits = std::ranges::any_of(nest.terms, is_function) && work_of(nest, stored_terms(nest)) <= kMaxWork;
  const bool has_room = target.vector_registers >= 8 * kRegisters && std::ranges::all_of(nest.terms, fits_register);
  const int64_t extent = nest.axes[axis].extent;
  const int64_t lanes = int64_t{kRegisters} * schedule.lanes;
  const bool is_large = nest.points(kept_axes(nest)) >= kMinPoints && (extent % lanes == 0 || extent >= 16 * lanes);
  const bool lies_in_order = std::ranges::all_of(nest.terms, is_in_order, &Term::index) &&
                             std::ranges::all_of(nest.stores, is_in_order, &Store::index);
  return waits && has_room && is_large && lies_in_order ? kRegisters : 1;
}

void choose_tiles(const Nest& nest, const Target& target, Schedule& schedule) {
  const std::vector<int> parallel = nest.axes_with(Role::Parallel);
  const int64_t work_a_point =
      nest.points(nest.axes_with(Role::Serial)) * (work_of(nest, stored_terms(nest)) + 2 * std::ssize(nest.stores)) +
      nest.points(nest.axes_with(Role::Reduced)) * work_of(nest, nest.all_factors());
  int64_t points = points_a_task(nest.points(parallel), work_a_point, target);
  const std::vector<const Term*> loads = loads_of(nest, stored_terms(nest));
  Shape extents = extents_of(nest, parallel);
  Shape grains;
  const int across = across_axis(nest, schedule.vector_axis);
  for (size_t place = 0; place < parallel.size(); ++place) {
    const int axis = parallel[place];
    // Tasks that cut the vector axis should not share cache lines.
    const int64_t vector = std::lcm<int64_t>(schedule.lanes * schedule.unroll[axis], 16);
    grains.push_back(axis == schedule.vector_axis ? Size(vector) : schedule.unroll[axis]);
    if (nest.reductions.empty() && schedule.vector_axis >= 0 && !nest.has_runtime_sizes &&
        is_short_reuse(nest, loads, schedule.vector_axis, axis)) {
      grains[place] = extents[place];
      points = std::min(points, CostModel(target).caches.slab_bytes / size_of(DType::F32));
    }
    if (across >= 0 && (axis == across || axis == schedule.vector_axis)) {
      extents[place] = std::min<int64_t>(extents[place], kTransposeSide);
      grains[place] = round_up(extents[place], grains[place]);
    }
  }
  if (crossed_axes(nest, schedule.vector_axis)) {
    // A task's columns stay in the cache while its rows pass.
    const int64_t column_bytes = nest.points(nest.axes_with(Role::Reduced)) * size_of(DType::F32);
    const int64_t panels = ceil_div(extents.back() * column_bytes, CostModel(target).caches.resident_bytes);
    extents.back() = grains.back() = round_up(ceil_div(extents.back(), panels), grains.back());
  }
  const Shape sizes = fit_tile(extents, grains, points);
  for (size_t place = 0; place < parallel.size(); ++place) schedule.tile[parallel[place]] = sizes[place];
}

class StreamWriter {
 public:
  StreamWriter(const Nest& nest, const Schedule& schedule, const Target& target)
      : nest_(nest),
        schedule_(schedule),
        writer_(nest, target),
        builder_(writer_.builder()),
        lookahead_(writer_, nest, schedule, target),
        group_(stored_group(nest)) {}

  kernel::Kernel write() {
    const std::vector<int> kept = kept_axes(nest_);
    const auto finish = [&](std::vector<Site>& sites) {
      lookahead_.fetch(sites, stored_terms(nest_), true);
      if (!nest_.reductions.empty()) reduce(sites, Role::Reduced);
      if (std::ssize(sites) > group_ && across_axis(nest_, schedule_.vector_axis) >= 0) transpose(sites);
      if (group_ > 1) return store_groups(sites);
      for (Site& site : sites) writer_.finish_point(site);
    };
    return builder_.finish(writer_.each_tile(kept, tile_sizes(schedule_, kept), [&](Value number) {
      const auto sweep = [&] { writer_.sweep(spans(kept, number), {writer_.origin()}, finish); };
      if (!is_skippable()) return sweep();
      writer_.when_stored(writer_.tile(kept, tile_sizes(schedule_, kept), number), sweep);
    }));
  }

 private:
  /// A task looks for a point to store before it begins, if that takes far less than its work.
  bool is_skippable() const {
    return schedule_.vector_axis >= 0 && nest_.axes_with(Role::Serial).empty() &&
           writer_.can_skip({schedule_.vector_axis});
  }

  std::vector<Span> spans(const std::vector<int>& axes, Value number) {
    std::vector<Span> result = writer_.tile(axes, tile_sizes(schedule_, axes), number);
    for (Span& span : result) {
      span.unroll = schedule_.unroll[span.axis];
      if (span.axis == schedule_.vector_axis) span.lanes = schedule_.lanes;
    }
    return result;
  }

  /// The sites are a square for each place in a group. A load that runs across their vectors is read in rows, which are
  /// turned in registers.
  void transpose(std::vector<Site>& sites) {
    const int across = across_axis(nest_, schedule_.vector_axis);
    const int within = group_ > 1 ? nest_.rank() - 1 : across;
    const int lanes = schedule_.lanes;
    for (const TermId id : nest_.needed_by(stored_terms(nest_))) {
      const Term& term = nest_.terms[id];
      const auto cuts_rows = [&](const BoundsCheck& check) {
        return check.index.depends_on(across) || check.index.depends_on(within);
      };
      const bool lies_in_rows = term.index.coefficient(across) == group_ && term.index.coefficient(within) == 1 &&
                                !term.index.divides(across) && !term.index.divides(within);
      if (term.kind != Term::Kind::Load || !lies_in_rows || std::ranges::any_of(term.bounds, cuts_rows) ||
          nest_.needed_by({id}).size() > 1 || !term.index.depends_on(schedule_.vector_axis)) {
        continue;
      }
      const Value mask = both(writer_.holds(term.bounds, sites[0]), sites[0].mask);
      for (size_t square = 0; square < sites.size(); square += lanes) {
        std::vector<Value> rows;
        for (int lane = 0; lane < lanes; ++lane) {
          const Index first = writer_.in_lane(substitute(term.index, sites[square].position), lane);
          rows.push_back(builder_.load(term.source, writer_.value_of(first), lanes,
                                       mask.type.lanes > 1 ? builder_.extract(mask, lane) : mask));
        }
        for (int round = 1; round < lanes; round *= 2) rows = interleave(rows);
        for (int row = 0; row < lanes; ++row) sites[square + row].values[id] = rows[row];
      }
    }
  }

  /// Neighbouring sites are the places of a group.
  void store_groups(std::vector<Site>& sites) {
    for (auto first = sites.begin(); first != sites.end(); first += group_) {
      std::vector<Value> vectors;
      for (const Store& store : nest_.stores) {
        std::vector<Value> values;
        for (Site& site : std::span(first, group_))
          values.push_back(builder_.splat(writer_.evaluate(store.value, site), site.lanes));
        vectors.push_back(builder_.interleave(values));
      }
      const Value mask = first->mask ? builder_.interleave(std::vector(group_, first->mask)) : Value();
      for (size_t which = 0; which < vectors.size(); ++which) {
        const Store& store = nest_.stores[which];
        const Index place = writer_.in_lane(substitute(store.index, first->position), 0);
        builder_.store(store.array, writer_.value_of(place), vectors[which], mask);
      }
    }
  }

  /// Zips each row of the first half with its fellow in the second.
  std::vector<Value> interleave(const std::vector<Value>& rows) {
    const int lanes = static_cast<int>(rows.size());
    std::vector<Value> result;
    for (int row = 0; row < lanes; ++row) {
      std::vector<int> picks(lanes);
      for (int lane = 0; lane < lanes; ++lane) picks[lane] = lane % 2 * lanes + row % 2 * lanes / 2 + lane / 2;
      result.push_back(builder_.shuffle(rows[row / 2], rows[(row + lanes) / 2], picks));
    }
    return result;
  }

  /// Runs the reductions over the Reduced axes, or those over the Inner ones, and leaves their results in the sites.
  void reduce(std::vector<Site>& sites, Role role) {
    std::vector<const Reduction*> reductions;
    for (const Reduction& reduction : nest_.reductions) {
      if ((reduction.over == Role::Inner) == (role == Role::Inner)) reductions.push_back(&reduction);
    }
    const bool across_lanes = nest_.axes[schedule_.vector_axis].role == role;
    const size_t chains = across_lanes ? Size(schedule_.unroll[schedule_.vector_axis]) : Size(1);
    const size_t count = reductions.size();
    std::vector<Value> totals;  // By site, chain and reduction.
    for (size_t each = 0; each < sites.size() * chains * count; ++each) {
      totals.push_back(start_total(writer_, nest_, *reductions[each % count], schedule_.lanes));
    }
    const std::optional<ScaledSum> scaled =
        count == 1 ? ScaledSum::find(nest_, schedule_, *reductions[0]) : std::nullopt;
    writer_.sweep(spans(nest_.axes_with(role), builder_.index(0)), sites, [&](std::vector<Site>& points) {
      if (role == Role::Reduced) lookahead_.fetch(points, nest_.all_factors(), false);
      if (count < nest_.reductions.size() && role == Role::Reduced) reduce_inner(points);
      if (scaled) return scaled->add(writer_, points, totals);
      const size_t steps = points.size() / sites.size();
      for (size_t step = 0; step < steps; ++step) {
        for (size_t site = 0; site < sites.size(); ++site) {
          for (size_t which = 0; which < count; ++which) {
            const Value total = totals[(site * chains + step % chains) * count + which];
            Site& point = points[site * steps + step];
            const Value before = builder_.read(total);
            const Value next = accumulate(writer_, *reductions[which], before, point);
            builder_.write(total, across_lanes && point.mask ? builder_.select(point.mask, next, before) : next);
          }
        }
      }
    });
    for (size_t which = 0; which < count; ++which) {
      const TermId id = result_of(nest_, *reductions[which]);
      const Op op = combiner(reductions[which]->aggregate);
      for (size_t site = 0; site < sites.size(); ++site) {
        const auto chain = [&](size_t number) {
          return builder_.read(totals[(site * chains + number) * count + which]);
        };
        Value total = chain(0);
        for (size_t number = 1; number < chains; ++number) total = builder_.compute(op, {total, chain(number)});
        sites[site].values[id] = across_lanes ? combine_lanes(op, total) : total;
      }
    }
  }

  /// Points that differ only along axes which the inner reductions ignore share their results.
  void reduce_inner(std::vector<Site>& points) {
    std::vector<TermId> factors;
    for (const Reduction& reduction : nest_.reductions) {
      if (reduction.over == Role::Inner) std::ranges::copy(reduction.factors, std::back_inserter(factors));
    }
    std::vector<Site> distinct;
    std::vector<size_t> places;
    for (Site point : points) {
      for (int axis = 0; axis < nest_.rank(); ++axis) {
        if (!varies(nest_, factors, {axis})) point.position[axis] = 0;
      }
      places.push_back(std::ranges::find(distinct, point.position, &Site::position) - distinct.begin());
      if (places.back() == distinct.size()) distinct.push_back(std::move(point));
    }
    reduce(distinct, Role::Inner);
    for (size_t point = 0; point < points.size(); ++point) points[point].values = distinct[places[point]].values;
  }

  const Nest& nest_;
  const Schedule& schedule_;
  LoopWriter writer_;
  kernel::Builder& builder_;
  StreamLookahead lookahead_;
  int64_t group_;
};

}  // namespace

int64_t points_a_task(int64_t points, int64_t work_a_point, const Target& target) {
  const CostModel::Tasks tasks = CostModel(target).tasks;
  const int64_t size =
      std::max(ceil_div(tasks.min_work, work_a_point), ceil_div(points, target.threads * tasks.per_thread));
  const int64_t whole_rounds = points / size / target.threads;
  if (whole_rounds == 0) return size;
  // The tasks of a last round that would leave threads idle are spread over the other rounds.
  const auto busiest_share = [&](int64_t each) { return ceil_div(ceil_div(points, each), target.threads) * each; };
  const int64_t larger = ceil_div(points, whole_rounds * target.threads);
  const double busy_threads = static_cast<double>(points) / static_cast<double>(busiest_share(size));
  const bool idles = static_cast<double>(target.threads) - busy_threads > tasks.max_idle_threads;
  return idles && busiest_share(larger) < busiest_share(size) ? larger : size;
}

Schedule choose_stream_schedule(const Nest& nest, const Target& target) {
  Schedule schedule{extents_of(nest, row_major(nest.rank())), Shape(nest.rank(), 1)};
  schedule.vector_axis = choose_vector_axis(nest, lanes_of(nest, target));
  if (schedule.vector_axis >= 0) schedule.lanes = lanes_of(nest, target);
  if (!nest.reductions.empty() && !nest.is_scan()) choose_unrolling(nest, target, schedule);
  const int across = across_axis(nest, schedule.vector_axis);
  if (across >= 0 && nest.axes[across].extent >= schedule.lanes &&
      work_of(nest, stored_terms(nest)) <= kMaxSquareWork) {
    schedule.unroll[across] = schedule.lanes;
  }
  if (stored_group(nest) > 1) {
    schedule.unroll.back() = stored_group(nest);
  } else if (across < 0 && nest.reductions.empty()) {
    schedule.lanes *= registers_a_vector(nest, schedule, target);
    unroll_short_reuse(nest, schedule);
  }
  choose_tiles(nest, target, schedule);
  return schedule;
}

kernel::Kernel write_stream(const Nest& nest, const Schedule& schedule, const Target& target) {
  return StreamWriter(nest, schedule, target).write();
}

}  // namespace tenun::cpu
