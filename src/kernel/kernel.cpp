#include "kernel/kernel.h"

#include "platform/error.h"

namespace tenun::kernel {
namespace {

constexpr std::array<std::string_view, 17> kOpcodeNames = {
    "constant", "task",     "lanes",    "splat", "extract", "shuffle", "compute", "fma", "load",
    "store",    "prefetch", "variable", "read",  "write",   "loop",    "if",      "end"};
constexpr std::array<std::string_view, 3> kSpaceNames = {"input", "output", "local"};

bool opens_block(Opcode opcode) { return opcode == Opcode::Loop || opcode == Opcode::If; }
bool uses_array(Opcode opcode) { return opcode >= Opcode::Load && opcode <= Opcode::Prefetch; }

bool makes_value(Opcode opcode) {
  return opcode != Opcode::Store && opcode != Opcode::Prefetch && opcode != Opcode::Write && opcode != Opcode::If &&
         opcode != Opcode::End;
}

std::string print(const Kernel& kernel, ValueId id) {
  const auto& [opcode, type, operands, immediate, op] = kernel.body[id];
  std::string line(opcode == Opcode::Compute ? to_text(op) : kOpcodeNames[static_cast<size_t>(opcode)]);
  if (makes_value(opcode)) {
    line = text("%{} = {} {}", id, line, type.dtype) + (type.lanes > 1 ? text("x{}", type.lanes) : "");
  }
  if (uses_array(opcode)) {
    line += text(" @{}[%{}]", immediate, operands[0]);
    if (operands[2] != kNone) line += text(" %{}", operands[2]);
    return operands[1] == kNone ? line : line + text(" if %{}", operands[1]);
  }
  for (const ValueId operand : operands) {
    if (operand != kNone) line += text(" %{}", operand);
  }
  if (opcode == Opcode::Constant)
    line += text(" {} ({:#x})", Scalar{type.dtype, static_cast<uint64_t>(immediate)}, static_cast<uint64_t>(immediate));
  if (opcode == Opcode::Extract) line += text(" {}", immediate);
  if (opcode == Opcode::Shuffle) line += text(" {}", kernel.shuffles[immediate]);
  return line;
}

bool access_agrees(const Kernel& kernel, const Instruction& access) {
  if (access.immediate < 0 || access.immediate >= std::ssize(kernel.arrays)) return false;
  const auto fits = [&](ValueId id, DType dtype) {
    const Type type = kernel.body[id].type;
    return type.dtype == dtype && (type.lanes == 1 || type.lanes == access.type.lanes);
  };
  const auto [offset, mask, value] = access.operands;
  if (offset == kNone || !fits(offset, DType::I64) || (mask != kNone && !fits(mask, DType::Bool))) return false;
  const Array& array = kernel.arrays[access.immediate];
  if (access.opcode == Opcode::Prefetch) return true;
  if (array.dtype != access.type.dtype) return false;
  return access.opcode == Opcode::Load ||
         (array.space != Space::Input && value != kNone && kernel.body[value].type == access.type);
}

bool types_agree(const Kernel& kernel, const Instruction& instruction) {
  if (uses_array(instruction.opcode)) return access_agrees(kernel, instruction);
  std::vector<Type> types;
  for (const ValueId operand : instruction.operands) {
    if (operand != kNone) types.push_back(kernel.body[operand].type);
  }
  const Type type = instruction.type;
  const auto on_variable = [&] { return kernel.body[instruction.operands[0]].opcode == Opcode::Variable; };
  switch (instruction.opcode) {
    case Opcode::Splat: return types == std::vector{Type{type.dtype}};
    case Opcode::Extract:
      return types.size() == 1 && types[0].dtype == type.dtype && instruction.immediate < types[0].lanes;
    case Opcode::Shuffle: return types.size() == 2 && types[0] == types[1] && types[0].dtype == type.dtype;
    case Opcode::Compute: {
      std::vector<DType> dtypes;
      for (const Type operand : types) {
        if (operand.lanes != type.lanes) return false;
        dtypes.push_back(operand.dtype);
      }
      return is_native(instruction.op) && result_type(instruction.op, dtypes, type.dtype) == type.dtype;
    }
    case Opcode::Fma: return types == std::vector(3, type) && is_float(type.dtype);
    case Opcode::Variable: return types == std::vector{type};
    case Opcode::Read: return types == std::vector{type} && on_variable();
    case Opcode::Write: return types == std::vector(2, type) && on_variable();
    case Opcode::Loop: return types == std::vector{Type{}};
    case Opcode::If: return types == std::vector{Type{DType::Bool}};
    default: return types.empty();
  }
}

}  // namespace

bool is_native(Op op) { return (op < Op::Exp || op > Op::Erf) && op != Op::Pow && op != Op::Random; }

std::string to_text(const Array& array) {
  const std::string size = array.elements == 0 ? "" : text("[{}]", array.elements);
  return text("{} {}{}", kSpaceNames[static_cast<size_t>(array.space)], array.dtype, size);
}

std::string to_text(const Kernel& kernel) {
  std::string lines = text("kernel of {} tasks\n", kernel.tasks);
  for (size_t id = 0; id < kernel.arrays.size(); ++id) lines += text("@{} = {}\n", id, kernel.arrays[id]);
  size_t depth = 0;
  for (ValueId id = 0; id < std::ssize(kernel.body); ++id) {
    if (kernel.body[id].opcode == Opcode::End && depth > 0) --depth;
    lines += std::string(2 * depth, ' ') + print(kernel, id) + '\n';
    if (opens_block(kernel.body[id].opcode)) ++depth;
  }
  return lines;
}

void verify(const Kernel& kernel) {
  std::vector<bool> in_scope(kernel.body.size());
  std::vector<ValueId> open;
  for (ValueId id = 0; id < std::ssize(kernel.body); ++id) {
    const Instruction& instruction = kernel.body[id];
    const auto require = [&](bool condition, std::string_view problem) {
      if (!condition) throw InternalError("kernel instruction '{}' {}", print(kernel, id), problem);
    };
    for (const ValueId operand : instruction.operands) {
      require(operand == kNone || (operand >= 0 && operand < id && in_scope[operand]), "uses a value out of scope");
    }
    require(types_agree(kernel, instruction), "has operands of the wrong types");
    in_scope[id] = makes_value(instruction.opcode);
    if (opens_block(instruction.opcode)) open.push_back(id);
    if (instruction.opcode == Opcode::End) {
      require(!open.empty(), "closes no block");
      std::fill(in_scope.begin() + open.back(), in_scope.begin() + id, false);
      open.pop_back();
    }
  }
  if (!open.empty()) throw InternalError("a kernel leaves the block of %{} open", open.back());
}

}  // namespace tenun::kernel
