#pragma once

#include "schedule/nest/loops.h"

namespace tenun::cpu {

/// Writes the parts that all kernels of a nest with an `Ordering` have. A *row* is a point of the Parallel axes.
class SortWriter : public LoopWriter {
 public:
  SortWriter(const Nest& nest, const Target& target);

  const Nest& nest() const { return sort_; }
  const Ordering& ordering() const { return ordering_; }
  int serial_axis() const { return serial_; }
  DType key_type() const { return sort_.terms[ordering_.key].dtype; }
  const Store& result() const { return sort_.stores[0]; }

  /// The Parallel axes, and sizes that make each row a tile.
  const std::vector<int>& row_axes() const { return parallel_; }
  Shape row_sizes() const { return {Shape(parallel_.size(), 1)}; }
  /// The first point of a tile.
  Site corner(const std::vector<Span>& tile) const;
  /// All of the Serial axis.
  Span whole_row(int lanes, int64_t unroll = 1) const;

  /// A term at one position of the row.
  kernel::Value evaluate_at(TermId id, const Site& row, kernel::Value position);
  /// Stores a position, or a vector of them, from this place of the row's result on.
  void store_at(const Site& row, kernel::Value place, kernel::Value positions, kernel::Value mask = {});

 private:
  Site along(const Site& row, kernel::Value position);

  const Nest& sort_;
  Ordering ordering_;
  std::vector<int> parallel_;
  int serial_;
};

inline kernel::Value operator+(kernel::Value a, int64_t b) { return a + literal(a, static_cast<double>(b)); }
inline kernel::Value operator-(kernel::Value a, int64_t b) { return a + -b; }
inline kernel::Value lesser(kernel::Value a, kernel::Value b) { return a.builder->compute(Op::Min, {a, b}); }
inline kernel::Value greater(kernel::Value a, kernel::Value b) { return a.builder->compute(Op::Max, {a, b}); }

}  // namespace tenun::cpu
