#include "emit/llvm_ptx.h"

#include <llvm/Config/llvm-config.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include <algorithm>

#include "emit/llvm_compile.h"
#include "emit/llvm_ptx_mma.h"
#include "emit/llvm_speller.h"
#include "graph/shape.h"
#include "platform/error.h"

namespace tenun {
namespace {

using kernel::Instruction;
using kernel::Opcode;
using kernel::Space;
namespace intrinsic = llvm::Intrinsic;

constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;

/// The assembler saves registers, and may spill some, so that more blocks fit on a multiprocessor. That gains nothing
/// if there are no more blocks, and little where a thread has arithmetic with which to hide its waits.
bool wants_registers(const kernel::Kernel& kernel, const Target& target) {
  const auto multiplies = [](const Instruction& instruction) {
    return instruction.opcode == Opcode::Fma || instruction.opcode == Opcode::FragmentFma;
  };
  return kernel.tasks <= target.threads / 8 / kernel.threads || std::ranges::any_of(kernel.body, multiplies);
}

struct Split {
  llvm::Value* rest;
  uint64_t constant = 0;
};

/// Takes the constant terms out of a sum of multiples.
Split split_constant(llvm::IRBuilder<>& ir, llvm::Value* sum, int depth = 8) {
  if (const auto* number = llvm::dyn_cast<llvm::ConstantInt>(sum)) {
    return {llvm::ConstantInt::get(sum->getType(), 0), number->getZExtValue()};
  }
  const auto* step = llvm::dyn_cast<llvm::BinaryOperator>(sum);
  if (depth == 0 || step == nullptr) return {sum};
  const bool adds = step->getOpcode() == llvm::Instruction::Add;
  const bool scales = step->getOpcode() == llvm::Instruction::Mul && llvm::isa<llvm::ConstantInt>(step->getOperand(1));
  if (!adds && !scales) return {sum};
  const Split first = split_constant(ir, step->getOperand(0), depth - 1);
  const Split second = split_constant(ir, step->getOperand(1), depth - 1);
  const uint64_t constant = adds ? first.constant + second.constant : first.constant * second.constant;
  if (constant == 0) return {sum};
  return {adds ? ir.CreateAdd(first.rest, second.rest) : ir.CreateMul(first.rest, step->getOperand(1)), constant};
}

class PtxSpeller final : public LlvmSpeller {
 public:
  PtxSpeller(llvm::Module& module, const kernel::Kernel& kernel, const Target& target, const Processor& processor)
      : LlvmSpeller(module, kernel, target), mma_(ir_, processor) {}

  void spell_kernel(const std::string& name, Grid grid) {
    const std::vector<llvm::Type*> parameters(argument_count(kernel_), ir_.getPtrTy(kGlobalSpace));
    llvm::Function* entry = begin_function(parameters, llvm::Function::ExternalLinkage, name);
    entry->setCallingConv(llvm::CallingConv::PTX_Kernel);
    entry->setConvergent();
    bound_launch(*entry);
    for (llvm::Argument& argument : entry->args()) arrays_.push_back(&argument);
    while (arrays_.size() < kernel_.arrays.size()) arrays_.push_back(declare_shared(kernel_.arrays[arrays_.size()]));

    task_ = special_register(intrinsic::nvvm_read_ptx_sreg_ctaid_x, ir_.getInt64Ty());
    if (grid.height > 1) {
      llvm::Value* row = special_register(intrinsic::nvvm_read_ptx_sreg_ctaid_y, ir_.getInt64Ty());
      task_ = ir_.CreateAdd(ir_.CreateMul(row, ir_.getInt64(grid.width)), task_);
    }
    const bool ragged = grid.width * grid.height != kernel_.tasks;
    if (ragged) open_if(ir_.CreateICmpULT(task_, ir_.getInt64(kernel_.tasks)));
    spell_body();
    if (ragged) close();
    ir_.CreateRetVoid();
  }

 private:
  void bound_launch(llvm::Function& entry) {
    const auto annotate = [&]([[maybe_unused]] const char* attribute, [[maybe_unused]] const char* key, int64_t value) {
#if LLVM_VERSION_MAJOR >= 21
      entry.addFnAttr(attribute, std::to_string(value));
#else
      llvm::LLVMContext& context = ir_.getContext();
      module_.getOrInsertNamedMetadata("nvvm.annotations")
          ->addOperand(
              llvm::MDNode::get(context, {llvm::ValueAsMetadata::get(&entry), llvm::MDString::get(context, key),
                                          llvm::ValueAsMetadata::get(ir_.getInt32(value))}));
#endif
    };
    annotate("nvvm.reqntid", "reqntidx", kernel_.threads);
    if (wants_registers(kernel_, target_)) annotate("nvvm.minctasm", "minctasm", 1);
  }

  llvm::Value* declare_shared(const kernel::Array& array) {
    llvm::Type* type =
        llvm::ArrayType::get(ir_.getInt8Ty(), std::max<int64_t>(array.elements, 1) * size_of(array.dtype));
    auto* global = new llvm::GlobalVariable(module_, type, false, llvm::GlobalValue::InternalLinkage,
                                            llvm::UndefValue::get(type), text("shared{}", arrays_.size()), nullptr,
                                            llvm::GlobalValue::NotThreadLocal, kSharedSpace);
    global->setAlignment(llvm::Align(32));
    return global;
  }

  llvm::Value* special_register(intrinsic::ID id, llvm::Type* type) {
    return ir_.CreateZExt(ir_.CreateIntrinsic(ir_.getInt32Ty(), id, {}), type);
  }

  /// A call that threads make together.
  llvm::Value* together(intrinsic::ID id, llvm::ArrayRef<llvm::Type*> overloads,
                        llvm::ArrayRef<llvm::Value*> arguments) {
    auto* call = llvm::cast<llvm::CallInst>(ir_.CreateIntrinsic(id, overloads, arguments));
    call->setConvergent();
    return call;
  }

  llvm::Value* thread_number() {
    llvm::Value* thread = special_register(intrinsic::nvvm_read_ptx_sreg_tid_x, ir_.getInt32Ty());
    llvm::cast<llvm::CallInst>(thread)->addRangeRetAttr({llvm::APInt(32, 0), llvm::APInt(32, kernel_.threads)});
    return thread;
  }

  llvm::Value* spell_particular(const Instruction& instruction) override {
    llvm::Value* a = operand(instruction, 0);
    switch (instruction.opcode) {
      case Opcode::Task: return ir_.CreateTrunc(task_, type_of(instruction.type));
      case Opcode::Thread: return ir_.CreateZExt(thread_number(), type_of(instruction.type));
      case Opcode::Exchange: {
        llvm::Value* bits = together(intrinsic::nvvm_shfl_sync_bfly_i32, {},
                                     {ir_.getInt32(UINT32_MAX), ir_.CreateBitCast(a, ir_.getInt32Ty()),
                                      ir_.getInt32(instruction.immediate), ir_.getInt32(31)});
        return ir_.CreateBitCast(bits, a->getType());
      }
      case Opcode::Barrier:
#if LLVM_VERSION_MAJOR >= 21
        return together(intrinsic::nvvm_barrier_cta_sync_aligned_all, {}, {ir_.getInt32(0)});
#else
        return together(intrinsic::nvvm_barrier0, {}, {});
#endif
      case Opcode::CopyAsync: return copy_async(instruction);
      case Opcode::AwaitCopies:
        ir_.CreateIntrinsic(intrinsic::nvvm_cp_async_commit_group, {}, {});
        return ir_.CreateIntrinsic(intrinsic::nvvm_cp_async_wait_group, {}, {ir_.getInt32(instruction.immediate)});
      case Opcode::Prefetch: return nullptr;  // Other threads hide the wait.
      default: return spell_fragment(instruction);
    }
  }

  /// The instruction reads as many bytes as it is told, and fills up with zeros. Only 16 bytes can bypass the first
  /// cache.
  llvm::Value* copy_async(const Instruction& copy) {
    const Instruction& source = kernel_.body[copy.operands[2]];
    const int64_t bytes = copy.type.lanes * size_of(copy.type.dtype);
    llvm::Value* wanted = ir_.getInt32(bytes);
    if (llvm::Value* mask = operand(source, 1)) wanted = ir_.CreateSelect(mask, wanted, ir_.getInt32(0));
    intrinsic::ID id = intrinsic::nvvm_cp_async_cg_shared_global_16_s;
    if (bytes == 8) id = intrinsic::nvvm_cp_async_ca_shared_global_8_s;
    if (bytes == 4) id = intrinsic::nvvm_cp_async_ca_shared_global_4_s;
    return ir_.CreateIntrinsic(id, {}, {address(copy, operand(copy, 0)), address(source, operand(source, 0)), wanted});
  }

  llvm::Value* spell_fragment(const Instruction& instruction) {
    const MatmulInstruction& unit = instruction.type.unit;
    if (unit != half_mma(DType::F16) && unit != half_mma(DType::BF16) && unit != kTf32Mma)
      throw InternalError("the PTX emitter has no matrix instruction {}", unit);
    if (instruction.opcode == Opcode::Constant) return mma_.zero();
    llvm::Value* first = operand(instruction, 0);
    if (instruction.opcode == Opcode::FragmentFma)
      return mma_.multiply(unit.left, first, operand(instruction, 1), operand(instruction, 2));
    const Mma::Place place{.thread = thread_number(),
                           .stride = kernel_.body[instruction.operands[1]].immediate,
                           .address = [&](llvm::Value* offset) {
                             return address(instruction,
                                            ir_.CreateAdd(first, ir_.CreateZExt(offset, first->getType())));
                           }};
    if (instruction.opcode == Opcode::LoadFragment) return mma_.load(instruction.type, place);
    mma_.store(operand(instruction, 2), place);
    return nullptr;
  }

  /// In assembly, since LLVM would turn what lies between two conversions into arithmetic on halves.
  llvm::Value* convert_f16(llvm::Value* value, kernel::Type to) override {
    const bool narrows = to.dtype == DType::F16;
    auto* signature = llvm::FunctionType::get(type_of({to.dtype}), {value->getType()->getScalarType()}, false);
    llvm::InlineAsm* conversion = narrows ? llvm::InlineAsm::get(signature, "cvt.rn.f16.f32 $0, $1;", "=h,f", false)
                                          : llvm::InlineAsm::get(signature, "cvt.f32.f16 $0, $1;", "=f,h", false);
    if (to.lanes == 1) return ir_.CreateCall(conversion, {value});
    llvm::Value* vector = llvm::PoisonValue::get(type_of(to));
    for (int lane = 0; lane < to.lanes; ++lane)
      vector = ir_.CreateInsertElement(vector, ir_.CreateCall(conversion, {lane_of(value, lane)}), lane);
    return vector;
  }

  /// Accesses a constant apart share one address register. LLVM cannot see to that, for fear that a sum of 32 bits
  /// wraps. But an offset that is used is not negative: less a positive constant it is still a signed number, and less
  /// a negative one it is an unsigned one.
  llvm::Value* address(const Instruction& access, llvm::Value* offset) {
    llvm::Type* element = memory_type({access.type.dtype});
    const auto [rest, bits] = split_constant(ir_, offset);
    const int64_t constant = llvm::SignExtend64(bits, offset->getType()->getIntegerBitWidth());
    llvm::Value* start =
        ir_.CreateGEP(element, arrays_[access.immediate], ir_.CreateIntCast(rest, ir_.getInt64Ty(), constant >= 0));
    return ir_.CreateConstGEP1_64(element, start, constant);
  }

  /// Narrow lanes travel as whole words, and are taken apart only where they are used.
  llvm::Type* moved_type(DType dtype, int lanes) {
    const int64_t bytes = lanes * size_of(dtype);
    return size_of(dtype) < 4 && bytes % 4 == 0 ? type_of({DType::U32, static_cast<int>(bytes / 4)})
                                                : memory_type({dtype, lanes});
  }
  llvm::Align alignment(DType dtype, int lanes) const {
    return llvm::commonAlignment(llvm::Align(target_.vector_bytes), lanes * size_of(dtype));
  }
  llvm::Value* lane_of(llvm::Value* value, int lane) {
    return value != nullptr && value->getType()->isVectorTy() ? ir_.CreateExtractElement(value, lane) : value;
  }

  /// The assembler turns so short a branch into a predicate.
  llvm::Value* load_run(const Instruction& access, llvm::Value* offset, int lanes, llvm::Value* mask) {
    const DType dtype = access.type.dtype;
    llvm::Value* pointer = address(access, offset);
    llvm::BasicBlock* before = ir_.GetInsertBlock();
    if (mask != nullptr) open_if(mask);
    llvm::LoadInst* loaded = ir_.CreateAlignedLoad(moved_type(dtype, lanes), pointer, alignment(dtype, lanes));
    if (kernel_.arrays[access.immediate].space == Space::Input) {
      loaded->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(ir_.getContext(), {}));
    }
    if (mask == nullptr) return ir_.CreateBitCast(loaded, memory_type({dtype, lanes}));
    close();
    llvm::PHINode* merged = ir_.CreatePHI(loaded->getType(), 2);
    merged->addIncoming(llvm::Constant::getNullValue(loaded->getType()), before);
    merged->addIncoming(loaded, loaded->getParent());
    return ir_.CreateBitCast(merged, memory_type({dtype, lanes}));
  }

  void store_run(const Instruction& access, llvm::Value* offset, int lanes, llvm::Value* mask, llvm::Value* value) {
    const DType dtype = access.type.dtype;
    llvm::Value* pointer = address(access, offset);
    if (mask != nullptr) open_if(mask);
    ir_.CreateAlignedStore(ir_.CreateBitCast(value, moved_type(dtype, lanes)), pointer, alignment(dtype, lanes));
    if (mask != nullptr) close();
  }

  llvm::Value* load(const Instruction& access, llvm::Value* offset, llvm::Value* mask) override {
    if (!offset->getType()->isVectorTy()) return load_run(access, offset, access.type.lanes, mask);
    llvm::Value* vector = llvm::PoisonValue::get(memory_type(access.type));
    for (int lane = 0; lane < access.type.lanes; ++lane) {
      vector = ir_.CreateInsertElement(vector, load_run(access, lane_of(offset, lane), 1, lane_of(mask, lane)), lane);
    }
    return vector;
  }

  void store(const Instruction& access, llvm::Value* offset, llvm::Value* mask, llvm::Value* value) override {
    if (!offset->getType()->isVectorTy()) return store_run(access, offset, access.type.lanes, mask, value);
    for (int lane = 0; lane < access.type.lanes; ++lane) {
      store_run(access, lane_of(offset, lane), 1, lane_of(mask, lane), lane_of(value, lane));
    }
  }

  Mma mma_;
  std::vector<llvm::Value*> arrays_;
  llvm::Value* task_ = nullptr;
};

}  // namespace

Processor ptx_processor(int capability) {
  // PTX for one architecture runs on all later ones. Each is paired with its version of PTX.
  constexpr std::pair<int, int> kArchitectures[] = {{120, 87}, {100, 86}, {90, 78}, {89, 78}, {86, 71},
                                                    {80, 70},  {75, 65},  {70, 63}, {60, 63}, {50, 63}};
  for (const auto& [architecture, version] : kArchitectures) {
    Processor processor{"nvptx64-nvidia-cuda", text("sm_{}", architecture), text("+ptx{},", version)};
    if (architecture <= capability && llvm_knows(processor)) return processor;
  }
  throw DeviceError("this GPU has compute capability {}.{}, and `cuda` needs 5.0. Try `vulkan` or `opencl`.",
                    capability / 10, capability % 10);
}

Grid fold_tasks(int64_t tasks, int64_t max_width) {
  if (tasks <= 1) return {};
  const int64_t height = ceil_div(tasks, max_width);
  return {ceil_div(tasks, height), height};
}

std::string emit_ptx(const kernel::Kernel& kernel, const std::string& name, const Processor& processor,
                     const Target& target, Grid grid) {
  return compile_module(name, processor, [&](llvm::Module& module) {
    PtxSpeller(module, kernel, target, processor).spell_kernel(name, grid);
  });
}

}  // namespace tenun
