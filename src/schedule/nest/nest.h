#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "graph/index.h"
#include "graph/node.h"
#include "kernel/kernel.h"

namespace tenun {

enum class Role : uint8_t {
  Parallel,  ///< Its iterations are independent.
  Row,       ///< Parallel, and only the first factor of a matmul depends on it.
  Column,    ///< Parallel, and only the second does. A matmul has exactly one.
  Reduced,   ///< The reductions run over it.
  Inner,     ///< The inner reductions run over it.
  Serial,    ///< Its iterations run in order: they may store to one place, or be those of a scan. There is at most one.
  // Attention has these beside Parallel axes. Each of its reductions runs over one kind of them: see attention.h.
  Query,
  Key,
  Depth,   ///< The features of a query and a key.
  Width,   ///< Those of a value.
  Matrix,  ///< The rows or the columns of a routine's matrices.
};

/// The position of a term in its nest.
using TermId = int;
inline constexpr TermId kNoTerm = -1;

/// Axis `a` of a nest is variable `a` of its indices.
struct Axis {
  Size extent = 1;
  Role role = Role::Parallel;
  /// A term that depends on no axis, and gives the extent at run time. `extent` then only bounds it. Not for GPUs.
  TermId size = kNoTerm;
  int64_t estimate = 0;  ///< If it varies, a power of four near its usual extent.

  bool varies() const { return size != kNoTerm; }
  int64_t typical_extent() const { return varies() ? estimate : extent.estimate(); }
  /// A number that is sure to divide the extent.
  int64_t factor() const { return varies() ? Size(1) : extent; }
};

/// `0 <= index < extent`
struct BoundsCheck {
  Index index;
  Size extent = 0;

  std::strong_ordering operator<=>(const BoundsCheck& other) const {
    const std::strong_ordering order = index <=> other.index;
    return order != 0 ? order : compare_forms(extent, other.extent);
  }
  bool operator==(const BoundsCheck& other) const { return (*this <=> other) == 0; }
};

/// An index variable from this one on stands for the I64 value of term `variable - kTermVariables`.
inline constexpr int kTermVariables = 1 << 20;

/// A scalar expression at one point of a nest.
struct Term {
  enum class Kind : uint8_t {
    Constant,  ///< `bits`
    Position,  ///< `index`
    InBounds,  ///< Whether all `bounds` hold.
    Load,      ///< Element `index` of array `source` where all `bounds` hold, and zero elsewhere.
    Compute,   ///< `op` of `operands`
    Reduced,   ///< The result of reduction `source`.
  };

  Kind kind = Kind::Constant;
  DType dtype = DType::F32;
  Op op = Op::Blank;
  std::vector<TermId> operands = {};
  uint64_t bits = 0;
  int source = 0;
  Index index = {};
  std::vector<BoundsCheck> bounds = {};

  auto operator<=>(const Term&) const = default;
};

/// Aggregates the product of one or two terms, which may be narrower than its result, over the axes of one role. In a
/// nest with a Serial axis it is a scan: it runs over that axis, and its result at each point covers the points so far.
struct Reduction {
  Aggregate aggregate = Aggregate::Sum;
  std::vector<TermId> factors;
  /// One over the Inner axes runs at each point of the Reduced ones. Such a nest is a nested reduction.
  Role over = Role::Reduced;
  bool allows_tf32 = false;  ///< As its contraction does.
};

struct Store {
  int array = 0;
  Index index;
  TermId value = kNoTerm;
  TermId condition = kNoTerm;
};

/// Makes a nest a sort: it takes the points of its Serial axis in the order of their keys. Its one store has the value
/// of a point, but an index in which that axis counts the places of the result.
struct Ordering {
  Sorting::Method method = Sorting::Method::Any;
  TermId key = kNoTerm;
  /// I64 terms that do not vary along the Serial axis: the ranks that come before the result, and those that it has.
  TermId first = kNoTerm;
  TermId count = kNoTerm;
  /// A Radix sort has an array of scratch memory, with equal shares for a number of tasks.
  int scratch = 0;
  int64_t tasks = 0;
  /// In a Partition, the Serial axis is one chunk. These are the places of its first true key and its first false one.
  std::array<TermId, 2> starts = {kNoTerm, kNoTerm};
};

/// Makes a nest a matrix routine, which takes whole matrices at each point of its one Parallel axis. Its stores have no
/// values of their own.
struct Routine {
  Composite::Function function = Composite::Function::Lu;
  std::vector<int64_t> options;
  std::vector<TermId> arguments;  ///< By slot, or kNoTerm.
  std::vector<int> results;       ///< The slot of each store.
  std::vector<int64_t> limits;    ///< By axis, a near bound on its extent.
};

/// What one kernel computes, with nothing yet said of how: loops, outermost first, around scalar expressions. At each
/// point of the axes that are not reduced, the reductions run, then all values are computed, then all are stored.
struct Nest {
  std::vector<Axis> axes;
  /// Arguments. `elements` is given for a packed one, which may be read up to there, and is otherwise zero.
  std::vector<kernel::Array> arrays;
  std::vector<Term> terms;
  std::vector<Reduction> reductions;
  std::vector<Store> stores;
  /// Whether its last array holds some of its sizes. The ranges of its indices are then far wider than its arrays.
  bool has_runtime_sizes = false;
  /// A hint that the first factor of its matmul is zero in many places, as after a ReLU.
  bool has_sparse_factor = false;
  /// In attention, a Bool without which a query and a key add nothing to any reduction. Where it is false, it is also
  /// false for earlier queries and for later keys.
  TermId support = kNoTerm;
  std::optional<Ordering> ordering = std::nullopt;
  std::optional<Routine> routine = std::nullopt;

  int rank() const { return static_cast<int>(axes.size()); }
  TermId add(Term term) {
    terms.push_back(std::move(term));
    return static_cast<TermId>(terms.size()) - 1;
  }
  std::vector<int> axes_with(Role role) const;
  Size points(const std::vector<int>& among) const;
  /// The terms that these depend on, themselves included, without looking into reductions.
  std::vector<TermId> needed_by(const std::vector<TermId>& roots) const;
  std::vector<TermId> all_factors() const;
  bool has_nested_reduction() const { return !axes_with(Role::Inner).empty(); }
  bool is_scan() const { return !reductions.empty() && !axes_with(Role::Serial).empty(); }
};

/// Splits axes so that quotients vanish from the indices, then merges the neighbours that every index walks as one.
void simplify_axes(Nest& nest);

/// Equal text means an equal nest.
std::string to_text(const Nest& nest);

}  // namespace tenun
