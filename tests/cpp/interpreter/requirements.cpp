#include "interpreter/requirements.h"

#include "graph/shape.h"
#include "interpreter/fault.h"

namespace tenun::test {
namespace {

using kernel::Opcode;

/// What is wrong with an instruction, if anything.
std::string_view flaw(const kernel::Kernel& kernel, const kernel::Instruction& instruction, const Target& target) {
  const auto& [opcode, type, operands, immediate, op] = instruction;
  const auto type_of = [&](int position) { return kernel.body[instruction.operands[position]].type; };
  if (type.fragment != kernel::Fragment::None) {
    const bool offered = target.matmul_instruction(type.unit.left, type.unit.right, type.unit.accumulator) == type.unit;
    if (!offered) return "needs a matrix unit that the target lacks";
  }
  switch (opcode) {
    case Opcode::Exchange:
      return immediate < 0 || immediate >= target.subgroup_threads ? "reaches outside its subgroup" : "";
    case Opcode::CopyAsync: return target.copies_async(type.dtype, type.lanes) ? "" : "is no copy that the target has";
    case Opcode::AwaitCopies: return target.has_async_copies ? "" : "needs asynchronous copies";
    case Opcode::LoadFragment:
    case Opcode::StoreFragment:
      return kernel.body[operands[1]].immediate * size_of(type.dtype) % 16 != 0 ? "has a misaligned stride" : "";
    case Opcode::Load:
    case Opcode::Store: {
      const bool by_lane = operands[1] != kernel::kNone && type_of(1).lanes > 1;
      return target.is_gpu() && by_lane && type_of(0).lanes == 1 ? "has a vector mask at a scalar offset" : "";
    }
    case Opcode::Compute: {
      if (op == Op::Rem && is_float(type.dtype) && target.is_gpu()) return "is not for GPUs";
      const bool extreme = (op == Op::Max || op == Op::Min) && is_float(type.dtype);
      const DType from = type_of(0).dtype;
      const bool is_f16_conversion =
          (from == DType::F16 && type.dtype == DType::F32) || (from == DType::F32 && type.dtype == DType::F16);
      const bool has_halves = (is_half(from) || is_half(type.dtype)) && !(is_f16_conversion && target.converts_f16);
      const bool cast = op == Op::Cast && (has_halves || type.dtype == DType::Bool);
      return extreme || cast ? "is undefined for these types" : "";
    }
    default: return "";
  }
}

}  // namespace

void check_requirements(const kernel::Kernel& kernel, const Target& target) {
  const auto at_most = [](int64_t needed, int64_t offered, std::string_view what) {
    if (needed > offered) throw Fault("it needs {} {}, and the target has {}", needed, what, offered);
  };
  at_most(kernel.threads, target.group_threads, "threads");
  at_most(static_cast<int64_t>(argument_count(kernel)), target.max_arguments, "arguments");
  int64_t shared_bytes = 0;
  for (const auto& [space, dtype, elements] : kernel.arrays) {
    if (space == kernel::Space::Shared) shared_bytes = round_up(shared_bytes, 32) + elements * size_of(dtype);
  }
  if (target.is_gpu()) at_most(shared_bytes, target.shared_bytes, "shared bytes");
  if (kernel.index_type == DType::I32) at_most(kernel.tasks, int64_t{1} << 31, "task numbers");
  if (const auto dtype = missing_type(kernel, target)) throw Fault("it needs {}, which the target lacks", *dtype);
  for (kernel::ValueId id = 0; id < std::ssize(kernel.body); ++id) {
    const std::string_view problem = flaw(kernel, kernel.body[id], target);
    if (!problem.empty()) throw Fault("'{}' {}", to_text(kernel, id), problem);
  }
}

}  // namespace tenun::test
