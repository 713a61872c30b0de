#include "schedule/cpu/matmul.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>

#include "schedule/cost/cost_model.h"
#include "schedule/cpu/lookahead.h"
#include "schedule/cpu/matmul_factors.h"
#include "schedule/cpu/zero_skipping.h"
#include "schedule/nest/accesses.h"
#include "schedule/nest/reduction.h"

namespace tenun::cpu {
namespace {

using kernel::Value;

constexpr int64_t kShortBlock = 64;
constexpr int64_t kEarlyBlocks = 4;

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
        tile_rows_(schedule.unroll[row_axes_.back()]),
        has_one_block_(depth_ >= nest_.points(depth_axes_)),
        skips_rows_(writer_.can_skip({column_})),
        storage_(form, schedule, writer_, task_),
        sums_(builder_.add_array(
            {kernel::Space::Shared, form.accumulator,
             has_one_block_ ? Size(tile_rows_ * width_)
                            : matrices_ * round_up(height_, tile_rows_) * round_up(schedule.tile[column_], width_)})) {
    if (form.skips_zeros) zeros_.emplace(builder_, schedule.lanes, max_tiles() * tile_rows_, depth_, depth_granule());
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
    Value blocks_left;  ///< After this one.
  };

  /// Some rows of a panel.
  struct Tile {
    Index number;  ///< Within its panel.
    Index panel;
  };

  /// Those of a tile's sums that registers hold at one time.
  struct Part {
    Index first_row;
    int64_t rows = 1;
    Index first_column;
    int64_t vectors = 1;
  };

  /// Takes a number of steps in a row, from a multiple of that number on.
  using TakeSteps = std::function<void(Value multiple, int64_t steps)>;

  void write_task(const std::vector<int>& axes, Value task) {
    task_.kept = writer_.tile(axes, tile_sizes(schedule_, axes), task);
    task_.base = writer_.origin();
    for (const Span& span : task_.kept) {
      task_.base.position[span.axis] = span.origin;
      if (nest_.axes[span.axis].role == Role::Row) task_.rows.push_back(span);
      if (span.axis == column_) task_.columns = {column_, span.origin, span.size, schedule_.lanes};
      if (std::ranges::count(form_.expansion.axes, span.axis) > 0)
        task_.batch.push_back({.axis = span.axis, .origin = span.origin, .size = span.size, .unroll = span.size});
    }
    if (!skips_rows_) return write_blocks(axes, task);
    writer_.when_stored(task_.kept, [&] { write_blocks(axes, task); });
  }

  void write_blocks(const std::vector<int>& axes, Value task) {
    const Shape sizes = tile_sizes(schedule_, axes);
    const Shape depths = tile_sizes(schedule_, depth_axes_);
    const Value one = builder_.index(1);
    const Value blocks = writer_.tile_count(depth_axes_, depths);
    storage_.begin_task();
    builder_.loop(blocks, [&](Value number) {
      const std::vector<Span> block = writer_.tile(depth_axes_, depths, number);
      const Value is_last = equal(number + one, blocks);
      // A thread most often takes the following task next.
      const Value next_task = builder_.compute(Op::Min, {task + one, writer_.tile_count(axes, sizes) - one});
      const std::vector<Span> next =
          joined(writer_.tile(axes, sizes, builder_.select(is_last, next_task, task)),
                 writer_.tile(depth_axes_, depths, builder_.select(is_last, builder_.index(0), number + one)));
      const Value blocks_left = blocks - number - one;
      const Value is_adding = unequal(number, builder_.index(0));
      if (matrices_ > 1) return multiply_batch({block, next, {}, is_adding, is_last, blocks_left});
      storage_.copy_left(block);
      storage_.copy_right(block);
      multiply({block, next, next, is_adding, is_last, blocks_left});
    });
  }

  /// Narrows the expanded axes among the spans to one matrix.
  std::vector<Span> at_matrix(std::vector<Span> spans, const Index& matrix) const {
    const Position position = unflatten(matrix, extents_of(nest_, form_.expansion.axes), row_major(task_.batch.size()));
    for (size_t place = 0; place < task_.batch.size(); ++place)
      *std::ranges::find(spans, task_.batch[place].axis, &Span::axis) = {task_.batch[place].axis, position[place]};
    return spans;
  }

  void multiply_batch(Block block) {
    storage_.copy_right(block.spans);
    builder_.loop(builder_.index(matrices_), [&](Value number) {
      task_.matrix = writer_.bind(number, matrices_);
      task_.kept = at_matrix(task_.kept, task_.matrix);
      task_.base = start_of(task_.kept);
      const Value has_more = number < builder_.index(matrices_ - 1);
      const std::vector<Span> same_block = at_matrix(joined(task_.kept, block.spans), task_.matrix + 1);
      block.next_matrix = at_matrix(block.next, 0);
      for (Span& span : block.next_matrix) {
        const Index& origin = std::ranges::find(same_block, span.axis, &Span::axis)->origin;
        const Value chosen = builder_.select(has_more, writer_.value_of(origin), writer_.value_of(span.origin));
        span.origin = writer_.bind(chosen, nest_.axes[span.axis].extent);
      }
      storage_.copy_left(block.spans);
      multiply(block);
    });
  }

  Value points(const std::vector<Span>& block) {
    Value count = builder_.index(1);
    for (const Span& span : block) count = count * writer_.length(span);
    return count;
  }

  /// The numbers of rows that a task can have beyond its whole register tiles.
  std::set<int64_t> leftover_rows() const {
    const int64_t tile_rows = tile_rows_;
    std::set<int64_t> heights = {1};
    for (const Span& span : task_.rows) {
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
  int64_t max_panels() const { return ceil_div(task_.columns.size, width_); }

  void multiply(const Block& block) {
    const Value height = points(task_.rows);
    const Value tiles = builder_.raw(Op::Div, height + builder_.index(tile_rows_ - 1), builder_.index(tile_rows_));
    const auto do_tile = [&](Value number, Value panel) {
      const Tile tile{writer_.bind(number, max_tiles()), writer_.bind(panel, max_panels())};
      const Value rows =
          builder_.compute(Op::Min, {height - number * builder_.index(tile_rows_), builder_.index(tile_rows_)});
      const auto compute = [&] {
        multiply_tile(block, tile, rows);
        builder_.when(block.is_last, [&] { finish_tile(tile, rows); });
      };
      if (!skips_rows_) return compute();
      builder_.when(has_stored_row(tile, rows), compute);
    };
    if (zeros_) find_zeros(block, height);
    // A panel stays in the first-level cache while the rows stream past it.
    builder_.loop(storage_.panel_count(), [&](Value panel) {
      if (zeros_) zeros_->begin_panel();
      builder_.loop(tiles, [&](Value number) { do_tile(number, panel); });
    });
  }

  void find_zeros(const Block& block, Value height) {
    const int64_t rows = storage_.are_rows_adjacent() ? schedule_.lanes : 1;
    const Value steps = points(block.spans);
    builder_.loop(builder_.raw(Op::Div, height + builder_.index(rows - 1), builder_.index(rows)), [&](Value number) {
      const Index row = writer_.bind(number, ceil_div(height_, rows)) * rows;
      const Value start = writer_.value_of(storage_.row_start(block.spans, row));
      if (storage_.are_rows_adjacent())
        return zeros_->find_across_rows(writer_.value_of(row), storage_.left(), start, storage_.left_stride(), steps);
      zeros_->find_in_row(writer_.value_of(row), storage_.left(), start, steps);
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
    std::vector<Span> spans = task_.kept;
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

  Index sums_place(const Tile& tile, const Index& row) const {
    const Index number = (task_.matrix * max_panels() + tile.panel) * max_tiles() + tile.number;
    return ((has_one_block_ ? 0 : number * tile_rows_) + row) * width_;
  }

  /// An epilogue that reads much, as an optimizer's does, would leave memory idle in all blocks but the last. So the
  /// few before it each ask for a share.
  void fetch_epilogue_early(const Block& block, const Index& turn, int64_t turns) {
    if (has_one_block_ || matrices_ > 1 || nest_.has_runtime_sizes) return;
    const int64_t blocks = tile_count(extents_of(nest_, depth_axes_), tile_sizes(schedule_, depth_axes_));
    const int64_t window = std::min<int64_t>(blocks - 1, kEarlyBlocks);
    if (window == 0) return;
    builder_.when(~block.is_last & (block.blocks_left <= builder_.index(window)), [&] {
      Lookahead results(writer_, nest_);
      results.add_loads(stored_terms(nest_), task_.kept);
      results.fetch(writer_.bind(builder_.index(window) - block.blocks_left, window) * turns + turn, window * turns);
    });
  }

  /// Asks for a tile's share of the next factors, in one of the `turns` of its loop.
  void fetch_factors(const Block& block, const Tile& tile, const Index& turn, int64_t turns) {
    if (form_.has_panels) {
      // Panels that are copied are all needed as soon as the next block begins.
      Value first = writer_.value_of(storage_.stored_panel(block.next, form_.is_packed ? Index() : tile.panel));
      if (form_.is_packed) {
        const Value has_more = writer_.value_of(tile.panel + 1) < storage_.panel_count();
        first = builder_.select(has_more, writer_.value_of(storage_.stored_panel(block.spans, tile.panel + 1)), first);
      }
      const int array = nest_.terms[factors_[1]].source;
      Lookahead panel(writer_, nest_);
      const Index start = writer_.bind(first, nest_.arrays[array].elements);
      for (int64_t column = 0; column < width_; column += form_.panel_width)
        panel.add_run(array, start + storage_.stored_offset(column), depth_ * form_.panel_width * group_);
      panel.fetch(tile.number * turns + turn, max_tiles() * turns);
    }
    Lookahead factors(writer_, nest_);
    // Where rows vary, a block may have room for far more than there are.
    const bool takes_both = !form_.has_panels && matrices_ == 1;
    if (!rows_vary()) factors.add_loads(takes_both ? factors_ : std::vector{factors_[0]}, block.next_matrix);
    const Index number = tile.panel * max_tiles() + tile.number;
    factors.fetch(number * turns + turn, max_tiles() * max_panels() * turns);
    fetch_epilogue_early(block, number * turns + turn, max_tiles() * max_panels() * turns);
  }

  /// Asks for a tile's share of what the next block of an expansion is computed from.
  void fetch_expansion(const Block& block, const Tile& tile) {
    Lookahead source(writer_, nest_);
    source.add_loads({factors_[1]}, block.next);
    const Index number = (task_.matrix * max_panels() + tile.panel) * max_tiles() + tile.number;
    source.fetch(number, matrices_ * max_panels() * max_tiles());
  }

  /// Asks for what the epilogue of some of a tile's rows loads and stores, if it follows this block.
  void fetch_results(const Block& block, const Tile& tile, const Index& first_row, int64_t rows) {
    builder_.when(block.is_last, [&] {
      for (int64_t row = 0; row < rows; ++row) {
        Lookahead results(writer_, nest_);
        results.add_loads(stored_terms(nest_), row_of(tile, first_row + row));
        results.add_stores(row_of(tile, first_row + row));
        results.fetch(0, 1);
      }
    });
  }

  /// Memory is fastest when it is read at an even pace, in one stream. So the tiles of a block take turns to ask for
  /// the panels' next lines, a few in each iteration. They begin far enough on for the first tile never to catch up.
  void stream_ahead(Value panel_start, Value iteration, int64_t steps) {
    const int64_t line = caches_.line_bytes / size_of(nest_.arrays[storage_.right()].dtype);
    // Rows that vary may be a quarter of those that a task has room for.
    const int64_t tiles = rows_vary() ? ceil_div(height_, 4 * tile_rows_) : max_tiles();
    const int64_t lines = ceil_div(steps * width_ * group_, line * tiles);
    const int64_t lead = depth_ * width_ * group_ * (tiles - 1) / tiles + caches_.lines_in_flight * line;
    const Value first = panel_start + builder_.index(lead) + iteration * builder_.index(lines * line);
    for (int64_t each = 0; each < lines; ++each)
      builder_.prefetch(storage_.right(), first + builder_.index(each * line));
  }

  /// Sums a block's steps for a part of a tile in registers, as `walk` takes them. Gives the variables of the totals.
  std::vector<Value> accumulate(const Block& block, const Tile& tile, const Part& part,
                                const std::function<void(const TakeSteps&)>& walk) {
    const int lanes = schedule_.lanes;
    const auto group = static_cast<int>(group_);
    std::vector<Value> totals;
    for (int64_t each = 0; each < part.rows * part.vectors; ++each)
      totals.push_back(builder_.variable(builder_.constant({form_.accumulator, 0}, lanes)));
    const Value right_start =
        writer_.value_of(storage_.panel_start(block.spans, tile.panel) + storage_.column_offset(part.first_column));
    std::vector<Value> left_starts;
    for (int64_t row = 0; row < part.rows; ++row)
      left_starts.push_back(
          writer_.value_of(storage_.row_start(block.spans, tile.number * tile_rows_ + part.first_row + row)));
    const int64_t step_stride = storage_.right_stride();
    const auto take_steps = [&](Value counter, int64_t unroll) {
      const Value passed = counter * builder_.index(unroll * step_stride);
      for (int64_t turn = 0; turn < unroll; ++turn) {
        const Index step = writer_.bind(counter, depth_) * unroll + turn;
        std::vector<Value> right;
        for (int64_t vector = 0; vector < part.vectors; ++vector) {
          const int64_t offset = turn * step_stride + storage_.column_offset(vector * lanes).constant();
          const Value place = right_start + passed + builder_.index(offset);
          right.push_back(builder_.cast(builder_.load(storage_.right(), place, lanes * group), form_.step_types[1]));
        }
        for (int64_t row = 0; row < part.rows; ++row) {
          const Value left =
              builder_.load(storage_.left(), left_starts[row] + writer_.value_of(step * storage_.left_stride()), group);
          for (int64_t vector = 0; vector < part.vectors; ++vector) {
            const Value total = totals[row * part.vectors + vector];
            const Value before = builder_.read(total);
            builder_.write(total, group > 1 ? builder_.dot(left, right[vector], before)
                                            : builder_.fma(left, right[vector], before));
          }
        }
      }
    };
    walk(take_steps);
    const auto each_total = [&](const std::function<void(Value, Value)>& body) {
      for (int64_t each = 0; each < part.rows * part.vectors; ++each) {
        const Index row_start = sums_place(tile, part.first_row + each / part.vectors) + part.first_column;
        body(totals[each], writer_.value_of(row_start + each % part.vectors * lanes));
      }
    };
    builder_.when(block.is_adding, [&] {
      each_total([&](Value total, Value place) {
        builder_.write(total, builder_.read(total) + builder_.load(sums_, place, lanes));
      });
    });
    each_total([&](Value total, Value place) { builder_.store(sums_, place, builder_.read(total)); });
    return totals;
  }

  void multiply_dense(const Block& block, const Tile& tile, int64_t rows) {
    const int64_t unroll = common_divisor(depth_granule(), schedule_.unroll[depth_axes_.back()]);
    const Value iterations = builder_.raw(Op::Div, points(block.spans), builder_.index(unroll));
    if (matrices_ > 1) fetch_expansion(block, tile);
    accumulate(block, tile, {0, rows, 0, schedule_.unroll[column_]}, [&](const TakeSteps& take_steps) {
      if (form_.is_streaming) {
        const Value start = writer_.value_of(storage_.panel_start(block.spans, tile.panel));
        const Value before = writer_.value_of(tile.number) * iterations;
        return builder_.loop(iterations, [&](Value counter) {
          stream_ahead(start, before + counter, unroll);
          take_steps(counter, unroll);
        });
      }
      // The loop has a turn for each row, or two rows in a short block, so that it asks for memory at an even pace.
      const int64_t rows_a_turn = depth_ <= kShortBlock && tile_rows_ % 2 == 0 ? 2 : 1;
      const int64_t turns = tile_rows_ / rows_a_turn;
      const Value share = builder_.index(ceil_div(depth_ / unroll, turns));
      builder_.loop(builder_.index(turns), [&](Value turn) {
        fetch_factors(block, tile, writer_.bind(turn, turns), turns);
        fetch_results(block, tile, writer_.bind(turn, turns) * rows_a_turn, rows_a_turn);
        builder_.loop(builder_.compute(Op::Min, {share, iterations - turn * share}),
                      [&](Value counter) { take_steps(turn * share + counter, unroll); });
      });
    });
  }

  /// Leaves out the steps at which the part's rows are all zero.
  void multiply_sparse(const Block& block, const Tile& tile, const Part& part) {
    const std::vector<Value> totals = accumulate(block, tile, part, [&](const TakeSteps& take_steps) {
      const Value first_row = writer_.value_of(tile.number * tile_rows_ + part.first_row);
      zeros_->each_step(first_row, part.rows, points(block.spans), [&](Value step) { take_steps(step, 1); });
    });
    if (part.vectors == schedule_.unroll[column_]) zeros_->check_panel(std::span(totals).first(part.vectors));
  }

  /// Runs `body` with the tile's number of rows as a constant.
  void with_row_count(Value rows, const std::function<void(int64_t)>& body) {
    std::set<int64_t> counts = leftover_rows();
    if (height_ >= tile_rows_) counts.insert(tile_rows_);
    for (const int64_t count : counts) builder_.when(equal(rows, builder_.index(count)), [&] { body(count); });
  }

  void multiply_tile(const Block& block, const Tile& tile, Value rows) {
    if (!zeros_) return with_row_count(rows, [&](int64_t count) { multiply_dense(block, tile, count); });
    fetch_factors(block, tile, 0, 1);
    fetch_results(block, tile, 0, tile_rows_);
    const int64_t vectors = schedule_.unroll[column_];
    const int64_t panels = width_ / form_.panel_width;
    const auto by_panels = [&](int64_t count) {
      builder_.loop(builder_.index(panels), [&](Value panel) {
        multiply_sparse(block, tile, {0, count, writer_.bind(panel, panels) * form_.panel_width, vectors / panels});
      });
    };
    if (panels == 1) return with_row_count(rows, by_panels);
    const Value is_by_rows =
        zeros_->needs_single_rows(writer_.value_of(tile.number * tile_rows_), rows, points(block.spans));
    builder_.when(is_by_rows, [&] {
      builder_.loop(rows,
                    [&](Value row) { multiply_sparse(block, tile, {writer_.bind(row, tile_rows_), 1, 0, vectors}); });
    });
    builder_.when(~is_by_rows, [&] { with_row_count(rows, by_panels); });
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
  int64_t width_;     ///< Columns in a panel.
  int64_t height_;    ///< Rows in a task.
  int64_t depth_;     ///< Steps in a block.
  int64_t matrices_;  ///< In a task: one, unless the second factor is an expansion.
  int64_t tile_rows_;
  bool has_one_block_;
  bool skips_rows_;  ///< Whether tasks and tiles whose rows are all masked are left out.
  MatmulTask task_;
  MatmulFactors storage_;
  int sums_;
  std::optional<ZeroSkipping> zeros_;
};

}  // namespace

kernel::Kernel write_matmul(const MatmulForm& form, const Schedule& schedule, const Target& target) {
  return MatmulWriter(form, schedule, target).write();
}

}  // namespace tenun::cpu
