#pragma once

#include "graph/routines.h"
#include "schedule/cpu/routines/lines.h"
#include "schedule/nest/loops.h"
#include "schedule/nest/lower_routine.h"

namespace tenun::cpu {

/// Writes the parts that all kernels of a nest with a `Routine` have. A task takes one *group* after another: a single
/// matrix, or a small one for each lane of a vector, with a tile of the sides. It copies their arguments to scratch
/// memory, works on them there, and copies the results out.
class RoutineWriter : private LoopWriter {
 public:
  /// The axis that counts lines, and the one along them.
  struct Axes {
    static constexpr int kNone = -1;

    int across = kNone;
    int along = kNone;
  };

  /// What is read of a matrix. Elements outside that may stay undefined.
  enum class Part : uint8_t { Whole, Lower, Upper };

  RoutineWriter(const Nest& nest, const Target& target);

  using LoopWriter::builder;
  const Routine& routine() const { return routine_; }
  bool has(int slot) const { return routine_.arguments[slot] != kNoTerm; }
  /// Those of the group.
  kernel::Value extent(int axis);
  kernel::Value first_side() { return value_of(spans_[kSideAxis].origin); }
  /// Whether the argument is cheaper to read in vectors along one axis than along the other.
  bool lies_along(int slot, Axes axes) const;

  /// For one element at each position along an axis, or with kNone for a single one.
  Lines make_list(int axis, DType dtype, bool is_complex);
  Lines load_list(int slot);
  Lines load(int slot, Axes axes, Part part = Part::Whole);
  /// Whether there is one side, and a matrix so large that a copy would cost as much as solving with it.
  bool has_one_long_side() const;
  int lanes() const { return lanes_; }
  /// These read a single matrix where it lies: one element, or the vector from `first` on of each of some lines.
  Number read_element(Axes axes, kernel::Value line, kernel::Value position);
  void read_chunks(Axes axes, const std::vector<kernel::Value>& lines, kernel::Value first,
                   const std::function<void(const std::vector<Number>&)>& use);
  /// Nothing if the result is not wanted. It may destroy the lines.
  void store(int slot, const Lines& lines, Axes axes);

  kernel::Kernel write(void (*algorithm)(RoutineWriter&));

 private:
  using Visit = std::function<void(Site&, kernel::Value line, kernel::Value position)>;

  int64_t choose_members(const Target& target) const;
  int64_t side_tile() const;
  int64_t task_count();
  Lines make_lines(Axes axes, Lines::Form form, bool in_whole_vectors);
  void fill(int slot, const Lines& lines, Axes axes, bool transposes, Part part);
  /// Visits all chunks, which run across the lines if it `transposes`.
  void each_chunk(const Lines& lines, Axes axes, bool transposes, const Visit& visit);
  Number argument_at(int slot, Site& site);
  Site corner() const;
  Site start_of_line(Axes axes, kernel::Value line);
  kernel::Value within_group(const Site& site, int axis);

  const Nest& nest_;
  Routine routine_;
  DType dtype_;
  int lanes_;
  int members_;
  std::vector<Span> spans_;  ///< Of the group, by axis.
};

}  // namespace tenun::cpu
