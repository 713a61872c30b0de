#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "graph/op.h"

namespace tenun::kernel {

/// A scalar, or a vector of `lanes` elements.
struct Type {
  DType dtype = DType::I64;
  int lanes = 1;

  bool operator==(const Type&) const = default;
};

/// The position of the instruction that makes a value.
using ValueId = int;
inline constexpr ValueId kNone = -1;

/// Offsets count elements and are I64. A vector offset addresses each lane on its own. A mask is an optional Bool,
/// scalar or vector: what it excludes is not touched, and loads as zero.
enum class Opcode : uint8_t {
  Constant,  ///< `immediate` holds the bits of every lane.
  Task,      ///< This task's number in the grid.
  Lanes,     ///< The vector 0, 1, 2, ...
  Splat,     ///< (scalar)
  Extract,   ///< (vector): lane `immediate`.
  Shuffle,   ///< (a, b): the lanes `Kernel::shuffles[immediate]` of a followed by b.
  Compute,   ///< (operands...): the elementwise primitive `op`, which `is_native`.
  Fma,       ///< (a, b, c): a * b + c on floats, rounded once where the target `has_fma`.
  Load,      ///< (offset, mask): consecutive elements of array `immediate`.
  Store,     ///< (offset, mask, value)
  Prefetch,  ///< (offset): a hint, which may lie out of bounds.
  Variable,  ///< (initial value): declares a mutable register.
  Read,      ///< (variable)
  Write,     ///< (variable, value)
  Loop,      ///< (count): opens a block that runs with this value at 0 .. count - 1. The count is any I64 scalar.
  If,        ///< (Bool scalar): opens a block.
  End,       ///< Closes the innermost block, whose values go out of scope.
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
  Local,   ///< Scratch memory of one task.
};

struct Array {
  Space space = Space::Input;
  DType dtype = DType::F32;
  int64_t elements = 0;  ///< Of a Local array.
};

/// A program that a device runs once for each of `tasks` independent tasks. Arguments come first among its arrays.
struct Kernel {
  std::vector<Array> arrays;
  std::vector<Instruction> body;
  std::vector<std::vector<int>> shuffles;
  int64_t tasks = 1;
};

/// Whether emitters spell this primitive themselves, on any operands that `Builder::raw` allows. The builder expands
/// the others.
bool is_native(Op op);

std::string to_text(const Array& array);
/// Equal text means an equal kernel.
std::string to_text(const Kernel& kernel);

/// Throws InternalError unless blocks nest, values are in scope and types agree.
void verify(const Kernel& kernel);

}  // namespace tenun::kernel
