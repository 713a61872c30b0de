#pragma once

#include <vector>

#include "schedule/cpu/matmul_form.h"
#include "schedule/nest/loops.h"
#include "schedule/schedule.h"

namespace tenun::cpu {

/// The results of one task of a matmul.
struct MatmulTask {
  Site base;
  std::vector<Span> kept;
  std::vector<Span> rows;
  Span columns;
  std::vector<Span> batch;  ///< The axes of an expansion, whole.
  Index matrix;             ///< The one of that batch that is being multiplied. `base` and `kept` are narrowed to it.
};

/// Where a matmul's register tiles read their factors: in place, or in the copy of a block that this makes in scratch
/// memory, where padding, casts and arithmetic happen. A block is given by the spans of its steps.
class MatmulFactors {
 public:
  MatmulFactors(const MatmulForm& form, const Schedule& schedule, LoopWriter& writer, const MatmulTask& task);

  int left() const { return left_; }
  int right() const { return right_; }

  /// These do nothing for a factor that is read in place.
  void begin_task();
  void copy_left(const std::vector<Span>& block);
  void copy_right(const std::vector<Span>& block);

  /// Whether neighbours in the first factor's array are rows, rather than steps.
  bool are_rows_adjacent() const { return rows_adjacent_; }
  /// Where a row of the task begins in a block, and the distance between its steps.
  Index row_start(const std::vector<Span>& block, const Index& row) const;
  int64_t left_stride() const { return strip_ * form_.group; }

  /// The same for a panel of the task, and how far from its start a column lies.
  Index panel_start(const std::vector<Span>& block, const Index& panel) const;
  int64_t right_stride() const { return (form_.is_packed ? form_.panel_width : width_) * form_.group; }
  Index column_offset(const Index& column) const {
    return form_.is_packed ? stored_offset(column) : column * form_.group;
  }
  /// Those in the memory of a factor that `has_panels`, even if it is copied. The spans may place another task's.
  Index stored_panel(const std::vector<Span>& spans, const Index& panel) const;
  Index stored_offset(const Index& column) const;

  kernel::Value panel_count();

 private:
  int add_left();
  int add_right();
  int64_t padded(int64_t elements) const;
  int lanes_along(int axis) const;
  bool copies_along_rows() const;
  int joined_steps() const;
  void copy_left_joined(const std::vector<Span>& block);
  int64_t strip_rows() const;
  Index left_place(const Index& row, const Index& step) const;
  Position origin_of(const std::vector<Span>& spans) const;
  kernel::Value evaluate_groups(size_t factor, const Site& site, int axis);
  void store_groups(int array, const Index& place, kernel::Value groups);

  const MatmulForm& form_;
  const Nest& nest_;
  const Schedule& schedule_;
  LoopWriter& writer_;
  kernel::Builder& builder_;
  const MatmulTask& task_;
  const std::vector<TermId>& factors_;
  int column_;
  std::vector<int> row_axes_;
  int64_t width_;   ///< Columns in a panel.
  int64_t height_;  ///< Rows in a task.
  int64_t depth_;   ///< Steps in a block.
  bool rows_adjacent_;
  int64_t strip_;  ///< Rows in a strip of the first factor's copy, which is [strip][step][row].
  int64_t strip_stride_;
  int64_t matrices_;
  int64_t matrix_stride_;  ///< In the second factor's copy, which is [matrix][panel][step][column].
  int left_;
  int right_;
};

std::vector<Span> joined(std::vector<Span> outer, const std::vector<Span>& inner);

}  // namespace tenun::cpu
