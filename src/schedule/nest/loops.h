#pragma once

#include <functional>
#include <map>
#include <vector>

#include "kernel/builder.h"
#include "schedule/nest/nest.h"

namespace tenun {

/// A point of a nest, or a vector of points along one axis, in terms of a kernel's loop variables.
struct Site {
  Position position;
  int lanes = 1;
  kernel::Value mask = {};  ///< The lanes that exist, if not all do. The first always does.
  /// The terms computed here so far. A schedule puts in the results of reductions.
  std::map<TermId, kernel::Value> values = {};
};

/// A loop over `size` positions of an axis from `origin` on, but not past the axis's end.
struct Span {
  int axis = 0;
  Index origin;
  int64_t size = 1;
  int lanes = 1;
  /// Each iteration takes this many steps or vectors. It divides the number of whole ones, in `size` and in the axis.
  /// Only an axis of fixed extent that is walked without vectors may leave steps over.
  int64_t unroll = 1;
};

/// Writes a nest's loops, indices and terms into a kernel: the parts from which every schedule is put together.
class LoopWriter {
 public:
  using Body = std::function<void(std::vector<Site>&)>;

  LoopWriter(const Nest& nest, const Target& target);

  kernel::Builder& builder() { return builder_; }
  Site origin() const { return {Position(nest_.rank())}; }

  /// An index variable for a value in 0 .. extent - 1.
  Index bind(kernel::Value value, int64_t extent);
  kernel::Value value_of(const Index& index);
  /// Where it can, this adds the lanes last.
  kernel::Value value_of(const Index& index, DType dtype);
  /// The variable that numbers the lanes of the sites that are evaluated from now on.
  Index use_lanes(int lanes);
  /// An index of such a site in one of its lanes.
  Index in_lane(const Index& index, int lane) const;

  /// Numbers the tiles of these sizes over these axes in row-major order, and gives the spans of tile `number`.
  std::vector<Span> tile(const std::vector<int>& axes, const Shape& sizes, kernel::Value number);
  kernel::Value tile_count(const std::vector<int>& axes, const Shape& sizes);
  /// Shares those tiles among tasks, and returns how many tasks there are. Each has one tile, unless an axis varies.
  int64_t each_tile(const std::vector<int>& axes, const Shape& sizes, const std::function<void(kernel::Value)>& body);
  /// Runs `body` for this task's share of the numbers below `count`.
  void each_of_share(kernel::Value count, int64_t tasks, const std::function<void(kernel::Value)>& body);
  /// How many positions of the span exist.
  kernel::Value length(const Span& span);

  /// Nests the loops, outermost first, at `base`. Each call of `body` gets the sites of one unrolled iteration, and a
  /// vector that is not whole comes in a call of its own.
  void sweep(std::span<const Span> spans, std::vector<Site> base, const Body& body);

  /// An index of the nest, in terms of loop variables.
  Index at(const Index& index, Site& site);
  kernel::Value evaluate(TermId id, Site& site);
  /// Whether the bounds hold, and `condition` too. Absent where they are sure to.
  kernel::Value holds(const std::vector<BoundsCheck>& bounds, Site& site, kernel::Value condition = {});
  /// The index is in terms of loop variables. Where it is the same in all lanes, a load may give a scalar.
  kernel::Value load(int array, const Index& index, const Site& site, kernel::Value check = {});
  void store(int array, const Index& index, kernel::Value value, const Site& site, kernel::Value check = {});
  /// Absent if the store has none.
  kernel::Value condition_of(const Store& store, Site& site);
  /// One of the nest's stores, with this value.
  void store(const Store& store, kernel::Value value, Site& site);
  /// All of the nest's stores.
  void finish_point(Site& site);

  /// Whether all stores have conditions, and these change along none of the axes.
  bool can_skip(const std::vector<int>& axes) const;
  /// Whether the condition of some store holds at a site without lanes.
  kernel::Value is_stored(Site site);
  /// Runs `body` only if some point of these spans is stored.
  void when_stored(std::vector<Span> spans, const std::function<void()>& body);

 private:
  struct Strided {
    kernel::Value first;
    int64_t stride;
  };

  kernel::Value extent(int axis);
  kernel::Value tiles_along(int axis, int64_t size);
  std::optional<Strided> as_strided(const Index& index);
  bool moves_as_vector(int array, const Index& index, const Site& site, kernel::Value mask) const;
  kernel::Value gather(int array, const Index& index, const Site& site, kernel::Value check);
  kernel::Value reversed(kernel::Value vector);
  kernel::Value load_alternate(int array, kernel::Value first, int lanes, kernel::Value mask);

  const Nest& nest_;
  kernel::Builder builder_;
  std::vector<kernel::Value> variables_;
  int lane_ = -1;  ///< The variable that numbers the lanes of the open vector loop.
};

/// Tile sizes for these extents, outermost first, with about `points` points a tile: the inner axes are whole, one is
/// cut evenly into multiples of its `grain`, and the outer ones take one grain each.
Shape fit_tile(const Shape& extents, const Shape& grains, int64_t points);

int64_t tile_count(const Shape& extents, const Shape& sizes);

}  // namespace tenun
