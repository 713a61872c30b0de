#pragma once

#include <span>
#include <string>

#include "emit/c_printer.h"

/// Fragments as the cooperative matrices of SPV_KHR_cooperative_matrix. The glslang of current Linux distributions does
/// not know those, so they are declared by their numbers in SPIR-V. It cannot make a type an operand of another either:
/// in the place of a matrix's component type stands the number of its DType, which `emit_spirv` replaces.
namespace tenun::glsl {

/// The types and functions that the kernel's fragments need, or nothing if it has none.
std::string matrix_declarations(const kernel::Kernel& kernel, const Dialect& dialect);

std::string matrix_type(const kernel::Type& type);
std::string matrix_operation(const kernel::Kernel& kernel, const kernel::Instruction& instruction,
                             std::span<const std::string> operands, const Dialect& dialect);

}  // namespace tenun::glsl
