#pragma once

#include <functional>
#include <vector>

#include "schedule/nest/loops.h"

namespace tenun::cpu {

/// A row-major matrix in a task's scratch memory.
struct Block {
  int array = -1;
  int64_t stride = 0;
  Index start = {};

  Index place(const Index& row, const Index& column) const { return start + row * stride + column; }
  /// The part from this row and column on.
  Block from(const Index& row, const Index& column = {}) const { return {array, stride, place(row, column)}; }
};

/// Moves the values of a nest into blocks and out of them, and multiplies blocks. All have one type, and all vectors
/// are the target's widest.
class BlockWriter {
 public:
  /// `left` times some vectors of the columns of `right`.
  struct Product {
    Block left;
    bool is_left_transposed = false;
    Block right;
    kernel::Value rows;  ///< More may be computed, up to `most_rows`.
    int64_t most_rows = 0;
    kernel::Value steps;
    int64_t most_steps = 0;
    int64_t tile_rows = 1;
    int64_t vectors = 1;
  };

  /// The factors of products have no more precision than `factors`.
  BlockWriter(LoopWriter& writer, DType dtype, DType factors);

  int lanes() const { return lanes_; }
  /// Whether products use an instruction for pairs of bfloat16s, so that their factors must have been rounded.
  bool multiplies_pairs() const { return multiplies_pairs_; }
  kernel::Value zeros() { return builder_.constant({dtype_, 0}, lanes_); }
  /// As a vector of the blocks' type.
  kernel::Value evaluate(TermId term, Site& site);

  /// Has room for whole vectors.
  Block allocate(int64_t rows, int64_t columns);
  kernel::Value load(const Block& block, const Index& row, const Index& column);
  kernel::Value load_scalar(const Block& block, const Index& row, const Index& column);
  void store(const Block& block, const Index& row, const Index& column, kernel::Value value);
  void fill(const Block& block, int64_t rows, int64_t columns, kernel::Value value);

  /// Runs `body` at 0, `step`, 2 * `step` and so on, below a `count` of at most `most`.
  void each(kernel::Value count, int64_t most, int64_t step, const std::function<void(const Index&)>& body);
  void each(int64_t count, int64_t step, const std::function<void(const Index&)>& body) {
    each(builder_.index(count), count, step, body);
  }

  /// Moves a site to a position of the span, or to its last one that exists.
  Site at_row(Site site, const Span& span, const Index& row);
  /// Moves a site to a vector of the span, and masks the lanes that do not exist.
  Site at_vector(Site site, const Span& span, const Index& first);

  /// These evaluate a term in vectors along the columns. The spare rows and lanes get values of no meaning.
  void copy(TermId term, const Site& base, const Span& rows, const Span& columns, const Block& to, int64_t spare_rows);
  void copy_transposed(TermId term, const Site& base, const Span& rows, const Span& columns, const Block& to);

  /// Exchanges the rows and the columns of a square.
  std::vector<kernel::Value> transposed(std::vector<kernel::Value> vectors);

  /// Gives each vector of the result to `finish`, with its row and its number in that row.
  void multiply(const Product& product, const std::function<void(const Index&, int64_t, kernel::Value)>& finish);

 private:
  kernel::Value narrowed(kernel::Value exact);
  /// These copy a factor to bfloat16s, in which every two steps are neighbours, and a step past the end is zero.
  Block pair_rows(const Block& from, const Product& product, int64_t columns);
  Block pair_columns(const Block& from, const Product& product);

  LoopWriter& writer_;
  kernel::Builder& builder_;
  DType dtype_;
  int lanes_;
  bool multiplies_pairs_;
};

/// All of an axis.
inline Span whole(const Nest& nest, int axis) { return {axis, 0, nest.axes[axis].extent}; }

}  // namespace tenun::cpu
