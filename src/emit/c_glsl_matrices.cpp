#include "emit/c_glsl_matrices.h"

#include <set>

#include "emit/spirv_numbers.h"
#include "platform/text.h"

namespace tenun::glsl {
namespace {

using kernel::Instruction;
using kernel::Opcode;
using namespace spirv;

uint32_t use_of(const kernel::Type& type) {
  return type.is_left() ? kMatrixA : type.is_right() ? kMatrixB : kAccumulator;
}

/// A bare number is a literal operand, and `uint(n)` a constant.
std::string type_definition(const kernel::Type& type) {
  std::string extensions = R"("SPV_KHR_cooperative_matrix")";
  std::string capabilities = text("{}", kCapabilityCooperativeMatrix);
  if (type.dtype == DType::F16) capabilities += text(", {}", kCapabilityFloat16);
  if (type.dtype == DType::BF16) {
    extensions += R"(, "SPV_KHR_bfloat16")";
    capabilities += text(", {}, {}", kCapabilityBFloat16Type, kCapabilityBFloat16CooperativeMatrix);
  }
  return text(
      "#define {} spirv_type(extensions = [{}], capabilities = [{}], id = {}, {}u, uint({}), uint({}), uint({}), "
      "uint({}))\n",
      matrix_type(type), extensions, capabilities, kOpTypeCooperativeMatrix, static_cast<int>(type.dtype),
      kScopeSubgroup, type.rows(), type.columns(), use_of(type));
}

/// GLSL cannot tell overloads apart by such types.
std::string function_name(const kernel::Kernel& kernel, const Instruction& instruction) {
  switch (instruction.opcode) {
    case Opcode::Constant: return text("fill_{}", matrix_type(instruction.type));
    case Opcode::FragmentFma: return text("multiply_{}", matrix_type(kernel.body[instruction.operands[0]].type));
    case Opcode::LoadFragment: return text("load_{}_a{}", matrix_type(instruction.type), instruction.immediate);
    default: return text("store_{}_a{}", matrix_type(instruction.type), instruction.immediate);
  }
}

/// Empty for an instruction that only copies.
std::string prototype(const kernel::Kernel& kernel, const Instruction& instruction, const Dialect& dialect) {
  const std::string type = matrix_type(instruction.type);
  const auto declared = [&](uint32_t opcode, std::string_view result, std::string_view parameters) {
    return text("spirv_instruction(id = {}) {} {}({});\n", opcode, result, function_name(kernel, instruction),
                parameters);
  };
  const auto factor = [&](int position) { return matrix_type(kernel.body[instruction.operands[position]].type); };
  const auto access = [&](std::string_view value) {
    const int lanes = dialect.widest_access(static_cast<int>(instruction.immediate));
    return text("spirv_by_reference {} first, {}uint order, uint stride, spirv_literal uint mask, uint scope",
                dialect.type(stored_type(instruction.type.dtype), lanes), value);
  };
  switch (instruction.opcode) {
    case Opcode::Constant: return declared(kOpCompositeConstruct, type, "float element");
    case Opcode::FragmentFma:
      return declared(kOpCooperativeMatrixMulAdd, type, text("{} left, {} right, {} sums", factor(0), factor(1), type));
    case Opcode::LoadFragment: return declared(kOpCooperativeMatrixLoad, type, access(""));
    case Opcode::StoreFragment: return declared(kOpCooperativeMatrixStore, "void", access(text("{} sums, ", type)));
    default: return "";
  }
}

}  // namespace

std::string matrix_declarations(const kernel::Kernel& kernel, const Dialect& dialect) {
  std::set<std::string> types;
  std::set<std::string> functions;
  for (const Instruction& instruction : kernel.body) {
    if (instruction.type.fragment == kernel::Fragment::None) continue;
    types.insert(type_definition(instruction.type));
    functions.insert(prototype(kernel, instruction, dialect));
  }
  if (types.empty()) return "";
  std::string lines = R"(#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_memory_scope_semantics : require
#pragma use_vulkan_memory_model
)";
  for (const std::string& line : types) lines += line;
  for (const std::string& line : functions) lines += line;
  return lines;
}

std::string matrix_type(const kernel::Type& type) {
  return text("{}_{}_{}x{}", "ABC"[use_of(type)], type.dtype, type.rows(), type.columns());
}

std::string matrix_operation(const kernel::Kernel& kernel, const Instruction& instruction,
                             std::span<const std::string> operands, const Dialect& dialect) {
  const std::string name = function_name(kernel, instruction);
  if (instruction.opcode == Opcode::Constant) return text("{}(0.0)", name);
  if (instruction.opcode == Opcode::FragmentFma)
    return text("{}({}, {}, {})", name, operands[0], operands[1], operands[2]);
  const auto array = static_cast<int>(instruction.immediate);
  const int lanes = dialect.widest_access(array);
  const bool stores = instruction.opcode == Opcode::StoreFragment;
  const uint32_t order = instruction.type.is_transposed() ? kColumnMajor : kRowMajor;
  const int64_t stride = kernel.body[instruction.operands[1]].immediate / lanes;
  const uint32_t mask = kNonPrivatePointer | (stores ? kMakePointerAvailable : kMakePointerVisible);
  return text("{}({}, {}{}u, {}u, {}u, {}u)", name, dialect.place(array, lanes, {operands[0]}),
              stores ? operands[2] + ", " : "", order, stride, mask, kScopeWorkgroup);
}

}  // namespace tenun::glsl
