#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "graph/op.h"
#include "graph/shape.h"

namespace tenun {

using NodeId = int;

/// input: the `slot`th buffer given to a plan, in the node's layout. If it is `donated`, nothing outside the plan can
/// see it any more, and the plan may overwrite it. parameter: the `slot`th scalar given to a plan.
struct Slot {
  int slot = 0;
  bool donated = false;
};

/// Places element `position` of one value at `offset + strides . position` in the row-major order of another.
/// view(source): the elements so placed in `source`. This is every reshape, transpose, slice, flip and broadcast.
/// update(base, value[, shift]): `base` with `value` so placed, no two elements at one place. `shift` is an I64 scalar
/// that is added to the offset at run time, and its maker answers for the bounds.
struct Placement {
  Strides strides;
  Size offset = 0;
};

/// pad(source): element `position` is that of `source` at `position - before`, or `fill` where there is none.
struct Padding {
  Sizes before;
  Scalar fill;
};

/// Indices are I32 or I64, with the rank of the indexed value and no larger sizes off `axis`.
/// gather(source, indices): has the shape of `indices`; each element is that of `source` at the same position, but at
/// its index along `axis`, or zero for an index out of range.
/// scatter(base, indices, values): `base` with each of `values` aggregated into the element that gather would have
/// read, in order along `axis`. An index out of range touches nothing.
/// scan(source): each element aggregates those of `source` along `axis`, up to and with its own.
struct Indexing {
  int axis = 0;
  Aggregate aggregate = Aggregate::Assign;
  bool is_unique = false;  ///< A scatter's promise that it names no element twice, so that it may run in parallel.
};

/// `offset + coefficients . indices`, with a coefficient for each index of a contraction.
struct Affine {
  Sizes coefficients;
  Size offset = 0;
};

/// contract(a[, b]): its indices are the result's dimensions followed by the `reduced` ones. Each element aggregates,
/// over the reduced indices, the product of the operands, whose positions are given by `maps`: an Affine for each
/// dimension of each operand. A read out of bounds gives the aggregate's identity. Two operands take only Sum.
/// The result has the accumulator's type. Each of two operands has that too, or is a narrow factor, which is widened.
struct Contraction {
  Aggregate aggregate = Aggregate::Sum;
  Shape reduced;
  std::vector<std::vector<Affine>> maps;
  /// Whether a device may first round two factors of F32 to TF32, which has 11 significant bits.
  bool allows_tf32 = false;
};

/// sort(matrix, first): for each row, the I32 or I64 positions of its elements in sorted order, from the rank `first`
/// on, and as many as the result has columns. NaN is greater than all numbers, the two zeros are equal, and equal
/// elements keep their order. `first` is an I64 scalar or column, and is clamped to where those ranks exist.
struct Sorting {
  /// How a CPU's kernel finds the order. Only `expand_sorts` chooses one.
  enum class Method : uint8_t {
    Any,
    Radix,      ///< For ascending integers of 32 or 64 bits. A third operand is blank, with a row of scratch a task.
    Merge,      ///< For all ranks of such integers, where each half of a row is sorted already.
    Partition,  ///< For the first ranks of one descending row of Bools. A third operand is a row that says how many
                ///< are true before each chunk, and then in all.
  };
  /// The length of those chunks.
  static constexpr int64_t kChunk = 2048;

  bool descending = false;
  Method method = Method::Any;
};

std::string_view to_text(Sorting::Method method);

/// composite(definition, arguments...): the value of `definition`, which is made of plain primitives. The node says
/// what that means as a function of the arguments, so that a pass may compute it from those by a better algorithm. Any
/// backend may just take the definition. A function with several results has a node for each.
///
/// The functions from Lu on are the matrix routines. Their definitions are loops, which take longer to record than a
/// small matrix takes to factor. So they are recorded only for a backend that `runs_matrix_routines`, with a blank in
/// the definition's place.
struct Composite {
  enum class Function : uint8_t { Attention, AttentionGradient, Lu, Cholesky, Qr, Solve, Reflect };
  Function function = Function::Attention;
  int result = 0;
  std::vector<int64_t> options = {};  ///< In the function's own terms. None is a size.
};

std::string_view to_text(Composite::Function function);

struct LoopBody;

/// loop(carried..., sliced..., invariant...): runs `body` for each of `trips` positions, in ascending order unless
/// `reverse`. The body's input in slot n stands for operand n: the present state of a carried one, the elements of a
/// sliced one at this position of its first dimension, or all of an invariant one. Its first outputs are the next
/// states, and the others are stacked by position along a new first dimension.
///
/// The node is the last state, or the stack, of output number `result`. A loop with several results has a node for
/// each, and runs once for all. No backend meets one: see execute/loop_executable.h.
struct Loop {
  std::shared_ptr<const LoopBody> body;
  Size trips = 0;
  int carried = 0;
  int sliced = 0;
  bool reverse = false;
  int result = 0;
};

/// constant: holds a Scalar, which fills its shape.
/// iota: each element, I32 or I64, is its own row-major position.
/// blank: has no defined elements; it is the base for updates that cover it.
/// pack(source[, mask]): a copy of `source` that is sure to be stored, in the node's layout. Where the Bool `mask` is
/// false, its elements are undefined, so a schedule may skip the work behind them. Only passes make one.
using Attributes =
    std::variant<std::monostate, Slot, Scalar, Placement, Padding, Indexing, Contraction, Sorting, Composite, Loop>;

struct ValueType {
  DType dtype = DType::F32;
  Shape shape;

  Size bytes() const { return element_count(shape) * size_of(dtype); }
  bool operator==(const ValueType&) const = default;
};

/// "f32[2,3]"
std::string to_text(const ValueType& type);

struct Node {
  Op op = Op::Blank;
  ValueType type;
  std::vector<NodeId> operands = {};
  Attributes attributes = {};
  /// How the value lies in memory if it is stored. Inputs come with one; passes give one to all other nodes.
  Layout layout = {};
  /// In a profile, the front end's name for the call that it comes from. It lasts for ever, and is part of no key.
  const char* operation = nullptr;

  DType dtype() const { return type.dtype; }
  const Shape& shape() const { return type.shape; }
  int rank() const { return static_cast<int>(type.shape.size()); }
  Size elements() const { return element_count(type.shape); }

  template <typename T>
  const T& get() const {
    return std::get<T>(attributes);
  }
};

/// The extents of all of a contraction's indices.
Shape index_extents(const Node& contraction);

/// The type of a loop's `result`, which must be one of its body's outputs.
ValueType result_type(const Loop& loop);

/// The least and greatest of `offset + coefficients . position` over the positions of a shape that is not empty.
std::pair<Size, Size> affine_range(const Sizes& coefficients, Size offset, const Shape& shape);

/// Appends all that defines the node but its operands. Nodes with equal words and equal operands have equal values.
void append_words(const Node& node, std::vector<int64_t>& words);

}  // namespace tenun
