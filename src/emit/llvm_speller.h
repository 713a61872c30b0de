#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <string>
#include <vector>

#include "kernel/kernel.h"
#include "kernel/target.h"

namespace tenun {

/// Spells in LLVM IR what all processors have in common: arithmetic, vectors, variables and blocks.
class LlvmSpeller {
 public:
  LlvmSpeller(llvm::Module& module, const kernel::Kernel& kernel, const Target& target)
      : module_(module), kernel_(kernel), target_(target), ir_(module.getContext()) {}
  virtual ~LlvmSpeller() = default;

 protected:
  /// These two deal in values of the access's `memory_type`. The mask may be null.
  virtual llvm::Value* load(const kernel::Instruction& access, llvm::Value* offset, llvm::Value* mask) = 0;
  virtual void store(const kernel::Instruction& access, llvm::Value* offset, llvm::Value* mask, llvm::Value* value) = 0;
  /// A prefetch, or an instruction on tasks, threads or tiles.
  virtual llvm::Value* spell_particular(const kernel::Instruction& instruction) = 0;
  /// From F16 to F32, or back.
  virtual llvm::Value* convert_f16(llvm::Value* value, kernel::Type to);

  /// Opens a function that returns nothing, and whose pointers do not alias.
  llvm::Function* begin_function(const std::vector<llvm::Type*>& parameters, llvm::GlobalValue::LinkageTypes linkage,
                                 const std::string& name);
  void spell_body();

  /// Half types are only moved, and so are spelled as integers.
  llvm::Type* type_of(kernel::Type type);
  /// A Bool is a byte there.
  llvm::Type* memory_type(kernel::Type type);
  /// Null if it is absent.
  llvm::Value* operand(const kernel::Instruction& instruction, int position) const;

  void open_if(llvm::Value* condition);
  void close();

  llvm::Module& module_;
  const kernel::Kernel& kernel_;
  const Target& target_;
  llvm::IRBuilder<> ir_;

 private:
  struct OpenBlock {
    llvm::BasicBlock* exit;
    llvm::PHINode* counter = nullptr;  ///< Of a loop.
    llvm::Value* count = nullptr;
  };

  llvm::Value* spell(const kernel::Instruction& instruction);
  llvm::Value* constant(const kernel::Instruction& instruction);
  llvm::Value* lane_numbers(kernel::Type type);
  llvm::Value* dot(const kernel::Instruction& instruction, llvm::Value* a, llvm::Value* b, llvm::Value* sums);
  llvm::Value* convert(llvm::Value* value, DType from, kernel::Type to);
  llvm::Value* select(llvm::Value* condition, llvm::Value* a, llvm::Value* b);
  llvm::Value* compute(const kernel::Instruction& instruction, llvm::Value* a, llvm::Value* b, llvm::Value* c);
  llvm::Value* compute_float(Op op, llvm::Value* a, llvm::Value* b);
  llvm::Value* opaque_divisor(llvm::Value* divisor);
  llvm::Value* compute_integer(Op op, bool is_signed, llvm::Value* a, llvm::Value* b);
  llvm::BasicBlock* new_block();
  llvm::Value* open_loop(llvm::Value* count);

  llvm::Function* function_ = nullptr;
  std::vector<llvm::Value*> values_;
  std::vector<OpenBlock> open_;
};

}  // namespace tenun
