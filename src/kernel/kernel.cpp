#include "kernel/kernel.h"

#include <algorithm>

#include "platform/text.h"

namespace tenun::kernel {
namespace {

constexpr std::array<std::string_view, 29> kOpcodeNames = {
    "constant",   "task",          "thread",         "lanes",        "splat",   "extract",
    "shuffle",    "exchange",      "compute",        "fma",          "dot",     "lane_bits",
    "count_ones", "lowest_one",    "fragment_fma",   "load",         "store",   "copy_async",
    "prefetch",   "load_fragment", "store_fragment", "await_copies", "barrier", "variable",
    "read",       "write",         "loop",           "if",           "end"};
constexpr std::array<std::string_view, 3> kSpaceNames = {"input", "output", "shared"};
constexpr std::array<std::string_view, 6> kFragmentNames = {"", "left", "left'", "right", "right'", "sums"};

}  // namespace

bool is_native(Op op) { return (op < Op::Exp || op > Op::Erf) && op != Op::Pow && op != Op::Random; }

Type fragment_type(const MatmulInstruction& unit, Fragment fragment) {
  Type type{unit.accumulator, 1, fragment, unit};
  if (type.is_left()) type.dtype = unit.left;
  if (type.is_right()) type.dtype = unit.right;
  return type;
}

int64_t displacement(const Kernel& kernel, ValueId offset) {
  const Instruction& sum = kernel.body[offset];
  if (sum.opcode != Opcode::Compute || sum.op != Op::Add || sum.type.lanes > 1) return 0;
  const Instruction& last = kernel.body[sum.operands[1]];
  if (last.opcode != Opcode::Constant) return 0;
  return std::max<int64_t>(Scalar{last.type.dtype, static_cast<uint64_t>(last.immediate)}.to_integer(), 0);
}

bool makes_value(Opcode opcode) {
  constexpr std::array kStatements = {Opcode::Store,         Opcode::CopyAsync,   Opcode::Prefetch,
                                      Opcode::StoreFragment, Opcode::AwaitCopies, Opcode::Barrier,
                                      Opcode::Write,         Opcode::If,          Opcode::End};
  return std::ranges::count(kStatements, opcode) == 0;
}

size_t argument_count(const Kernel& kernel) {
  return kernel.arrays.size() - std::ranges::count(kernel.arrays, Space::Shared, &Array::space);
}

std::optional<DType> missing_type(const Kernel& kernel, const Target& target) {
  for (const Array& array : kernel.arrays) {
    if (!target.holds(array.dtype)) return array.dtype;
  }
  for (const Instruction& instruction : kernel.body) {
    const DType dtype = instruction.type.dtype;
    if (makes_value(instruction.opcode) && dtype != DType::Bool && !target.holds(dtype)) return dtype;
  }
  return std::nullopt;
}

bool loops_too_long(const Kernel& kernel, const Target& target) {
  if (target.max_iterations == INT64_MAX) return false;
  double iterations = 0;
  std::vector<double> runs = {1};  // Of each open block.
  for (const Instruction& instruction : kernel.body) {
    if (instruction.opcode == Opcode::End) runs.pop_back();
    if (instruction.opcode == Opcode::If) runs.push_back(runs.back());
    if (instruction.opcode != Opcode::Loop) continue;
    const Instruction& count = kernel.body[instruction.operands[0]];
    const int64_t most = (count.opcode == Opcode::Constant ? count : instruction).immediate;
    if (most == 0) return true;
    // A driver may count the test that ends a loop.
    iterations += runs.back() * static_cast<double>(most + 1);
    runs.push_back(runs.back() * static_cast<double>(most));
  }
  return iterations > static_cast<double>(target.max_iterations);
}

std::string to_text(const Array& array) {
  const std::string size = array.elements == 0 ? "" : text("[{}]", array.elements);
  return text("{} {}{}", kSpaceNames[static_cast<size_t>(array.space)], array.dtype, size);
}

std::string to_text(const Kernel& kernel, ValueId id) {
  const auto& [opcode, type, operands, immediate, op] = kernel.body[id];
  std::string line(opcode == Opcode::Compute ? to_text(op) : kOpcodeNames[static_cast<size_t>(opcode)]);
  if (makes_value(opcode)) {
    line = text("%{} = {} {}", id, line, type.dtype) + (type.lanes > 1 ? text("x{}", type.lanes) : "");
    if (type.fragment != Fragment::None)
      line += text(" {} of {}", kFragmentNames[static_cast<size_t>(type.fragment)], type.unit);
  }
  if (opcode >= Opcode::Load && opcode <= Opcode::StoreFragment) {
    line += text(" @{}[%{}]", immediate, operands[0]);
    if (operands[2] != kNone) line += text(" %{}", operands[2]);
    if (operands[1] != kNone) line += text(" {} %{}", opcode >= Opcode::LoadFragment ? "stride" : "if", operands[1]);
    return line;
  }
  for (const ValueId operand : operands) {
    if (operand != kNone) line += text(" %{}", operand);
  }
  const auto bits = static_cast<uint64_t>(immediate);
  if (opcode == Opcode::Constant) line += text(" {} ({:#x})", Scalar{type.dtype, bits}, bits);
  if (opcode == Opcode::Extract || opcode == Opcode::Exchange || opcode == Opcode::AwaitCopies)
    line += text(" {}", immediate);
  if (opcode == Opcode::Shuffle) line += text(" {}", kernel.shuffles[immediate]);
  return line;
}

std::string to_text(const Kernel& kernel) {
  std::string lines = text("kernel of {} tasks of {} threads, {}\n", kernel.tasks, kernel.threads, kernel.index_type);
  for (size_t id = 0; id < kernel.arrays.size(); ++id) lines += text("@{} = {}\n", id, kernel.arrays[id]);
  size_t depth = 0;
  for (ValueId id = 0; id < std::ssize(kernel.body); ++id) {
    const Opcode opcode = kernel.body[id].opcode;
    if (opcode == Opcode::End && depth > 0) --depth;
    lines += std::string(2 * depth, ' ') + to_text(kernel, id) + '\n';
    if (opcode == Opcode::Loop || opcode == Opcode::If) ++depth;
  }
  return lines;
}

}  // namespace tenun::kernel
