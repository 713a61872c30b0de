#include "schedule/gpu/stream.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "schedule/gpu/flat.h"
#include "schedule/nest/accesses.h"
#include "schedule/nest/reduction.h"

namespace tenun::gpu {
namespace {

using kernel::Value;

/// How many partial results one thread combines between two barriers.
constexpr int64_t kFanIn = 8;

void add_terms(const Index& index, std::vector<Index::Atom>& atoms) {
  for (const auto& [atom, coefficient] : index.summands()) {
    if (atom.dividend) add_terms(*atom.dividend, atoms);
    if (atom.variable >= kTermVariables) atoms.push_back(atom);
  }
}

/// The parallel axes, counting the points that one thread takes along each as one.
FlatAxes first_points(const Nest& nest, const Schedule& schedule) {
  FlatAxes flat(nest, nest.axes_with(Role::Parallel));
  for (size_t place = 0; place < flat.axes.size(); ++place) flat.extents[place] /= schedule.unroll[flat.axes[place]];
  flat.points = element_count(flat.extents);
  return flat;
}

class StreamWriter {
 public:
  StreamWriter(const Nest& nest, const Schedule& schedule, const Target& target)
      : nest_(nest),
        schedule_(schedule),
        target_(target),
        writer_(nest, target),
        builder_(writer_.builder()),
        parallel_(first_points(nest, schedule)),
        reduced_(nest, nest.axes_with(Role::Reduced)),
        along_reduced_(schedule.vector_axis >= 0 && nest.axes[schedule.vector_axis].role == Role::Reduced),
        lanes_(along_reduced_ ? 1 : schedule.lanes),
        points_(parallel_.points / lanes_) {}

  kernel::Kernel write() { return nest_.axes_with(Role::Serial).empty() ? write_points() : write_scatter(); }

 private:
  /// No more threads than there is work for, but whole subgroups.
  void choose_threads(int64_t needed) {
    const auto power = static_cast<int64_t>(std::bit_ceil<uint64_t>(needed));
    threads_ = std::min(schedule_.threads, std::max(power, target_.subgroup_threads));
    tasks_ = ceil_div(needed, threads_);
    thread_ = writer_.bind(builder_.thread(), threads_);
    task_ = writer_.bind(builder_.task(), tasks_);
  }

  Site site_of(const Index& point) {
    Site site = writer_.origin();
    const Shape patch = tile_sizes(schedule_, parallel_.axes);
    const int64_t patch_points = element_count(patch);
    if (patch_points == 1) {
      parallel_.place(writer_, point, lanes_, site);
      return site;
    }
    Shape counts = parallel_.extents;
    for (size_t place = 0; place < patch.size(); ++place) counts[place] /= patch[place];
    counts.insert(counts.end(), patch.begin(), patch.end());
    const Position parts = digits(writer_, clamped(writer_, point, points_), counts);
    for (size_t place = 0; place < patch.size(); ++place) {
      site.position[parallel_.axes[place]] = parts[place] * patch[place] + parts[patch.size() + place];
    }
    return site;
  }

  std::vector<Site> sites_of(const Index& point) {
    std::vector<Site> sites = {site_of(point)};
    for (const int axis : parallel_.axes) {
      const int64_t unroll = schedule_.unroll[axis];
      for (const Site& first : std::exchange(sites, {})) {
        for (int64_t step = 0; step < unroll; ++step) {
          sites.emplace_back(first).position[axis] = first.position[axis] * unroll + step;
        }
      }
    }
    return sites;
  }

  kernel::Kernel write_points() {
    const int64_t team = schedule_.team;
    choose_threads(points_ * team);
    const int64_t at_once = threads_ / team;
    // Threads that are neighbours read neighbours: they are of one team if the operands lie along the reduced axes.
    member_stride_ = along_reduced_ ? 1 : at_once;
    const Position parts = digits(writer_, thread_, along_reduced_ ? Shape{at_once, team} : Shape{team, at_once});
    member_ = parts[along_reduced_ ? 1 : 0];
    const Index point = task_ * at_once + parts[along_reduced_ ? 0 : 1];
    std::vector<Site> sites = sites_of(point);
    if (!nest_.reductions.empty()) reduce(sites);
    builder_.when(is_below(writer_, point, points_) & is_below(writer_, member_, 1), [&] {
      for (Site& site : sites) writer_.finish_point(site);
    });
    return builder_.finish(tasks_, threads_);
  }

  kernel::Kernel write_scatter() {
    const int64_t team = schedule_.team;
    choose_threads(points_ * team);
    const Index number = task_ * threads_ + thread_;
    const int serial = nest_.axes_with(Role::Serial)[0];
    const Position parts = digits(writer_, clamped(writer_, number, points_ * team), {team, points_});
    const Value part = writer_.value_of(parts[0]);
    builder_.when(is_below(writer_, number, points_ * team), [&] {
      writer_.sweep(std::array{Span{serial, 0, nest_.axes[serial].extent}}, {site_of(parts[1])},
                    [&](std::vector<Site>& sites) {
                      if (team == 1) return writer_.finish_point(sites[0]);
                      const Value place = writer_.evaluate(scattered_by(nest_)[0].variable - kTermVariables, sites[0]);
                      const Value owner = builder_.cast(place, part.dtype()) & builder_.index(team - 1);
                      builder_.when(equal(owner, part), [&] { writer_.finish_point(sites[0]); });
                    });
    });
    return builder_.finish(tasks_, threads_);
  }

  /// Runs the reductions, and leaves their results in the sites of each team's first member.
  void reduce(std::vector<Site>& sites) {
    std::vector<std::vector<Value>> totals(sites.size());
    for (std::vector<Value>& own : totals) {
      for (const Reduction& each : nest_.reductions) own.push_back(start_total(writer_, nest_, each, schedule_.lanes));
    }
    walk_reduced(sites, [&](size_t owner, Site& point, Value exists) {
      for (size_t which = 0; which < nest_.reductions.size(); ++which) {
        const Value total = builder_.read(totals[owner][which]);
        const Value next = accumulate(writer_, nest_.reductions[which], total, point);
        builder_.write(totals[owner][which], exists ? builder_.select(exists, next, total) : next);
      }
    });
    writer_.use_lanes(lanes_);
    for (size_t owner = 0; owner < sites.size(); ++owner) {
      for (size_t which = 0; which < nest_.reductions.size(); ++which) {
        const TermId id = result_of(nest_, nest_.reductions[which]);
        const Op op = combiner(nest_.reductions[which].aggregate);
        const Value total = builder_.read(totals[owner][which]);
        sites[owner].values[id] = combine_team(op, along_reduced_ ? combine_lanes(op, total) : total);
      }
    }
  }

  /// Visits this thread's share of the reduced points of each site, with a condition where a point may lie past their
  /// end.
  void walk_reduced(const std::vector<Site>& sites, const std::function<void(size_t, Site&, Value)>& visit) {
    if (schedule_.team == 1 && !along_reduced_) {
      std::vector<Span> spans;
      for (const int axis : reduced_.axes)
        spans.push_back({axis, 0, nest_.axes[axis].extent, 1, schedule_.unroll[axis]});
      return writer_.sweep(spans, sites, [&](std::vector<Site>& points) {
        for (size_t each = 0; each < points.size(); ++each)
          visit(each * sites.size() / points.size(), points[each], {});
      });
    }
    const int lanes = along_reduced_ ? schedule_.lanes : 1;
    const int64_t unroll = schedule_.unroll[reduced_.axes.back()];
    const int64_t iterations = ceil_div(reduced_.points / lanes, schedule_.team * unroll);
    builder_.loop(builder_.index(iterations), [&](Value iteration) {
      for (int64_t turn = 0; turn < unroll; ++turn) {
        const Index number = (writer_.bind(iteration, iterations) * unroll + turn) * schedule_.team + member_;
        for (size_t owner = 0; owner < sites.size(); ++owner) {
          Site point = sites[owner];
          reduced_.place(writer_, number, lanes, point);
          visit(owner, point, reduced_.contains(writer_, number, lanes));
        }
      }
    });
  }

  /// The total of all of a team's members, which is right in its first.
  Value combine_team(Op op, Value total) {
    int64_t combined = 1;  // Members, of which the first has their total.
    if (along_reduced_ && size_of(total.dtype()) == 4) {
      for (; combined < std::min(schedule_.team, target_.subgroup_threads); combined *= 2) {
        total = builder_.compute(op, {total, builder_.exchange(total, combined)});
      }
    }
    if (combined == schedule_.team) return total;
    const int lanes = total.type.lanes;
    const auto [known, added] = exchange_arrays_.try_emplace(total.dtype());
    if (added) known->second = builder_.add_array({kernel::Space::Shared, total.dtype(), threads_ * lanes});
    const int array = known->second;
    const auto slot = [&](int64_t member) { return writer_.value_of((thread_ + member * member_stride_) * lanes); };
    const Value result = builder_.variable(total);
    if (!added) builder_.barrier();
    builder_.store(array, slot(0), total);
    while (combined < schedule_.team) {
      const int64_t fan_in = std::min(kFanIn, schedule_.team / combined);
      builder_.barrier();
      builder_.when(is_below(writer_, member_ % (combined * fan_in), 1), [&] {
        Value sum = builder_.read(result);
        for (int64_t other = 1; other < fan_in; ++other) {
          sum = builder_.compute(op, {sum, builder_.load(array, slot(other * combined), lanes)});
        }
        builder_.write(result, sum);
        if (combined * fan_in < schedule_.team) builder_.store(array, slot(0), sum);
      });
      combined *= fan_in;
    }
    return builder_.read(result);
  }

  const Nest& nest_;
  const Schedule& schedule_;
  const Target& target_;
  LoopWriter writer_;
  kernel::Builder& builder_;
  FlatAxes parallel_;
  FlatAxes reduced_;
  bool along_reduced_;
  int lanes_;       ///< Along the parallel axes.
  int64_t points_;  ///< Counting a vector as one.
  int64_t threads_ = 1;
  int64_t tasks_ = 1;
  Index thread_;
  Index task_;
  Index member_;  ///< This thread's number in its team.
  int64_t member_stride_ = 1;
  std::map<DType, int> exchange_arrays_;
};

}  // namespace

std::vector<Index::Atom> scattered_by(const Nest& nest) {
  std::vector<Index::Atom> atoms;
  add_terms(nest.stores[0].index, atoms);
  return atoms;
}

kernel::Kernel write_stream(const Nest& nest, const Schedule& schedule, const Target& target) {
  return StreamWriter(nest, schedule, target).write();
}

}  // namespace tenun::gpu
