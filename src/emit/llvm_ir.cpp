#include "emit/llvm_ir.h"

#include "emit/llvm_speller.h"
#include "graph/shape.h"
#include "platform/error.h"

namespace tenun {
namespace {

using kernel::Instruction;
using kernel::Opcode;
using kernel::Space;

/// The bytes of the widest vector: sixteen lanes of 64 bits.
constexpr int kWidestVector = 128;

class CpuSpeller final : public LlvmSpeller {
 public:
  using LlvmSpeller::LlvmSpeller;

  /// The body is a function of its own, since only a function's arguments can be declared free of aliases.
  void spell_kernel(const std::string& name) {
    std::vector<llvm::Type*> parameters(kernel_.arrays.size(), ir_.getPtrTy());
    parameters.push_back(ir_.getInt64Ty());
    body_ = begin_function(parameters, llvm::Function::InternalLinkage, "body");
    body_->addFnAttr("prefer-vector-width", std::to_string(8 * target_.vector_bytes));
    body_->addFnAttr("min-legal-vector-width", std::to_string(8 * target_.vector_bytes));
    spell_body();
    ir_.CreateRetVoid();

    const llvm::Function* entry =
        begin_function({ir_.getPtrTy(), ir_.getInt64Ty(), ir_.getPtrTy()}, llvm::Function::ExternalLinkage, name);
    const std::vector<size_t> offsets = scratch_offsets(kernel_);
    std::vector<llvm::Value*> arguments;
    for (size_t array = 0; array < kernel_.arrays.size(); ++array) {
      if (kernel_.arrays[array].space == Space::Shared) {
        arguments.push_back(ir_.CreateConstGEP1_64(ir_.getInt8Ty(), entry->getArg(2), offsets[array]));
      } else {
        arguments.push_back(
            ir_.CreateLoad(ir_.getPtrTy(), ir_.CreateConstGEP1_64(ir_.getPtrTy(), entry->getArg(0), array)));
      }
    }
    arguments.push_back(entry->getArg(1));
    ir_.CreateCall(body_, arguments);
    ir_.CreateRetVoid();
  }

 private:
  llvm::Value* spell_particular(const Instruction& instruction) override {
    switch (instruction.opcode) {
      case Opcode::Task: return ir_.CreateTrunc(body_->getArg(kernel_.arrays.size()), type_of(instruction.type));
      case Opcode::Prefetch: {
        constexpr int kSecondLevel = 2;
        const bool writes = kernel_.arrays[instruction.immediate].space == Space::Output;
        llvm::Value* line = address(instruction, operand(instruction, 0));
        return ir_.CreateIntrinsic(llvm::Intrinsic::prefetch, {ir_.getPtrTy()},
                                   {line, ir_.getInt32(writes ? 1 : 0), ir_.getInt32(kSecondLevel), ir_.getInt32(1)});
      }
      default: throw InternalError("a CPU kernel has an instruction that is for GPUs");
    }
  }

  llvm::Value* address(const Instruction& access, llvm::Value* offset) {
    return ir_.CreateGEP(memory_type({kernel_.arrays[access.immediate].dtype}), body_->getArg(access.immediate),
                         offset);
  }

  llvm::Value* zeros() {
    llvm::Type* type = llvm::ArrayType::get(ir_.getInt8Ty(), kWidestVector);
    auto* global = llvm::cast<llvm::GlobalVariable>(module_.getOrInsertGlobal("zeros", type));
    global->setLinkage(llvm::GlobalValue::PrivateLinkage);
    global->setInitializer(llvm::Constant::getNullValue(type));
    global->setConstant(true);
    global->setAlignment(llvm::Align(64));
    return global;
  }

  llvm::Value* load(const Instruction& access, llvm::Value* offset, llvm::Value* mask) override {
    llvm::Value* pointer = address(access, offset);
    llvm::Type* type = memory_type(access.type);
    const llvm::Align alignment(size_of(access.type.dtype));
    llvm::Constant* zero = llvm::Constant::getNullValue(type);
    const bool uniform = mask != nullptr && !mask->getType()->isVectorTy();
    if (pointer->getType()->isVectorTy()) {
      if (uniform) mask = ir_.CreateVectorSplat(access.type.lanes, mask);
      return ir_.CreateMaskedGather(type, pointer, alignment, mask, zero);
    }
    if (mask != nullptr && !uniform) return ir_.CreateMaskedLoad(type, pointer, alignment, mask, zero);
    return ir_.CreateAlignedLoad(type, uniform ? ir_.CreateSelect(mask, pointer, zeros()) : pointer, alignment);
  }

  void store(const Instruction& access, llvm::Value* offset, llvm::Value* mask, llvm::Value* value) override {
    llvm::Value* pointer = address(access, offset);
    const llvm::Align alignment(size_of(access.type.dtype));
    const bool uniform = mask != nullptr && !mask->getType()->isVectorTy();
    if (uniform) open_if(std::exchange(mask, nullptr));
    if (pointer->getType()->isVectorTy()) {
      ir_.CreateMaskedScatter(value, pointer, alignment, mask);
    } else if (mask != nullptr) {
      ir_.CreateMaskedStore(value, pointer, alignment, mask);
    } else {
      ir_.CreateAlignedStore(value, pointer, alignment);
    }
    if (uniform) close();
  }

  llvm::Function* body_ = nullptr;
};

}  // namespace

void add_kernel(llvm::Module& module, const kernel::Kernel& kernel, const std::string& name, const Target& target) {
  CpuSpeller(module, kernel, target).spell_kernel(name);
}

std::vector<size_t> scratch_offsets(const kernel::Kernel& kernel) {
  std::vector<size_t> offsets = {0};
  for (const auto& [space, dtype, elements] : kernel.arrays) {
    offsets.push_back(offsets.back() + (space == Space::Shared ? round_up(elements * size_of(dtype), 64) : 0));
  }
  return offsets;
}

}  // namespace tenun
