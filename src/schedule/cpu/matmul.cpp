#include "schedule/cpu/matmul.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>

#include "schedule/cost/cost_model.h"
#include "schedule/cpu/lookahead.h"
#include "schedule/cpu/zero_skipping.h"
#include "schedule/nest/accesses.h"
#include "schedule/nest/reduction.h"

namespace tenun::cpu {
namespace {

using kernel::Value;

constexpr int64_t kShortBlock = 64;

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

class MatmulWriter {
 public:
  MatmulWriter(const MatmulForm& form, const Schedule& schedule, const Target& target)
      : form_(form),
        nest_(form.nest),
        schedule_(schedule),
        caches_(CostModel(target).caches),
        writer_(nest_, target),
        builder_(writer_.builder()),
        factors_(nest_.reductions[0].factors),
        group_(form.group),
        column_(schedule.vector_axis),
        row_axes_(nest_.axes_with(Role::Row)),
        depth_axes_(form.step_axes),
        width_(schedule.unroll[column_] * schedule.lanes),
        height_(element_count(tile_sizes(schedule, row_axes_))),
        depth_(element_count(tile_sizes(schedule, depth_axes_))),
        matrices_(nest_.points(form.expansion.axes)),
        right_stride_(matrices_ > 1 ? padded(schedule.tile[column_] * depth_) : 0),
        packed_(form.is_packed),
        direct_(form.is_direct),
        rows_adjacent_(!direct_ && copies_along_rows()),
        strip_(rows_adjacent_ ? strip_rows() : 1),
        strip_stride_(padded(strip_ * depth_)),
        tile_rows_(schedule.unroll[row_axes_.back()]),
        has_one_block_(depth_ >= nest_.points(depth_axes_)),
        skips_rows_(writer_.can_skip({column_})),
        left_(direct_
                  ? nest_.terms[factors_[0]].source
                  : scratch(form.step_type(0), (strip_stride_ * ceil_div(height_, strip_) + schedule.lanes) * group_)),
        right_(packed_ ? nest_.terms[factors_[1]].source
                       : scratch(form.step_type(1), std::max<int64_t>(schedule.tile[column_] * depth_ * group_,
                                                                      matrices_ * right_stride_))),
        sums_(scratch(form.accumulator, has_one_block_ ? Size(tile_rows_ * width_)
                                                       : matrices_ * round_up(height_, tile_rows_) *
                                                             round_up(schedule.tile[column_], width_))) {
    if (form.skips_zeros) zeros_.emplace(builder_, schedule.lanes, max_tiles(), depth_, depth_granule());
  }

  kernel::Kernel write() {
    std::vector<int> axes = nest_.axes_with(Role::Parallel);
    const auto batch = std::ssize(axes);
    // Neighbouring tasks run on one thread, and should share the larger factor.
    const bool columns_outside = nest_.axes[column_].extent > nest_.points(row_axes_) || nest_.has_runtime_sizes;
    axes.insert(axes.end(), row_axes_.begin(), row_axes_.end());
    axes.insert(columns_outside ? axes.begin() + batch : axes.end(), column_);
    const Shape sizes = tile_sizes(schedule_, axes);
    return builder_.finish(writer_.each_tile(axes, sizes, [&](Value number) { write_task(axes, number); }));
  }

 private:
  /// The work between two copies of the factors.
  struct Block {
    std::vector<Span> spans;        ///< Of the reduced axes.
    std::vector<Span> next;         ///< The block that follows, along all axes.
    std::vector<Span> next_matrix;  ///< What is multiplied next: that block, or this one of another matrix.
    Value is_adding;
    Value is_last;
  };

  /// The sums that registers hold at one time.
  struct Tile {
    Index number;  ///< Within its panel.
    Index panel;
  };

  void write_task(const std::vector<int>& axes, Value task) {
    kept_ = writer_.tile(axes, tile_sizes(schedule_, axes), task);
    base_ = writer_.origin();
    for (const Span& span : kept_) {
      base_.position[span.axis] = span.origin;
      if (nest_.axes[span.axis].role == Role::Row) rows_.push_back(span);
      if (span.axis == column_) columns_ = {column_, span.origin, span.size, schedule_.lanes};
      if (std::ranges::count(form_.expansion.axes, span.axis) > 0)
        batch_.push_back({.axis = span.axis, .origin = span.origin, .size = span.size, .unroll = span.size});
    }
    if (!skips_rows_) return write_blocks(axes, task);
    writer_.when_stored(kept_, [&] { write_blocks(axes, task); });
  }

  void write_blocks(const std::vector<int>& axes, Value task) {
    const Shape sizes = tile_sizes(schedule_, axes);
    const Shape depths = tile_sizes(schedule_, depth_axes_);
    const Value one = builder_.index(1);
    const Value blocks = writer_.tile_count(depth_axes_, depths);
    if (!packed_ && nest_.axes[column_].factor() % width_ != 0) clear_last_panel();
    builder_.loop(blocks, [&](Value number) {
      const std::vector<Span> block = writer_.tile(depth_axes_, depths, number);
      const Value is_last = equal(number + one, blocks);
      // A thread most often takes the following task next.
      const Value next_task = builder_.compute(Op::Min, {task + one, writer_.tile_count(axes, sizes) - one});
      const std::vector<Span> next =
          joined(writer_.tile(axes, sizes, builder_.select(is_last, next_task, task)),
                 writer_.tile(depth_axes_, depths, builder_.select(is_last, builder_.index(0), number + one)));
      const Value is_adding = unequal(number, builder_.index(0));
      if (matrices_ > 1) return multiply_batch({block, next, {}, is_adding, is_last});
      if (!direct_) copy_left(block);
      if (!packed_) copy_right(block);
      multiply({block, next, next, is_adding, is_last});
    });
  }

  /// Narrows the expanded axes among the spans to one matrix.
  std::vector<Span> at_matrix(std::vector<Span> spans, const Index& matrix) const {
    const Position position = unflatten(matrix, extents_of(nest_, form_.expansion.axes), row_major(batch_.size()));
    for (size_t place = 0; place < batch_.size(); ++place)
      *std::ranges::find(spans, batch_[place].axis, &Span::axis) = {batch_[place].axis, position[place]};
    return spans;
  }

  void multiply_batch(Block block) {
    copy_right(block.spans);
    builder_.loop(builder_.index(matrices_), [&](Value number) {
      matrix_ = writer_.bind(number, matrices_);
      kept_ = at_matrix(kept_, matrix_);
      base_ = start_of(kept_);
      const Value has_more = number < builder_.index(matrices_ - 1);
      const std::vector<Span> same_block = at_matrix(joined(kept_, block.spans), matrix_ + 1);
      block.next_matrix = at_matrix(block.next, 0);
      for (Span& span : block.next_matrix) {
        const Index& origin = std::ranges::find(same_block, span.axis, &Span::axis)->origin;
        const Value chosen = builder_.select(has_more, writer_.value_of(origin), writer_.value_of(span.origin));
        span.origin = writer_.bind(chosen, nest_.axes[span.axis].extent);
      }
      if (!direct_) copy_left(block.spans);
      multiply(block);
    });
  }

  int scratch(DType dtype, int64_t elements) { return builder_.add_array({kernel::Space::Shared, dtype, elements}); }

  /// A row's length in whole cache lines, and an odd number of them, so that rows spread over the cache's sets.
  int64_t padded(int64_t elements) const { return (ceil_div(elements, line()) | 1) * line(); }
  int64_t line() const { return caches_.line_bytes / size_of(form_.accumulator); }

  /// The lanes with which an axis can be copied: a block must not end inside a vector.
  int lanes_along(int axis) const {
    const bool whole = schedule_.tile[axis] >= nest_.axes[axis].extent || schedule_.tile[axis] % schedule_.lanes == 0;
    return whole ? schedule_.lanes : 1;
  }

  bool copies_along_rows() const {
    if (form_.skips_zeros || (group_ > 1 && form_.lies_in_groups(0))) return false;
    const auto cost = [&](int axis) { return vector_cost(nest_, {factors_[0]}, axis, lanes_along(axis)); };
    return cost(row_axes_.back()) < cost(depth_axes_.back());
  }

  /// One vector, so that a tile reads its steps in sequence. If vectors would straddle such strips, one holds all rows.
  int64_t strip_rows() const {
    const int64_t inner = std::min(schedule_.tile[row_axes_.back()], nest_.axes[row_axes_.back()].extent);
    const bool has_one_run = height_ == schedule_.tile[row_axes_.back()];
    return has_one_run || inner % schedule_.lanes == 0 ? schedule_.lanes : padded(height_);
  }

  Index left_place(const Index& row, const Index& step) const {
    if (rows_adjacent_ && strip_ >= height_) return step * strip_ + row;
    return row / strip_ * strip_stride_ + step * strip_ + row % strip_;
  }

  Value points(const std::vector<Span>& block) {
    Value count = builder_.index(1);
    for (const Span& span : block) count = count * writer_.length(span);
    return count;
  }

  /// A factor's groups at a site whose lanes run along an axis, one group after the other.
  Value evaluate_groups(size_t factor, const Site& site, int axis) {
    const auto evaluate = [&](Site at) {
      return builder_.splat(builder_.cast(writer_.evaluate(factors_[factor], at), form_.step_type(factor)), at.lanes);
    };
    if (group_ == 1) return evaluate(site);
    Site at = site;
    if (axis != depth_axes_.back() || !form_.lies_in_groups(factor)) {
      std::vector<Value> values;
      for (int64_t place = 0; place < group_; ++place) {
        at.position[form_.group_axis()] = place;
        values.push_back(evaluate(at));
      }
      return builder_.interleave(values);
    }
    const Index first = writer_.in_lane(site.position[axis], 0);
    at.lanes *= static_cast<int>(group_);
    if (site.mask) at.mask = builder_.interleave(std::vector(group_, site.mask));
    const Index lane = writer_.use_lanes(at.lanes);
    at.position[axis] = first + lane / group_;
    at.position[form_.group_axis()] = lane % group_;
    const Value groups = evaluate(at);
    writer_.use_lanes(site.lanes);
    return groups;
  }

  /// Stores whole vectors, whatever the site's mask. The place counts groups.
  void store_groups(int array, const Index& place, Value groups) {
    builder_.store(array, writer_.value_of(writer_.in_lane(place, 0) * group_), groups);
  }

  void copy_left(const std::vector<Span>& block) {
    std::vector<Span> spans = rows_adjacent_ ? joined(block, rows_) : joined(rows_, block);
    Span& inner = spans.back();
    inner.lanes = lanes_along(inner.axis);
    for (const int64_t unroll : {2, 4, 8}) {
      const int64_t stride = unroll * inner.lanes;
      if (inner.size % stride == 0 && nest_.axes[inner.axis].factor() % stride == 0) inner.unroll = unroll;
    }
    if (vector_cost(nest_, {factors_[0]}, inner.axis, inner.lanes) > 1 && !form_.lies_in_groups(0)) inner.unroll = 1;
    writer_.sweep(spans, {base_}, [&](std::vector<Site>& sites) {
      // Places are written in rising order, so the spare lanes land where nothing is yet.
      for (const Site& site : sites)
        store_groups(left_, left_place(place_in(rows_, site), place_in(block, site)),
                     evaluate_groups(0, site, inner.axis));
    });
  }

  /// A tile multiplies whole panels, of which the last may have vectors without any column.
  void clear_last_panel() {
    const int lanes = schedule_.lanes;
    const Value zeros = builder_.constant({form_.step_type(1), 0}, lanes * static_cast<int>(group_));
    const Value last = panel_count() - builder_.index(1);
    builder_.when(writer_.length(columns_) - last * builder_.index(width_) <= builder_.index(width_ - lanes), [&] {
      const int64_t vectors = depth_ * width_ / lanes;
      const Index first = writer_.bind(last, max_panels()) * vectors;
      builder_.loop(builder_.index(vectors), [&](Value vector) {
        for (int64_t matrix = 0; matrix < matrices_; ++matrix)
          store_groups(right_, matrix * right_stride_ + (first + writer_.bind(vector, vectors)) * lanes, zeros);
      });
    });
  }

  void copy_right(const std::vector<Span>& block) {
    Span columns = columns_;
    if (nest_.axes[column_].factor() % width_ == 0) columns.unroll = schedule_.unroll[column_];
    const auto cost = [&](int axis) { return vector_cost(nest_, {factors_[1]}, axis, schedule_.lanes); };
    const bool transposing =
        form_.has_panels || (group_ > 1 && form_.lies_in_groups(1)) || cost(depth_axes_.back()) < cost(column_) - 0.5;
    if ((transposing && !form_.has_panels) || matrices_ > 1) columns.unroll = 1;
    const std::vector<Span> spans = transposing ? joined({columns}, block) : joined(block, {columns});
    writer_.sweep(joined(spans, batch_), {base_}, [&](std::vector<Site>& sites) {
      for (const Site& site : sites) {
        const Index column = site.position[column_] - columns_.origin;
        const Index place = (column / width_ * depth_ + place_in(block, site)) * width_ + column % width_;
        store_groups(right_, place_in(batch_, site) * right_stride_ + place, evaluate_groups(1, site, column_));
      }
    });
  }

  /// Where a panel of a second factor that `has_panels` begins, in a block that these spans place.
  Index stored_panel(const std::vector<Span>& spans, const Index& panel) const {
    Position position = base_.position;
    for (const Span& span : spans) position[span.axis] = span.origin;
    position[column_] = position[column_] + panel * width_;
    return substitute(nest_.terms[factors_[1]].index, position);
  }

  /// The numbers of rows that a task can have beyond its whole register tiles.
  std::set<int64_t> leftover_rows() const {
    const int64_t tile_rows = tile_rows_;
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

  bool rows_vary() const {
    return std::ranges::any_of(row_axes_, [&](int axis) { return nest_.axes[axis].varies(); });
  }
  int64_t max_tiles() const { return ceil_div(height_, tile_rows_); }
  int64_t max_panels() const { return ceil_div(columns_.size, width_); }
  Value panel_count() {
    return builder_.raw(Op::Div, writer_.length(columns_) + builder_.index(width_ - 1), builder_.index(width_));
  }

  void multiply(const Block& block) {
    const Value height = points(rows_);
    const Value tiles = builder_.raw(Op::Div, height + builder_.index(tile_rows_ - 1), builder_.index(tile_rows_));
    const auto do_tile = [&](Value number, Value panel) {
      const Tile tile{writer_.bind(number, max_tiles()), writer_.bind(panel, max_panels())};
      const Value rows =
          builder_.compute(Op::Min, {height - number * builder_.index(tile_rows_), builder_.index(tile_rows_)});
      std::set<int64_t> counts = leftover_rows();
      if (height_ >= tile_rows_) counts.insert(tile_rows_);
      const auto compute = [&] {
        for (const int64_t count : counts)
          builder_.when(equal(rows, builder_.index(count)), [&] { multiply_tile(block, tile, count); });
        builder_.when(block.is_last, [&] { finish_tile(tile, rows); });
      };
      if (!skips_rows_) return compute();
      builder_.when(has_stored_row(tile, rows), compute);
    };
    // A panel stays in the first-level cache while the rows stream past it.
    builder_.loop(panel_count(), [&](Value panel) {
      if (zeros_) zeros_->begin_panel();
      builder_.loop(tiles, [&](Value number) { do_tile(number, panel); });
    });
  }

  /// A number that divides the points of every block.
  int64_t depth_granule() const {
    int64_t common = 1;
    for (const int axis : depth_axes_) common *= common_divisor(schedule_.tile[axis], nest_.axes[axis].factor());
    return common;
  }

  /// One row of a tile's results.
  std::vector<Span> row_of(const Tile& tile, const Index& row) const {
    std::vector<Span> spans = kept_;
    const Position within =
        unflatten(tile.number * tile_rows_ + row, tile_sizes(schedule_, row_axes_), row_major(row_axes_.size()));
    auto offset = within.begin();
    for (Span& span : spans) {
      if (nest_.axes[span.axis].role == Role::Row) span = {span.axis, span.origin + *offset++};
      if (span.axis == column_) span = {column_, span.origin + tile.panel * width_, width_, schedule_.lanes};
    }
    return spans;
  }

  Site start_of(const std::vector<Span>& spans) const {
    Site site = writer_.origin();
    for (const Span& span : spans) site.position[span.axis] = span.origin;
    return site;
  }

  Value has_stored_row(const Tile& tile, Value rows) {
    const Value any = builder_.variable(builder_.constant({DType::Bool, 0}));
    builder_.loop(rows, [&](Value row) {
      const Value is_stored = writer_.is_stored(start_of(row_of(tile, writer_.bind(row, tile_rows_))));
      builder_.write(any, builder_.read(any) | is_stored);
    });
    return builder_.read(any);
  }

  /// Where a row of the first factor begins, in a block.
  Index row_place(const Block& block, const Tile& tile, int64_t row) const {
    if (!direct_) return left_place(tile.number * tile_rows_ + row, 0) * group_;
    Position position = base_.position;
    for (const Span& span : joined(row_of(tile, row), block.spans)) position[span.axis] = span.origin;
    return substitute(nest_.terms[factors_[0]].index, position);
  }

  Index sums_place(const Tile& tile, const Index& row) const {
    const Index number = (matrix_ * max_panels() + tile.panel) * max_tiles() + tile.number;
    return ((has_one_block_ ? 0 : number * tile_rows_) + row) * width_;
  }

  /// Asks for a tile's share of the next factors, in one of the `turns` of its loop.
  void fetch_factors(const Block& block, const Tile& tile, const Index& turn, int64_t turns) {
    if (form_.has_panels) {
      // Panels that are copied are all needed as soon as the next block begins.
      Value first = writer_.value_of(stored_panel(block.next, packed_ ? Index() : tile.panel));
      if (packed_) {
        const Value has_more = writer_.value_of(tile.panel + 1) < panel_count();
        first = builder_.select(has_more, writer_.value_of(stored_panel(block.spans, tile.panel + 1)), first);
      }
      const int array = nest_.terms[factors_[1]].source;
      Lookahead panel(writer_, nest_);
      panel.add_run(array, writer_.bind(first, nest_.arrays[array].elements), depth_ * width_ * group_);
      panel.fetch(tile.number * turns + turn, max_tiles() * turns);
    }
    Lookahead factors(writer_, nest_);
    // Where rows vary, a block may have room for far more than there are.
    const bool takes_both = !form_.has_panels && matrices_ == 1;
    if (!rows_vary()) factors.add_loads(takes_both ? factors_ : std::vector{factors_[0]}, block.next_matrix);
    const Index number = tile.panel * max_tiles() + tile.number;
    factors.fetch(number * turns + turn, max_tiles() * max_panels() * turns);
  }

  /// Asks for a tile's share of what the next block of an expansion is computed from.
  void fetch_expansion(const Block& block, const Tile& tile) {
    Lookahead source(writer_, nest_);
    source.add_loads({factors_[1]}, block.next);
    const Index number = (matrix_ * max_panels() + tile.panel) * max_tiles() + tile.number;
    source.fetch(number, matrices_ * max_panels() * max_tiles());
  }

  /// Asks for what the epilogue of one of a tile's rows loads and stores.
  void fetch_results(const Tile& tile, const Index& row) {
    Lookahead results(writer_, nest_);
    results.add_loads(stored_terms(nest_), row_of(tile, row));
    results.add_stores(row_of(tile, row));
    results.fetch(0, 1);
  }

  /// Memory is fastest when it is read at an even pace, in one stream. So the tiles of a block take turns to ask for
  /// the panels' next lines, a few in each iteration. They begin far enough on for the first tile never to catch up.
  void stream_ahead(Value panel_start, Value iteration, int64_t steps) {
    const int64_t line = caches_.line_bytes / size_of(nest_.arrays[right_].dtype);
    // Rows that vary may be a quarter of those that a task has room for.
    const int64_t tiles = rows_vary() ? ceil_div(height_, 4 * tile_rows_) : max_tiles();
    const int64_t lines = ceil_div(steps * width_ * group_, line * tiles);
    const int64_t lead = depth_ * width_ * group_ * (tiles - 1) / tiles + caches_.lines_in_flight * line;
    const Value first = panel_start + builder_.index(lead) + iteration * builder_.index(lines * line);
    for (int64_t each = 0; each < lines; ++each) builder_.prefetch(right_, first + builder_.index(each * line));
  }

  void multiply_tile(const Block& block, const Tile& tile, int64_t rows) {
    const int lanes = schedule_.lanes;
    const auto group = static_cast<int>(group_);
    const int64_t vectors = schedule_.unroll[column_];
    std::vector<Value> totals;
    for (int64_t each = 0; each < rows * vectors; ++each)
      totals.push_back(builder_.variable(builder_.constant({form_.accumulator, 0}, lanes)));
    if (matrices_ > 1) fetch_expansion(block, tile);
    const Index copied_panel = matrix_ * right_stride_ + tile.panel * (depth_ * width_ * group_);
    const Value right_start = writer_.value_of(packed_ ? stored_panel(block.spans, tile.panel) : copied_panel);
    std::vector<Value> left_starts;
    for (int64_t row = 0; row < rows; ++row) left_starts.push_back(writer_.value_of(row_place(block, tile, row)));
    const auto take_steps = [&](Value counter, int64_t unroll) {
      const Value passed = counter * builder_.index(unroll * width_ * group_);
      for (int64_t turn = 0; turn < unroll; ++turn) {
        const Index step = writer_.bind(counter, depth_) * unroll + turn;
        std::vector<Value> right;
        for (int64_t vector = 0; vector < vectors; ++vector) {
          const Value place = right_start + passed + builder_.index((turn * width_ + vector * lanes) * group_);
          right.push_back(builder_.load(right_, place, lanes * group));
        }
        for (int64_t row = 0; row < rows; ++row) {
          const Value left =
              builder_.load(left_, left_starts[row] + writer_.value_of(left_place(0, step) * group_), group);
          for (int64_t vector = 0; vector < vectors; ++vector) {
            const Value total = totals[row * vectors + vector];
            const Value before = builder_.read(total);
            builder_.write(total, group > 1 ? builder_.dot(left, right[vector], before)
                                            : builder_.fma(left, right[vector], before));
          }
        }
      }
    };
    const int64_t unroll = common_divisor(depth_granule(), schedule_.unroll[depth_axes_.back()]);
    const Value steps = points(block.spans);
    const Value iterations = builder_.raw(Op::Div, steps, builder_.index(unroll));
    if (form_.is_streaming) {
      const Value before = writer_.value_of(tile.number) * iterations;
      builder_.loop(iterations, [&](Value counter) {
        stream_ahead(right_start, before + counter, unroll);
        take_steps(counter, unroll);
      });
    } else if (zeros_) {
      const Value number = writer_.value_of(tile.number);
      builder_.when(equal(writer_.value_of(tile.panel), builder_.index(0)),
                    [&] { zeros_->find_steps(number, left_, left_starts, steps); });
      fetch_factors(block, tile, 0, 1);
      builder_.when(block.is_last, [&] {
        for (int64_t row = 0; row < rows; ++row) fetch_results(tile, row);
      });
      zeros_->each_step(number, steps, [&](Value step) { take_steps(step, 1); });
      zeros_->end_tile(std::span(totals).first(vectors));
    } else {
      // The loop has a turn for each row, or two rows in a short block, so that it asks for memory at an even pace.
      const int64_t rows_a_turn = depth_ <= kShortBlock && tile_rows_ % 2 == 0 ? 2 : 1;
      const int64_t turns = tile_rows_ / rows_a_turn;
      const Value share = builder_.index(ceil_div(depth_ / unroll, turns));
      builder_.loop(builder_.index(turns), [&](Value turn) {
        const Index number = writer_.bind(turn, turns);
        fetch_factors(block, tile, number, turns);
        builder_.when(block.is_last, [&] {
          for (int64_t row = 0; row < rows_a_turn; ++row) fetch_results(tile, number * rows_a_turn + row);
        });
        builder_.loop(builder_.compute(Op::Min, {share, iterations - turn * share}),
                      [&](Value counter) { take_steps(turn * share + counter, unroll); });
      });
    }
    const auto each_total = [&](const std::function<void(Value, Value)>& body) {
      for (int64_t each = 0; each < rows * vectors; ++each)
        body(totals[each], writer_.value_of(sums_place(tile, 0) + each * lanes));
    };
    builder_.when(block.is_adding, [&] {
      each_total([&](Value total, Value place) {
        builder_.write(total, builder_.read(total) + builder_.load(sums_, place, lanes));
      });
    });
    each_total([&](Value total, Value place) { builder_.store(sums_, place, builder_.read(total)); });
  }

  void finish_tile(const Tile& tile, Value rows) {
    builder_.loop(rows, [&](Value counter) {
      const Index row = writer_.bind(counter, tile_rows_);
      const std::vector<Span> spans = row_of(tile, row);
      const Span columns = *std::ranges::find(spans, column_, &Span::axis);
      writer_.sweep({&columns, 1}, {start_of(spans)}, [&](std::vector<Site>& sites) {
        Site& site = sites[0];
        const Index place = sums_place(tile, row) + site.position[column_] - columns.origin;
        site.values[result_of(nest_, nest_.reductions[0])] = writer_.load(sums_, place, {site.position, site.lanes});
        writer_.finish_point(site);
      });
    });
  }

  const MatmulForm& form_;
  const Nest& nest_;
  const Schedule& schedule_;
  CostModel::Caches caches_;
  LoopWriter writer_;
  kernel::Builder& builder_;
  const std::vector<TermId>& factors_;
  int64_t group_;
  int column_;
  std::vector<int> row_axes_;
  std::vector<int> depth_axes_;
  int64_t width_;         ///< Columns in a panel.
  int64_t height_;        ///< Rows in a task.
  int64_t depth_;         ///< Steps in a block.
  int64_t matrices_;      ///< In a task: one, unless the second factor is an expansion.
  int64_t right_stride_;  ///< Between their copies of that factor.
  bool packed_;
  bool direct_;
  bool rows_adjacent_;  ///< Whether the first factor is copied in vectors of rows, rather than of steps.
  int64_t strip_;       ///< Rows in a strip of that copy, which is [strip][step][row].
  int64_t strip_stride_;
  int64_t tile_rows_;
  bool has_one_block_;
  bool skips_rows_;  ///< Whether tasks and tiles whose rows are all masked are left out.
  int left_;
  int right_;
  int sums_;
  std::optional<ZeroSkipping> zeros_;
  Site base_;
  std::vector<Span> kept_;
  std::vector<Span> rows_;
  Span columns_;
  std::vector<Span> batch_;  ///< Of the expanded axes.
  Index matrix_;             ///< The one that is being multiplied.
};

}  // namespace

kernel::Kernel write_matmul(const MatmulForm& form, const Schedule& schedule, const Target& target) {
  return MatmulWriter(form, schedule, target).write();
}

}  // namespace tenun::cpu
