#pragma once

#include <functional>
#include <span>

#include "kernel/builder.h"

namespace tenun::cpu {

/// Lets a matmul's register tiles leave out the steps at which the first factor is zero in all of a tile's rows. After
/// a ReLU that is a third of them or more, since neighbouring pixels tend to be zero in the same channels.
///
/// No result changes, not even in its last bit, as a product of zero and a finite number adds nothing to a
/// sum. Zero times an infinity or a NaN is NaN, so the tiles of a panel take every step until one has shown,
/// by its finite sums, that the panel holds neither.
class ZeroSkipping {
 public:
  /// For up to `tiles` tiles in blocks of up to `depth` steps. `granule` divides the number of steps in every block.
  ZeroSkipping(kernel::Builder& builder, int lanes, int64_t tiles, int64_t depth, int64_t granule);

  /// Notes a tile's steps for all panels of a block. Its rows are runs of `steps` elements of `array` from `starts` on.
  void find_steps(kernel::Value tile, int array, std::span<const kernel::Value> starts, kernel::Value steps);

  void begin_panel();
  /// Runs `body` for the steps that a tile has to take, in order.
  void each_step(kernel::Value tile, kernel::Value steps, const std::function<void(kernel::Value)>& body);
  /// `sums` are the variables of one of the tile's rows.
  void end_tile(std::span<const kernel::Value> sums);

 private:
  /// `body` gets a word's place among the masks, and its first step.
  void each_word(kernel::Value tile, kernel::Value steps,
                 const std::function<void(kernel::Value, kernel::Value)>& body);

  kernel::Builder& builder_;
  int lanes_;
  int64_t word_steps_;  ///< The steps that one word has a bit for.
  int64_t words_;       ///< For each tile.
  bool has_whole_words_;
  int masks_;
  kernel::Value is_panel_finite_;
};

}  // namespace tenun::cpu
