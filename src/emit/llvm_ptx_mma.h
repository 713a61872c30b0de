#pragma once

#include <llvm/IR/IRBuilder.h>

#include <functional>

#include "emit/llvm_object.h"
#include "kernel/kernel.h"

namespace tenun {

/// Spells the fragments of `half_mma` and `kTf32Mma` with `ldmatrix` and `mma.sync`, for compute capability 7.5 and
/// later.
///
/// A fragment is four squares of 8 by 8 elements, in the order top left, bottom left, top right, bottom right. Thread
/// `4 * g + t` of a warp holds the elements `2 * t` and `2 * t + 1` of row `g` of each square, or for a right factor of
/// column `g`. Two halves share a register. A factor of TF32 is half as deep, with one element in place of each pair.
class Mma {
 public:
  /// Where a fragment lies in shared memory.
  struct Place {
    llvm::Value* thread;  ///< An I32.
    int64_t stride;
    std::function<llvm::Value*(llvm::Value*)> address;  ///< Takes an I32 count of elements from the fragment's first.
  };

  Mma(llvm::IRBuilder<>& ir, const Processor& processor) : ir_(ir), is_turing_(processor.name == "sm_75") {}

  llvm::Value* zero();
  llvm::Value* load(const kernel::Type& type, const Place& place);
  llvm::Value* multiply(DType factors, llvm::Value* left, llvm::Value* right, llvm::Value* sums);
  void store(llvm::Value* sums, const Place& place);

 private:
  llvm::Value* load_squares(const kernel::Type& type, const Place& place);
  llvm::Value* load_tf32(const kernel::Type& type, const Place& place);
  llvm::Value* bit_field(llvm::Value* number, int first, int count);
  llvm::Value* offset(llvm::Value* line, llvm::Value* along, const Place& place);

  llvm::IRBuilder<>& ir_;
  bool is_turing_;  ///< Its instruction is half as deep.
};

}  // namespace tenun
