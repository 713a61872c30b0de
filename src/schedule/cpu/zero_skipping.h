#pragma once

#include <functional>
#include <span>

#include "kernel/builder.h"

namespace tenun::cpu {

/// Lets a matmul's register tiles leave out the steps at which the first factor is zero in all of a tile's rows. After
/// a ReLU that is half of a single row's steps, and in trained networks a third of those of three neighbouring pixels.
///
/// No result changes, not even in its last bit, as a product of zero and a finite number adds nothing to a
/// sum. Zero times an infinity or a NaN is NaN, so the tiles of a panel take every step until one has shown,
/// by its finite sums, that the panel holds neither.
class ZeroSkipping {
 public:
  /// For up to `rows` rows in blocks of up to `depth` steps. `granule` divides the number of steps in every block.
  ZeroSkipping(kernel::Builder& builder, int lanes, int64_t rows, int64_t depth, int64_t granule);

  /// Notes a row's steps for all panels of a block. They are `steps` consecutive elements of `array` from `start` on.
  void find_in_row(kernel::Value row, int array, kernel::Value start, kernel::Value steps);
  /// The same for a vector of neighbouring rows, whose steps lie `stride` apart.
  void find_across_rows(kernel::Value first_row, int array, kernel::Value start, int64_t stride, kernel::Value steps);

  void begin_panel();
  /// Runs `body` for the steps that a tile has to take, in order.
  void each_step(kernel::Value first_row, int64_t rows, kernel::Value steps,
                 const std::function<void(kernel::Value)>& body);
  /// Whether a tile's rows should go one by one, each across the whole panel: because that skips so many more steps
  /// that it pays for its loads, or to check the panel.
  kernel::Value needs_single_rows(kernel::Value first_row, kernel::Value rows, kernel::Value steps);
  /// `sums` are the variables of one whole row.
  void check_panel(std::span<const kernel::Value> sums);

 private:
  /// Some steps of a row, which have a bit each.
  struct Word {
    kernel::Value place;  ///< Among the masks. Those of the next rows follow.
    kernel::Value first_step;
    kernel::Value steps;
  };

  void each_word(kernel::Value row, kernel::Value steps, const std::function<void(const Word&)>& body);

  kernel::Builder& builder_;
  int lanes_;
  int64_t rows_;        ///< In whole vectors.
  int64_t word_steps_;  ///< The most that a word has.
  bool has_whole_words_;
  int masks_;
  kernel::Value is_panel_finite_;
};

}  // namespace tenun::cpu
