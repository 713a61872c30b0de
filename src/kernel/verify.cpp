#include <algorithm>

#include "kernel/kernel.h"
#include "platform/error.h"

namespace tenun::kernel {
namespace {

bool access_agrees(const Kernel& kernel, const Instruction& access) {
  if (access.immediate < 0 || access.immediate >= std::ssize(kernel.arrays)) return false;
  const auto fits = [&](ValueId id, DType dtype) {
    return id != kNone &&
           (kernel.body[id].type == Type{dtype} || kernel.body[id].type == Type{dtype, access.type.lanes});
  };
  const auto [offset, second, value] = access.operands;
  const Array& array = kernel.arrays[access.immediate];
  if (!fits(offset, kernel.index_type)) return false;
  if (access.opcode == Opcode::Prefetch) return true;
  if (array.dtype != access.type.dtype) return false;
  if (access.opcode >= Opcode::LoadFragment) {
    const bool strided = fits(second, kernel.index_type) && kernel.body[second].opcode == Opcode::Constant;
    const Type type = access.type;
    const bool is_factor = type.is_left() || type.is_right();
    const bool typed = type == fragment_type(type.unit, type.fragment) &&
                       (access.opcode == Opcode::LoadFragment ? is_factor : type.fragment == Fragment::Sums);
    if (!strided || !typed || array.space != Space::Shared) return false;
  } else if (access.type.fragment != Fragment::None || (second != kNone && !fits(second, DType::Bool))) {
    return false;
  }
  if (access.opcode == Opcode::CopyAsync) {
    const bool copies_load = value != kNone && kernel.body[value].opcode == Opcode::Load;
    if (!copies_load || second != kNone || array.space != Space::Shared) return false;
  }
  return makes_value(access.opcode) ||
         (array.space != Space::Input && value != kNone && kernel.body[value].type == access.type);
}

bool types_agree(const Kernel& kernel, const Instruction& instruction) {
  if (instruction.opcode >= Opcode::Load && instruction.opcode <= Opcode::StoreFragment) {
    return access_agrees(kernel, instruction);
  }
  std::vector<Type> types;
  for (const ValueId operand : instruction.operands) {
    if (operand != kNone) types.push_back(kernel.body[operand].type);
  }
  const Type type = instruction.type;
  const Type index{kernel.index_type};
  const auto on_variable = [&] { return kernel.body[instruction.operands[0]].opcode == Opcode::Variable; };
  switch (instruction.opcode) {
    case Opcode::Task:
    case Opcode::Thread: return types.empty() && type == index;
    case Opcode::Splat: return types == std::vector{Type{type.dtype}};
    case Opcode::Extract:
      if (types.size() == 2) return types == std::vector{type, Type{DType::I32, type.lanes}};
      return types.size() == 1 && types[0].dtype == type.dtype && instruction.immediate < types[0].lanes;
    case Opcode::Shuffle: return types.size() == 2 && types[0] == types[1] && types[0].dtype == type.dtype;
    case Opcode::Exchange: return types == std::vector{type} && type == Type{type.dtype} && size_of(type.dtype) == 4;
    case Opcode::Compute: {
      const auto bytes = [](Type each) { return each.lanes * size_of(each.dtype); };
      if (instruction.op == Op::Bitcast && types.size() == 1 && types[0].lanes != type.lanes)
        return bytes(types[0]) == bytes(type);
      std::vector<DType> dtypes;
      for (const Type operand : types) {
        if (operand != Type{operand.dtype, type.lanes}) return false;
        dtypes.push_back(operand.dtype);
      }
      return is_native(instruction.op) && result_type(instruction.op, dtypes, type.dtype) == type.dtype;
    }
    case Opcode::Fma: return types == std::vector(3, type) && is_float(type.dtype) && type.fragment == Fragment::None;
    case Opcode::Dot:
      return types.size() == 3 && types[0].lanes > 1 && types[1].lanes == types[0].lanes * type.lanes &&
             types[2] == type;
    case Opcode::LaneBits:
      return types.size() == 1 && types[0].dtype == DType::Bool && types[0].lanes <= 64 && type == Type{DType::I64};
    case Opcode::CountOnes:
    case Opcode::LowestOne: return types == std::vector{type} && type == Type{DType::I64};
    case Opcode::FragmentFma:
      return types.size() == 3 && types[0].is_left() && types[1].is_right() && type.fragment == Fragment::Sums &&
             types[0].unit == type.unit && types[1].unit == type.unit && types[2] == type;
    case Opcode::Variable: return types == std::vector{type};
    case Opcode::Read: return types == std::vector{type} && on_variable();
    case Opcode::Write: return types == std::vector(2, type) && on_variable();
    case Opcode::Loop: return types == std::vector{index} && type == index;
    case Opcode::If: return types == std::vector{Type{DType::Bool}};
    default: return types.empty();
  }
}

}  // namespace

void verify(const Kernel& kernel) {
  std::vector<bool> in_scope(kernel.body.size());
  std::vector<ValueId> open;
  for (ValueId id = 0; id < std::ssize(kernel.body); ++id) {
    const Instruction& instruction = kernel.body[id];
    const auto require = [&](bool condition, std::string_view problem) {
      if (!condition) throw InternalError("kernel instruction '{}' {}", to_text(kernel, id), problem);
    };
    for (const ValueId operand : instruction.operands) {
      require(operand == kNone || (operand >= 0 && operand < id && in_scope[operand]), "uses a value out of scope");
    }
    require(types_agree(kernel, instruction), "has operands of the wrong types");
    in_scope[id] = makes_value(instruction.opcode);
    if (instruction.opcode == Opcode::Loop || instruction.opcode == Opcode::If) open.push_back(id);
    if (instruction.opcode == Opcode::End) {
      require(!open.empty(), "closes no block");
      std::fill(in_scope.begin() + open.back(), in_scope.begin() + id, false);
      open.pop_back();
    }
  }
  if (!open.empty()) throw InternalError("a kernel leaves the block of %{} open", open.back());
}

}  // namespace tenun::kernel
