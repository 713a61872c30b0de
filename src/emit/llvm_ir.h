#pragma once

#include <string>
#include <vector>

#include "kernel/kernel.h"
#include "kernel/target.h"

namespace llvm {
class Module;
}

namespace tenun {

/// Spells a kernel in LLVM IR, as a KernelEntry called `name`.
void add_kernel(llvm::Module& module, const kernel::Kernel& kernel, const std::string& name, const Target& target);

/// Where each array begins in a task's scratch memory, and then where the last one ends. Only Shared arrays take room.
std::vector<size_t> scratch_offsets(const kernel::Kernel& kernel);

}  // namespace tenun
