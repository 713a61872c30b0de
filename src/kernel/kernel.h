#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/op.h"
#include "kernel/target.h"

namespace tenun::kernel {

/// An operand of a matrix unit, which a subgroup holds together in a way that only the hardware knows. In memory, its
/// rows are consecutive elements, or its columns if it is Transposed.
enum class Fragment : uint8_t { None, Left, LeftTransposed, Right, RightTransposed, Sums };

/// A scalar, a vector of `lanes` elements, or a fragment.
struct Type {
  DType dtype = DType::I64;
  int lanes = 1;
  Fragment fragment = Fragment::None;
  MatmulInstruction unit = {};  ///< The one that takes the fragment.

  bool is_left() const { return fragment == Fragment::Left || fragment == Fragment::LeftTransposed; }
  bool is_right() const { return fragment == Fragment::Right || fragment == Fragment::RightTransposed; }
  bool is_transposed() const { return fragment == Fragment::LeftTransposed || fragment == Fragment::RightTransposed; }
  int rows() const { return is_right() ? unit.k : unit.m; }
  int columns() const { return is_left() ? unit.k : unit.n; }

  bool operator==(const Type&) const = default;
};

Type fragment_type(const MatmulInstruction& unit, Fragment fragment);

/// The position of the instruction that makes a value.
using ValueId = int;
inline constexpr ValueId kNone = -1;

/// Offsets count elements. They, the counts of loops and the numbers of tasks and threads have the kernel's
/// `index_type`. A vector offset addresses each lane on its own. A mask is an optional Bool, scalar or vector: what it
/// excludes is not touched, and loads as zero. On a GPU, a vector that is moved at a scalar offset has no vector mask,
/// and that offset is a multiple of its lanes.
///
/// All threads of a task reach each Barrier together. All threads of a subgroup reach each Exchange and each
/// instruction on fragments together, the latter with equal offsets.
enum class Opcode : uint8_t {
  Constant,  ///< `immediate` holds the bits of every element. The only constant fragment is Sums of zero.
  Task,      ///< This task's number in the grid.
  Thread,    ///< This thread's number in its task.
  Lanes,     ///< The vector 0, 1, 2, ...
  Splat,     ///< (scalar)
  Extract,   ///< (vector): lane `immediate`. On a CPU also (vector, I32 vector): the lanes that its low bits name.
  Shuffle,   ///< (a, b): the lanes `Kernel::shuffles[immediate]` of a followed by b. One lane is a scalar.
  Exchange,  ///< (scalar of 32 bits): its value in the thread whose number is this one's xor `immediate`.
  Compute,   ///< (operands...): the elementwise primitive `op`, which `is_native`.
  Fma,       ///< (a, b, c): a * b + c on floats, rounded once where the target `has_fma`.
  Dot,       ///< (a, b, c): one of a CPU's `matmul_instructions`. Each lane of c gains the products of the k lanes of a
             ///< with its own k consecutive lanes of b. Subnormal numbers count as zero.
  // The next three are for CPUs, and give an I64.
  LaneBits,      ///< (Bool vector): bit n is lane n.
  CountOnes,     ///< (I64): the number of bits that are set.
  LowestOne,     ///< (I64 other than zero): the position of the lowest of them.
  FragmentFma,   ///< (left, right, sums): the matrix product plus the sums.
  Load,          ///< (offset, mask): consecutive elements of array `immediate`.
  Store,         ///< (offset, mask, value)
  CopyAsync,     ///< (offset, none, load): a Store to a Shared array of a Load from an Input, of 4, 8 or 16 consecutive
                 ///< bytes, which pass no register. They are undefined until the copy is awaited.
  Prefetch,      ///< (offset): a hint, which may lie out of bounds.
  LoadFragment,  ///< (offset, stride): a Left or Right fragment from the Shared array `immediate`. The stride is a
                 ///< constant between rows or columns. It and the offset are multiples of 16 bytes.
  StoreFragment,  ///< (offset, stride, sums), likewise.
  AwaitCopies,    ///< Ends a batch of this thread's copies, and waits for all but the last `immediate` batches.
  Barrier,        ///< Waits for the task's other threads, and makes their stores to Shared arrays visible.
  Variable,       ///< (initial value): declares a mutable register.
  Read,           ///< (variable)
  Write,          ///< (variable, value)
  Loop,           ///< (count): opens a block that runs with this value at 0 .. count - 1. The count may be negative.
                  ///< If it is no constant, `immediate` is the most that it can be, or 0 where that is unknown.
  If,             ///< (Bool scalar): opens a block.
  End,            ///< Closes the innermost block, whose values go out of scope.
};

struct Instruction {
  Opcode opcode = Opcode::End;
  Type type = {};
  std::array<ValueId, 3> operands = {kNone, kNone, kNone};
  int64_t immediate = 0;
  Op op = Op::Blank;
};

enum class Space : uint8_t {
  Input,   ///< An argument that is only read.
  Output,  ///< An argument that is written, and that overlaps no other argument.
  Shared,  ///< Scratch memory of one task, aligned to 32 bytes, whose elements start undefined.
};

struct Array {
  Space space = Space::Input;
  DType dtype = DType::F32;
  int64_t elements = 0;  ///< Of a Shared array.
};

/// A program that a device runs on `threads` threads for each of `tasks` independent tasks. A GPU calls a task a
/// work-group. Arguments come first among its arrays.
struct Kernel {
  std::vector<Array> arrays;
  std::vector<Instruction> body;
  std::vector<std::vector<int>> shuffles;
  int64_t tasks = 1;
  int64_t threads = 1;
  DType index_type = DType::I64;  ///< Or I32.
};

/// Whether emitters spell this primitive themselves, on any operands that `Builder::raw` allows. The builder expands
/// the others.
bool is_native(Op op);

bool makes_value(Opcode opcode);
size_t argument_count(const Kernel& kernel);

/// A type that the kernel uses and the target lacks, if there is one.
std::optional<DType> missing_type(const Kernel& kernel, const Target& target);

/// Whether one thread might run more loop iterations than the target lets it.
bool loops_too_long(const Kernel& kernel, const Target& target);

std::string to_text(const Array& array);
/// One line of a listing.
std::string to_text(const Kernel& kernel, ValueId id);
/// Equal text means an equal kernel.
std::string to_text(const Kernel& kernel);

/// The positive constant that a scalar offset adds last, or else zero. On a GPU, what it is added to is not negative
/// wherever the access takes place, so that an emitter can add the two to a pointer in turn.
int64_t displacement(const Kernel& kernel, ValueId offset);

/// Throws InternalError unless blocks nest, values are in scope and types agree.
void verify(const Kernel& kernel);

}  // namespace tenun::kernel
