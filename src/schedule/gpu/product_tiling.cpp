#include <algorithm>
#include <map>

#include "schedule/accesses.h"
#include "schedule/gpu/panel.h"
#include "schedule/gpu/product.h"

namespace tenun::gpu {
namespace {

using kernel::kTileSide;

constexpr size_t kCandidates = 6;
constexpr std::array<int64_t, 5> kSides = {8, 16, 32, 64, 128};
/// A thread holds at most this many bytes of each panel in registers on their way to shared memory.
constexpr int64_t kMostFetchedBytes = 64;

// Costs in instructions of one thread.
constexpr double kSharedElement = 1;
constexpr double kFetchedElement = 6;
constexpr double kBlock = 60;
constexpr double kTileProduct = 8;
/// The share of the threads that a device can hold that is enough to keep it busy.
constexpr double kBusyShare = 0.125;

struct Tiling {
  int64_t height, width, depth;
  int64_t own_height, own_width;
  int64_t team;  ///< The threads that hold one owner's sums together.

  int64_t threads() const { return height / own_height * (width / own_width) * team; }
};

class Tiler {
 public:
  Tiler(const Nest& nest, const Target& target)
      : nest_(nest),
        target_(target),
        rows_(nest.points(nest.axes_with(Role::Row))),
        columns_(nest.points(nest.axes_with(Role::Column))),
        depth_(nest.points(nest.axes_with(Role::Reduced))),
        dtype_(nest.terms[nest.reductions[0].factors[0]].dtype) {}

  std::vector<Schedule> schedules() const {
    std::vector<Schedule> result;
    if (has_tiles()) result = best({16, 32, 64}, {16, 32}, target_.subgroup_threads);
    return result.empty() ? best({1, 2, 4, 8}, {4, 8, 16}, 1) : result;
  }

 private:
  bool has_tiles() const {
    const std::vector<TermId>& factors = nest_.reductions[0].factors;
    const std::optional<DType> half = half_type_of(nest_, factors[0]);
    return half && half == half_type_of(nest_, factors[1]) && target_.has_tiles(*half) && target_.subgroup_threads > 1;
  }

  /// The cheapest tiling for each size of block, cheapest first.
  std::vector<Schedule> best(const Shape& own_sides, const Shape& depths, int64_t team) const {
    std::multimap<double, Tiling> by_cost;
    for (const int64_t height : kSides) {
      for (const int64_t width : kSides) {
        std::optional<Tiling> chosen;
        for (const int64_t own_height : own_sides) {
          for (const int64_t own_width : own_sides) {
            for (const int64_t depth : depths) {
              const Tiling tiling{height, width, depth, own_height, own_width, team};
              if (fits(tiling) && (!chosen || cost(tiling) < cost(*chosen))) chosen = tiling;
            }
          }
        }
        if (chosen) by_cost.emplace(cost(*chosen), *chosen);
      }
    }
    std::vector<Schedule> result;
    for (const auto& [cost, tiling] : by_cost) {
      if (result.size() < kCandidates) result.push_back(schedule_of(tiling));
    }
    return result;
  }

  bool fits(const Tiling& tiling) const {
    const auto [height, width, depth, own_height, own_width, team] = tiling;
    if (own_height > height || own_width > width || tiling.threads() > target_.group_threads) return false;
    const bool tiles = team > 1;
    const int64_t element = tiles ? 2 : size_of(dtype_);
    const auto panel = [&](int64_t side) { return Panel::bytes({side, depth, 1, tiles}, element, target_); };
    const int64_t passing = tiles ? tiling.threads() / team * kTileSide * kTileSide * size_of(DType::F32) : 0;
    const int64_t register_bytes = std::max<int64_t>(size_of(dtype_), 4);
    return panel(height) + panel(width) + passing <= target_.shared_bytes &&
           own_height * own_width * register_bytes <= 256 * team &&
           std::max(height, width) * depth * (tiles ? 4 : register_bytes) <= kMostFetchedBytes * tiling.threads();
  }

  double cost(const Tiling& tiling) const {
    const auto real = [](int64_t number) { return static_cast<double>(number); };
    const auto [height, width, depth, own_height, own_width, team] = tiling;
    const double multiply = team > 1 ? kTileProduct * real(own_height * own_width) / (kTileSide * kTileSide * kTileSide)
                                     : real(own_height * own_width);
    const double step = multiply + kSharedElement * real(own_height + own_width) / real(team) +
                        kFetchedElement * real(height + width) / real(tiling.threads());
    const double thread = real(ceil_div(depth_, depth)) * (real(depth) * step + kBlock) +
                          kFetchedElement * real(own_height * own_width) / real(team);
    // Hardware runs threads in groups of up to 64, whether or not there are that many.
    const double threads = real(nest_.points(nest_.axes_with(Role::Parallel))) * real(ceil_div(rows_, height)) *
                           real(ceil_div(columns_, width)) * real(std::max<int64_t>(tiling.threads(), 64));
    return thread * (threads + kBusyShare * real(target_.threads));
  }

  Schedule schedule_of(const Tiling& tiling) const {
    const int row = nest_.axes_with(Role::Row).back();
    const int column = nest_.axes_with(Role::Column)[0];
    const int reduced = nest_.axes_with(Role::Reduced).back();
    const auto lanes = static_cast<int>(std::min<int64_t>({target_.lanes(dtype_), tiling.own_width, 4}));
    Schedule schedule{Shape(nest_.rank(), 1), Shape(nest_.rank(), 1), column, lanes, tiling.threads(), tiling.team};
    schedule.tile[row] = tiling.height;
    schedule.tile[column] = tiling.width;
    schedule.tile[reduced] = tiling.depth;
    schedule.unroll[row] = tiling.own_height;
    schedule.unroll[column] = tiling.own_width;
    schedule.unroll[reduced] = 4;
    return schedule;
  }

  const Nest& nest_;
  const Target& target_;
  int64_t rows_;
  int64_t columns_;
  int64_t depth_;
  DType dtype_;
};

}  // namespace

std::vector<Schedule> product_schedules(const Nest& nest, const Target& target) {
  return Tiler(nest, target).schedules();
}

}  // namespace tenun::gpu
