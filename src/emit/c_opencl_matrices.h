#pragma once

#include <span>
#include <string>

#include "kernel/kernel.h"

/// Fragments in OpenCL C, by cl_intel_subgroup_matrix_multiply_accumulate. Its unit has 8 rows, a depth of 16, and a
/// column for each thread of a subgroup. A thread holds its column of the right factor and of the sums, and one or two
/// neighbouring elements of each row of the left factor.
namespace tenun::opencl_c {

/// The functions that the kernel's operations on fragments call. Empty if it has none.
std::string matrix_declarations(const kernel::Kernel& kernel);

std::string matrix_type(const kernel::Type& type);
std::string matrix_operation(const kernel::Instruction& instruction, std::span<const std::string> operands);

}  // namespace tenun::opencl_c
