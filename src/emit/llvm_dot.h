#pragma once

#include <llvm/IR/IRBuilder.h>

#include "kernel/target.h"

namespace tenun {

/// Spells one of a CPU's `matmul_instructions`. Each lane of `sums` gains the products of `group` with that lane's own
/// group in `groups`.
llvm::Value* native_dot(llvm::IRBuilderBase& ir, const MatmulInstruction& dot, llvm::Value* group, llvm::Value* groups,
                        llvm::Value* sums);

}  // namespace tenun
