#include "schedule/gpu/product.h"

#include <algorithm>

#include "schedule/accesses.h"
#include "schedule/gpu/panel.h"

namespace tenun::gpu {
namespace {

using kernel::kTileSide;
using kernel::Tile;
using kernel::Value;

/// An epilogue of more work than this is written once, in a loop, rather than for each row of a thread's sums.
constexpr int64_t kMostUnrolledWork = 12;

class ProductWriter {
 public:
  ProductWriter(const Nest& nest, const Schedule& schedule, const Target& target)
      : nest_(nest),
        schedule_(schedule),
        writer_(nest, target),
        builder_(writer_.builder()),
        batch_(nest, nest.axes_with(Role::Parallel)),
        rows_(nest, nest.axes_with(Role::Row)),
        columns_(nest, nest.axes_with(Role::Column)),
        depth_axis_(nest.axes_with(Role::Reduced).back()),
        height_(schedule.tile[rows_.axes.back()]),
        width_(schedule.tile[columns_.axes[0]]),
        depth_(schedule.tile[depth_axis_]),
        own_height_(schedule.unroll[rows_.axes.back()]),
        own_width_(schedule.unroll[columns_.axes[0]]),
        base_(writer_.origin()) {}

  kernel::Kernel write() {
    const Shape grid = {batch_.points, ceil_div(rows_.points, height_), ceil_div(columns_.points, width_)};
    const Position task = digits(writer_, writer_.bind(builder_.task(), element_count(grid)), grid);
    batch_.place(writer_, task[0], 1, base_);
    row_block_ = task[1];
    column_block_ = task[2];
    const Position thread = digits(writer_, writer_.bind(builder_.thread(), schedule_.threads),
                                   {height_ / own_height_, width_ / own_width_, schedule_.team});
    owner_row_ = thread[0];
    owner_column_ = thread[1];
    member_ = thread[2];

    const std::vector<TermId>& factors = nest_.reductions[0].factors;
    const auto sizes = [&](int64_t width) { return Panel::Sizes{width, depth_, schedule_.threads, uses_tiles()}; };
    Panel left(writer_, nest_, factors[0], rows_, row_block_, base_, sizes(height_));
    Panel right(writer_, nest_, factors[1], columns_, column_block_, base_, sizes(width_));
    const Value zero =
        uses_tiles() ? builder_.zero_tile() : builder_.constant({nest_.terms[factors[0]].dtype, 0}, schedule_.lanes);
    const int64_t elements = uses_tiles() ? kTileSide * kTileSide : schedule_.lanes;
    for (int64_t each = 0; each < own_height_ * own_width_ / elements; ++each) sums_.push_back(builder_.variable(zero));
    multiply_blocks(left, right);
    uses_tiles() ? finish_tiles() : finish_registers();
    return builder_.finish(element_count(grid), schedule_.threads);
  }

 private:
  bool uses_tiles() const { return schedule_.team > 1; }

  /// The next block is on its way from memory while this one is multiplied, and one barrier a block is enough.
  void multiply_blocks(Panel& left, Panel& right) {
    const int64_t blocks = ceil_div(nest_.points(nest_.axes_with(Role::Reduced)), depth_);
    const auto both_panels = [&](void (Panel::*step)(const Index&), const Index& block) {
      (left.*step)(block);
      (right.*step)(block);
    };
    both_panels(&Panel::fetch, 0);
    both_panels(&Panel::deposit, 0);
    builder_.loop(builder_.index(blocks), [&](Value counter) {
      builder_.barrier();
      const Value following = counter + builder_.index(1);
      const Value more = following < builder_.index(blocks);
      builder_.when(more, [&] { both_panels(&Panel::fetch, writer_.bind(following, blocks)); });
      const Index block = writer_.bind(counter, blocks);
      uses_tiles() ? multiply_tiles(left, right, block) : multiply_registers(left, right, block);
      builder_.when(more, [&] { both_panels(&Panel::deposit, writer_.bind(following, blocks)); });
    });
  }

  // A thread's rows and columns come in vectors, which alternate with those of the other threads.
  Index own_row(const Index& row) {
    const Position parts = digits(writer_, row, {own_height_ / row_lanes(), row_lanes()});
    return (parts[0] * (height_ / own_height_) + owner_row_) * row_lanes() + parts[1];
  }
  Index own_column(int64_t vector) const { return (owner_column_ + vector * (width_ / own_width_)) * schedule_.lanes; }
  int row_lanes() const { return static_cast<int>(std::min<int64_t>(schedule_.lanes, own_height_)); }

  void multiply_registers(const Panel& left, const Panel& right, const Index& block) {
    const int64_t vectors = own_width_ / schedule_.lanes;
    const int64_t unroll = schedule_.unroll[depth_axis_];
    builder_.loop(builder_.index(depth_ / unroll), [&](Value counter) {
      for (int64_t turn = 0; turn < unroll; ++turn) {
        const Index step = writer_.bind(counter, depth_ / unroll) * unroll + turn;
        const auto load = [&](const Panel& panel, const Index& place, int lanes) {
          return builder_.load(panel.array(), writer_.value_of(panel.offset(block, place, step)), lanes);
        };
        std::vector<Value> columns;
        for (int64_t vector = 0; vector < vectors; ++vector)
          columns.push_back(load(right, own_column(vector), schedule_.lanes));
        Value rows;
        for (int64_t row = 0; row < own_height_; ++row) {
          const auto lane = static_cast<int>(row % row_lanes());
          if (lane == 0) rows = load(left, own_row(row), row_lanes());
          for (int64_t vector = 0; vector < vectors; ++vector) {
            const Value sum = sums_[row * vectors + vector];
            builder_.write(sum, builder_.fma(builder_.extract(rows, lane), columns[vector], builder_.read(sum)));
          }
        }
      }
    });
  }

  void multiply_tiles(const Panel& left, const Panel& right, const Index& block) {
    const int64_t across = own_width_ / kTileSide;
    for (int64_t step = 0; step < depth_; step += kTileSide) {
      const auto load = [&](const Panel& panel, const Index& place, Tile tile) {
        return builder_.load_tile(panel.array(), writer_.value_of(panel.offset(block, place, step)), panel.stride(),
                                  tile);
      };
      std::vector<Value> columns;
      for (int64_t column = 0; column < own_width_; column += kTileSide) {
        columns.push_back(load(right, owner_column_ * own_width_ + column,
                               right.is_depth_inner() ? Tile::RightTransposed : Tile::Right));
      }
      for (int64_t down = 0; down < own_height_ / kTileSide; ++down) {
        const Value rows = load(left, owner_row_ * own_height_ + down * kTileSide,
                                left.is_depth_inner() ? Tile::Left : Tile::LeftTransposed);
        for (int64_t column = 0; column < across; ++column) {
          const Value sum = sums_[down * across + column];
          builder_.write(sum, builder_.tile_fma(rows, columns[column], builder_.read(sum)));
        }
      }
    }
  }

  /// Runs the epilogue on a vector of sums, at a row and a column of the task's block.
  void finish(const Index& row_in_block, const Index& column_in_block, Value sums) {
    const auto result = std::ranges::find(nest_.terms, Term::Kind::Reduced, &Term::kind) - nest_.terms.begin();
    const int lanes = columns_.points % sums.type.lanes == 0 ? sums.type.lanes : 1;
    const Index row = row_block_ * height_ + row_in_block;
    for (int lane = 0; lane < sums.type.lanes; lane += lanes) {
      const Index column = (column_block_ * width_ + column_in_block + lane) / lanes;
      builder_.when(rows_.contains(writer_, row, 1) & columns_.contains(writer_, column, lanes), [&] {
        Site site = base_;
        writer_.use_lanes(1);
        rows_.place(writer_, row, 1, site);
        columns_.place(writer_, column, lanes, site);
        site.values[static_cast<TermId>(result)] = lanes == 1 ? builder_.extract(sums, lane) : sums;
        writer_.finish_point(site);
      });
    }
  }

  void finish_registers() {
    const int64_t vectors = own_width_ / schedule_.lanes;
    const auto finish_row = [&](const Index& row, int64_t held_at) {
      for (int64_t vector = 0; vector < vectors; ++vector) {
        finish(own_row(row), own_column(vector), builder_.read(sums_[held_at * vectors + vector]));
      }
    };
    if (work_of(nest_, stored_terms(nest_)) <= kMostUnrolledWork) {
      for (int64_t row = 0; row < own_height_; ++row) finish_row(row, row);
      return;
    }
    // Registers cannot be indexed, so the rows move up one place in each iteration.
    builder_.loop(builder_.index(own_height_), [&](Value row) {
      finish_row(writer_.bind(row, own_height_), 0);
      for (size_t each = vectors; each < sums_.size(); ++each)
        builder_.write(sums_[each - vectors], builder_.read(sums_[each]));
    });
  }

  /// Only the hardware knows which thread holds which sum of a tile, so each tile passes through shared memory.
  void finish_tiles() {
    constexpr int64_t kElements = kTileSide * kTileSide;
    const int64_t team = schedule_.team;
    const int lanes = schedule_.lanes;
    const int array = builder_.add_array({kernel::Space::Shared, DType::F32, schedule_.threads / team * kElements});
    const Index start = (owner_row_ * (width_ / own_width_) + owner_column_) * kElements;
    builder_.loop(builder_.index(std::ssize(sums_)), [&](Value counter) {
      for (int64_t each = 0; each < std::ssize(sums_); ++each) {
        builder_.when(equal(counter, builder_.index(each)), [&] {
          builder_.store_tile(array, writer_.value_of(start), kTileSide, builder_.read(sums_[each]));
        });
      }
      builder_.barrier();
      const Position tile =
          digits(writer_, writer_.bind(counter, std::ssize(sums_)), {own_height_ / kTileSide, own_width_ / kTileSide});
      const int64_t turns = kElements / lanes / team;
      builder_.loop(builder_.index(turns), [&](Value turn) {
        const Index vector = writer_.bind(turn, turns) * team + member_;
        const Position place = digits(writer_, vector, {kTileSide, kTileSide / lanes});
        finish(owner_row_ * own_height_ + tile[0] * kTileSide + place[0],
               owner_column_ * own_width_ + tile[1] * kTileSide + place[1] * lanes,
               builder_.load(array, writer_.value_of(start + vector * lanes), lanes));
      });
      builder_.barrier();
    });
  }

  const Nest& nest_;
  const Schedule& schedule_;
  LoopWriter writer_;
  kernel::Builder& builder_;
  FlatAxes batch_;
  FlatAxes rows_;
  FlatAxes columns_;
  int depth_axis_;
  int64_t height_;  ///< Of a task's block.
  int64_t width_;
  int64_t depth_;
  int64_t own_height_;  ///< Of the sums of one owner, which is a thread or a subgroup.
  int64_t own_width_;
  Site base_;
  Index row_block_;
  Index column_block_;
  Index owner_row_;
  Index owner_column_;
  Index member_;             ///< This thread's number in its owner.
  std::vector<Value> sums_;  ///< Vectors or tiles, in row-major order.
};

}  // namespace

kernel::Kernel write_product(const Nest& nest, const Schedule& schedule, const Target& target) {
  return ProductWriter(nest, schedule, target).write();
}

}  // namespace tenun::gpu
