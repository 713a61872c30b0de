#pragma once

#include <span>
#include <string>
#include <string_view>

#include "kernel/kernel.h"
#include "kernel/target.h"

namespace tenun {

/// What differs between the languages that look like C. The types that it is given are integers, F32 and F64; `type`
/// also takes Bool.
class Dialect {
 public:
  /// The names of what all of them have.
  struct Words {
    std::string_view exact;  ///< Before the declaration of a float whose operation must be done as written.
    std::string_view abs;
    std::string_view round;
    std::string_view fma;
    std::string_view divide_f32;  ///< Empty for the operator.
    std::string_view sqrt_f32;
    std::string_view group;
    std::string_view thread;
    std::string_view barrier;
    std::string_view exchange;
    std::string_view no_unrolling;      ///< A line before a loop.
    std::string_view hidden_zero = {};  ///< A `uint` that the driver cannot know to be zero, if it needs one.
  };

  /// In elements. With the constant apart, a driver can put it into the instruction, and keeps no register for each
  /// sum.
  struct Offset {
    std::string_view variable;
    int64_t constant = 0;
  };

  explicit Dialect(Words names) : words(names) {}
  virtual ~Dialect() = default;

  virtual std::string type(DType dtype, int lanes) const = 0;
  /// Converts a scalar by value, or makes a vector of a list of scalars.
  virtual std::string construct(DType dtype, int lanes, std::string_view from) const = 0;
  /// From a float to the unsigned integer of its size, or back.
  virtual std::string reinterpret(DType to, std::string_view from) const = 0;
  /// The most lanes of an array that one access can move.
  virtual int widest_access(int array) const = 0;
  /// The place of `lanes` elements of an array. Both parts of the offset are multiples of the lanes.
  virtual std::string place(int array, int lanes, Offset offset) const = 0;
  /// From the `uint` that holds an F16 to a float, or back.
  virtual std::string convert_f16(DType to, std::string_view from) const = 0;

  virtual std::string fragment_type(const kernel::Type& type) const = 0;
  /// Spells a constant, a load, a product or a store.
  virtual std::string on_fragments(const kernel::Instruction& instruction,
                                   std::span<const std::string> operands) const = 0;

  const Words words;
};

/// The type of an element in memory: a float, or the unsigned integer of its size.
DType stored_type(DType dtype);

/// The lanes that each piece of a Load or a Store can move: 1, 2 or 4.
int piece_lanes(const kernel::Kernel& kernel, const kernel::Instruction& access, const Target& target);

/// Whether a value or an array of the kernel has this `stored_type`.
bool uses(const kernel::Kernel& kernel, DType stored);

/// Whether it has a cast from or to F16.
bool converts_f16(const kernel::Kernel& kernel);

/// The kernel's statements, which expect the `uint`s `first_task_low` and `first_task_high`.
std::string print_body(const kernel::Kernel& kernel, const Target& target, const Dialect& dialect);

}  // namespace tenun
