#include "schedule/cpu/product.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "schedule/accesses.h"
#include "schedule/reduction.h"

namespace tenun::cpu {
namespace {

using kernel::Value;

/// The place of a site within a block, in row-major order.
Index place_in(const std::vector<Span>& block, const Site& site) {
  Index place;
  for (const Span& span : block) place = place * span.size + (site.position[span.axis] - span.origin);
  return place;
}

std::vector<Span> joined(std::vector<Span> outer, const std::vector<Span>& inner) {
  outer.insert(outer.end(), inner.begin(), inner.end());
  return outer;
}

class ProductWriter {
 public:
  ProductWriter(const Nest& nest, const Schedule& schedule, const Target& target)
      : nest_(nest),
        schedule_(schedule),
        writer_(nest, target),
        builder_(writer_.builder()),
        factors_(nest.reductions[0].factors),
        dtype_(nest.terms[factors_[0]].dtype),
        column_(schedule.vector_axis),
        row_axes_(nest.axes_with(Role::Row)),
        depth_axes_(nest.axes_with(Role::Reduced)),
        width_(schedule.unroll[column_] * schedule.lanes),
        height_(element_count(tile_sizes(schedule, row_axes_))),
        depth_(element_count(tile_sizes(schedule, depth_axes_))),
        packed_(is_packed(nest, width_)),
        rows_adjacent_(copies_along_rows()),
        left_stride_(padded(rows_adjacent_ ? height_ : depth_)),
        sums_stride_(padded(schedule.tile[column_])),
        left_(scratch(left_stride_ * (rows_adjacent_ ? depth_ : height_))),
        right_(packed_ ? nest.terms[factors_[1]].source : scratch(schedule.tile[column_] * depth_)),
        sums_(scratch(sums_stride_ * height_)) {}

  kernel::Kernel write() {
    std::vector<int> axes = nest_.axes_with(Role::Parallel);
    const auto batch = std::ssize(axes);
    // Neighbouring tasks run on one thread, and should share the larger factor.
    const bool columns_outside = nest_.axes[column_].extent > nest_.points(row_axes_) || nest_.is_resizable;
    axes.insert(axes.end(), row_axes_.begin(), row_axes_.end());
    axes.insert(columns_outside ? axes.begin() + batch : axes.end(), column_);
    const Shape sizes = tile_sizes(schedule_, axes);
    return builder_.finish(
        writer_.each_tile(axes, sizes, [&](Value number) { write_tile(writer_.tile(axes, sizes, number)); }));
  }

 private:
  void write_tile(const std::vector<Span>& spans) {
    base_ = writer_.origin();
    for (const Span& span : spans) {
      base_.position[span.axis] = span.origin;
      if (nest_.axes[span.axis].role == Role::Row) rows_.push_back(span);
      if (span.axis == column_) columns_ = {column_, span.origin, span.size, schedule_.lanes};
    }
    const Shape depths = tile_sizes(schedule_, depth_axes_);
    builder_.loop(writer_.tile_count(depth_axes_, depths), [&](Value number) {
      const std::vector<Span> block = writer_.tile(depth_axes_, depths, number);
      copy_left(block);
      if (!packed_) copy_right(block);
      multiply(block, unequal(number, builder_.index(0)));
    });
    epilogue();
  }

  int scratch(int64_t elements) { return builder_.add_array({kernel::Space::Shared, dtype_, elements}); }

  /// A row's length in whole cache lines, and an odd number of them, so that rows spread over the cache's sets.
  int64_t padded(int64_t elements) const { return (ceil_div(elements, line()) | 1) * line(); }
  int64_t line() const { return 64 / size_of(dtype_); }

  /// The lanes with which an axis can be copied: a block must not end inside a vector.
  int lanes_along(int axis) const {
    const bool whole = schedule_.tile[axis] >= nest_.axes[axis].extent || schedule_.tile[axis] % schedule_.lanes == 0;
    return whole ? schedule_.lanes : 1;
  }

  bool copies_along_rows() const {
    const auto cost = [&](int axis) { return vector_cost(nest_, {factors_[0]}, axis, lanes_along(axis)); };
    return cost(row_axes_.back()) < cost(depth_axes_.back());
  }

  Index left_place(const Index& row, const Index& step) const {
    return rows_adjacent_ ? step * left_stride_ + row : row * left_stride_ + step;
  }

  Value points(const std::vector<Span>& block) {
    Value count = builder_.index(1);
    for (const Span& span : block) count = count * writer_.length(span);
    return count;
  }

  void copy_left(const std::vector<Span>& block) {
    std::vector<Span> spans = rows_adjacent_ ? joined(block, rows_) : joined(rows_, block);
    Span& inner = spans.back();
    inner.lanes = lanes_along(inner.axis);
    for (const int64_t unroll : {2, 4, 8}) {
      const int64_t stride = unroll * inner.lanes;
      if (inner.size % stride == 0 && nest_.axes[inner.axis].factor() % stride == 0) inner.unroll = unroll;
    }
    if (vector_cost(nest_, {factors_[0]}, inner.axis, inner.lanes) > 1) inner.unroll = 1;
    writer_.sweep(spans, {base_}, [&](std::vector<Site>& sites) {
      for (Site& site : sites) {
        const Index place = left_place(place_in(rows_, site), place_in(block, site));
        writer_.store(left_, place, writer_.evaluate(factors_[0], site), site);
      }
    });
  }

  void copy_right(const std::vector<Span>& block) {
    Span columns = columns_;
    if (nest_.axes[column_].factor() % width_ == 0) columns.unroll = schedule_.unroll[column_];
    const auto cost = [&](int axis) { return vector_cost(nest_, {factors_[1]}, axis, schedule_.lanes); };
    const bool transposing = cost(depth_axes_.back()) < cost(column_) - 0.5;
    if (transposing) columns.unroll = 1;
    writer_.sweep(
        transposing ? joined({columns}, block) : joined(block, {columns}), {base_}, [&](std::vector<Site>& sites) {
          for (Site& site : sites) {
            const Value value = writer_.evaluate(factors_[1], site);
            const Index column = site.position[column_] - columns_.origin;
            site.mask = {};  // A panel has room for whole vectors.
            writer_.store(right_, (column / width_ * depth_ + place_in(block, site)) * width_ + column % width_, value,
                          site);
          }
        });
  }

  /// Where a panel of the second factor begins for a block.
  Index panel_place(const std::vector<Span>& block, const Index& panel) const {
    if (!packed_) return panel * (depth_ * width_);
    Position position = base_.position;
    for (const Span& span : block) position[span.axis] = span.origin;
    position[column_] = columns_.origin + panel * width_;
    return substitute(nest_.terms[factors_[1]].index, position);
  }

  /// The numbers of rows that a task can have beyond its whole register tiles.
  std::set<int64_t> leftover_rows(int64_t tile_rows) const {
    std::set<int64_t> heights = {1};
    for (const Span& span : rows_) {
      std::set<int64_t> next;
      for (const int64_t height : heights) {
        const Axis& axis = nest_.axes[span.axis];
        next.insert({height * span.size % tile_rows, height * (axis.extent % span.size) % tile_rows});
        for (int64_t left = 1; axis.varies() && left < tile_rows; ++left) next.insert(height * left % tile_rows);
      }
      heights = std::move(next);
    }
    heights.erase(0);
    return heights;
  }

  void multiply(const std::vector<Span>& block, Value adding) {
    const int64_t tile_rows = schedule_.unroll[row_axes_.back()];
    const Value height = points(rows_);
    const Value tiles = builder_.raw(Op::Div, height, builder_.index(tile_rows));
    const Value panels =
        builder_.raw(Op::Div, writer_.length(columns_) + builder_.index(width_ - 1), builder_.index(width_));
    const auto each_panel = [&](const std::function<void(const Index&)>& body) {
      builder_.loop(panels, [&](Value panel) { body(writer_.bind(panel, ceil_div(columns_.size, width_))); });
    };
    const auto each_tile = [&](const std::function<void(const Index&, int64_t)>& body) {
      const auto first_row = [&](Value tile) { return writer_.bind(tile, height_ / tile_rows + 1) * tile_rows; };
      builder_.loop(tiles, [&](Value tile) { body(first_row(tile), tile_rows); });
      for (const int64_t left : leftover_rows(tile_rows)) {
        builder_.when(equal(height - tiles * builder_.index(tile_rows), builder_.index(left)),
                      [&] { body(first_row(tiles), left); });
      }
    };
    // One factor's strip stays in the first-level cache while the other's stream past it, which takes unit strides.
    if (rows_adjacent_) {
      each_tile([&](const Index& row, int64_t rows) {
        each_panel([&](const Index& panel) { multiply_tile(block, row, rows, panel, adding); });
      });
    } else {
      each_panel([&](const Index& panel) {
        each_tile([&](const Index& row, int64_t rows) { multiply_tile(block, row, rows, panel, adding); });
      });
    }
  }

  /// How far the innermost loop is unrolled: a number that divides the points of every block.
  int64_t steps_at_once(const std::vector<Span>& block) const {
    int64_t common = 1;
    for (const Span& span : block) common *= std::gcd(span.size, nest_.axes[span.axis].factor());
    return std::gcd<int64_t>(common, schedule_.unroll[depth_axes_.back()]);
  }

  void multiply_tile(const std::vector<Span>& block, const Index& first_row, int64_t rows, const Index& panel,
                     Value adding) {
    const int lanes = schedule_.lanes;
    const int64_t vectors = schedule_.unroll[column_];
    std::vector<Value> totals;
    for (int64_t each = 0; each < rows * vectors; ++each)
      totals.push_back(builder_.variable(builder_.constant({dtype_, 0}, lanes)));
    const Index strip = panel_place(block, panel);
    const int64_t unroll = steps_at_once(block);
    // The tiles of one panel take turns to fetch the lines of the next, which may be as far away as main memory.
    const Index tile = first_row / schedule_.unroll[row_axes_.back()];
    const Value ahead = writer_.value_of(panel_place(block, panel + 1) + tile * line() % (unroll * width_));
    const Value right_start = writer_.value_of(strip);
    builder_.loop(builder_.raw(Op::Div, points(block), builder_.index(unroll)), [&](Value counter) {
      const Value passed = counter * builder_.index(unroll * width_);
      if (packed_) builder_.prefetch(right_, ahead + passed);
      for (int64_t turn = 0; turn < unroll; ++turn) {
        const Index step = writer_.bind(counter, depth_) * unroll + turn;
        std::vector<Value> right;
        for (int64_t vector = 0; vector < vectors; ++vector) {
          right.push_back(
              builder_.load(right_, right_start + passed + builder_.index(turn * width_ + vector * lanes), lanes));
        }
        for (int64_t row = 0; row < rows; ++row) {
          const Value left = builder_.load(left_, writer_.value_of(left_place(first_row + row, step)), 1);
          for (int64_t vector = 0; vector < vectors; ++vector) {
            const Value total = totals[row * vectors + vector];
            builder_.write(total, builder_.fma(left, right[vector], builder_.read(total)));
          }
        }
      }
    });
    const auto each_total = [&](const std::function<void(Value, Value)>& body) {
      for (int64_t each = 0; each < rows * vectors; ++each) {
        const Index place = (first_row + each / vectors) * sums_stride_ + panel * width_ + each % vectors * lanes;
        body(totals[each], writer_.value_of(place));
      }
    };
    builder_.when(adding, [&] {
      each_total([&](Value total, Value place) {
        builder_.write(total, builder_.read(total) + builder_.load(sums_, place, lanes));
      });
    });
    each_total([&](Value total, Value place) { builder_.store(sums_, place, builder_.read(total)); });
  }

  void epilogue() {
    writer_.sweep(joined(rows_, {columns_}), {base_}, [&](std::vector<Site>& sites) {
      Site& site = sites[0];
      const Index place = place_in(rows_, site) * sums_stride_ + site.position[column_] - columns_.origin;
      site.values[result_of(nest_, nest_.reductions[0])] = writer_.load(sums_, place, {site.position, site.lanes});
      writer_.finish_point(site);
    });
  }

  const Nest& nest_;
  const Schedule& schedule_;
  LoopWriter writer_;
  kernel::Builder& builder_;
  const std::vector<TermId>& factors_;
  DType dtype_;
  int column_;
  std::vector<int> row_axes_;
  std::vector<int> depth_axes_;
  int64_t width_;   ///< Columns in a panel.
  int64_t height_;  ///< Rows in a task.
  int64_t depth_;   ///< Reduced points in a block.
  bool packed_;
  bool rows_adjacent_;  ///< Whether the copy of the first factor is [step][row] rather than [row][step].
  int64_t left_stride_;
  int64_t sums_stride_;
  int left_;
  int right_;
  int sums_;
  Site base_;
  std::vector<Span> rows_;
  Span columns_;
};

}  // namespace

bool is_packed(const Nest& nest, int64_t width) {
  const Term& factor = nest.terms[nest.reductions[0].factors[1]];
  if (factor.kind != Term::Kind::Load || !factor.guards.empty()) return false;
  const int column = nest.axes_with(Role::Column)[0];
  const int lane = nest.rank();
  Position position = variables(extents_of(nest, row_major(nest.rank())));
  position[column] =
      Index::variable(column, ceil_div(nest.axes[column].extent, width)) * width + Index::variable(lane, width);
  const Index index = substitute(factor.index, position);
  const auto plain = [&](const Index::Term& term) { return !term.atom.dividend && term.atom.variable <= lane; };
  if (!std::ranges::all_of(index.terms(), plain) || index.coefficient(lane) != 1) return false;
  int64_t stride = width;
  const std::vector<int> reduced = nest.axes_with(Role::Reduced);
  for (auto axis = reduced.rbegin(); axis != reduced.rend(); stride *= nest.axes[*axis++].extent) {
    if (index.coefficient(*axis) != stride) return false;
  }
  return index.range().second < nest.arrays[factor.source].elements;
}

kernel::Kernel write_product(const Nest& nest, const Schedule& schedule, const Target& target) {
  return ProductWriter(nest, schedule, target).write();
}

}  // namespace tenun::cpu
