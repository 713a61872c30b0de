#include "emit/c_opencl_matrices.h"

#include <set>

#include "platform/error.h"

namespace tenun::opencl_c {
namespace {

using kernel::Fragment;
using kernel::Opcode;

constexpr std::array<std::string_view, 6> kFunctions = {
    "", "load_left", "load_left_transposed", "load_right", "load_right_transposed", "store_sums"};

std::string_view function_name(Fragment fragment) { return kFunctions[static_cast<size_t>(fragment)]; }

/// The pattern with each number below `count` in turn.
std::string repeated(std::string_view pattern, int count, std::string_view separator) {
  std::string all;
  for (int number = 0; number < count; ++number) all.append(number == 0 ? "" : separator).append(text(pattern, number));
  return all;
}

/// A thread's part of a factor, from `first`, `stride` and its `lane`.
std::string loaded_part(const kernel::Type& type) {
  const bool has_pairs = type.unit.n == 8;
  switch (type.fragment) {
    case Fragment::Left:
      return text(
          "({})({})", matrix_type(type),
          repeated(has_pairs ? "((__local const int*)(first + {} * stride))[lane]" : "(short)first[{} * stride + lane]",
                   8, ", "));
    case Fragment::LeftTransposed:
      return has_pairs ? "as_int8(upsample(*(__local const ushort8*)(first + (2 * lane + 1) * stride), "
                         "*(__local const ushort8*)(first + 2 * lane * stride)))"
                       : "*(__local const short8*)(first + lane * stride)";
    case Fragment::Right: return text("as_int8((ushort16)({}))", repeated("first[{} * stride + lane]", 16, ", "));
    default: return text("(int8)({})", repeated("((__local const int4*)(first + lane * stride))[{}]", 2, ", "));
  }
}

std::string definition(const kernel::Type& type) {
  constexpr std::string_view kLane = "const uint lane = get_sub_group_local_id();";
  if (type.fragment == Fragment::Sums) {
    return text("void {}(__local float* first, uint stride, float8 sums) {{\n  {}\n  {}\n}}\n",
                function_name(type.fragment), kLane, repeated("first[{0} * stride + lane] = sums.s{0};", 8, "\n  "));
  }
  return text("{} {}(__local const ushort* first, uint stride) {{\n  {}\n  return {};\n}}\n", matrix_type(type),
              function_name(type.fragment), kLane, loaded_part(type));
}

}  // namespace

std::string matrix_declarations(const kernel::Kernel& kernel) {
  std::set<std::string> functions;
  for (const kernel::Instruction& instruction : kernel.body) {
    if (instruction.opcode == Opcode::LoadFragment || instruction.opcode == Opcode::StoreFragment)
      functions.insert(definition(instruction.type));
  }
  std::string lines;
  for (const std::string& function : functions) lines += function;
  return lines;
}

std::string matrix_type(const kernel::Type& type) {
  const MatmulInstruction& unit = type.unit;
  if (!is_half(unit.left) || (unit != half_dpas(unit.left, 8) && unit != half_dpas(unit.left, 16)))
    throw InternalError("OpenCL C has no matrix instruction {}", unit);
  if (type.fragment == Fragment::Sums) return "float8";
  return type.is_left() && unit.n == 16 ? "short8" : "int8";
}

std::string matrix_operation(const kernel::Instruction& instruction, std::span<const std::string> operands) {
  if (instruction.opcode == Opcode::Constant) return "(float8)(0.0f)";
  if (instruction.opcode == Opcode::FragmentFma) {
    return text("intel_sub_group_{0}_{0}_matrix_mad_k16({1}, {2}, {3})", instruction.type.unit.left, operands[0],
                operands[1], operands[2]);
  }
  return text("{}(a{} + {}, {}{})", function_name(instruction.type.fragment), instruction.immediate, operands[0],
              operands[1], instruction.opcode == Opcode::StoreFragment ? ", " + operands[2] : "");
}

}  // namespace tenun::opencl_c
