#include "emit/llvm_ir.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include "graph/shape.h"
#include "platform/error.h"

namespace tenun {
namespace {

using kernel::Instruction;
using kernel::kNone;
using kernel::Opcode;
using kernel::Space;

/// The bytes of the widest vector: sixteen lanes of 64 bits.
constexpr int kWidestVector = 128;

class Speller {
 public:
  Speller(llvm::Module& module, const kernel::Kernel& kernel, const Target& target)
      : module_(module), kernel_(kernel), target_(target), ir_(module.getContext()) {}

  /// The body is a function of its own, since only a function's arguments can be declared free of aliases.
  void spell(const std::string& name) {
    std::vector<llvm::Type*> parameters(kernel_.arrays.size(), ir_.getPtrTy());
    parameters.push_back(ir_.getInt64Ty());
    body_ = begin_function(parameters, llvm::Function::InternalLinkage, "body");
    for (unsigned array = 0; array < kernel_.arrays.size(); ++array)
      body_->addParamAttr(array, llvm::Attribute::NoAlias);
    for (const Instruction& instruction : kernel_.body) values_.push_back(spell(instruction));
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
  struct OpenBlock {
    llvm::BasicBlock* exit;
    llvm::PHINode* counter = nullptr;  ///< Of a loop.
    llvm::Value* count = nullptr;
  };

  llvm::Function* begin_function(const std::vector<llvm::Type*>& parameters, llvm::GlobalValue::LinkageTypes linkage,
                                 const std::string& name) {
    llvm::Function* function =
        llvm::Function::Create(llvm::FunctionType::get(ir_.getVoidTy(), parameters, false), linkage, name, module_);
    function->setDoesNotThrow();
    function->addFnAttr("prefer-vector-width", std::to_string(8 * target_.vector_bytes));
    function->addFnAttr("min-legal-vector-width", std::to_string(8 * target_.vector_bytes));
    ir_.SetInsertPoint(llvm::BasicBlock::Create(ir_.getContext(), "", function));
    return function;
  }

  /// Half types are only moved, and so are spelled as integers.
  llvm::Type* type_of(kernel::Type type) {
    llvm::Type* element = ir_.getIntNTy(type.dtype == DType::Bool ? 1 : 8 * size_of(type.dtype));
    if (type.dtype == DType::F32) element = ir_.getFloatTy();
    if (type.dtype == DType::F64) element = ir_.getDoubleTy();
    return type.lanes == 1 ? element : llvm::FixedVectorType::get(element, type.lanes);
  }
  llvm::Type* memory_type(DType dtype, int lanes) { return type_of({dtype == DType::Bool ? DType::U8 : dtype, lanes}); }

  llvm::Value* operand(const Instruction& instruction, int position) const {
    const kernel::ValueId id = instruction.operands[position];
    return id == kNone ? nullptr : values_[id];
  }

  llvm::Value* constant(const Instruction& instruction) {
    llvm::Type* type = type_of(instruction.type);
    llvm::Type* bits = type->getWithNewType(ir_.getIntNTy(type->getScalarSizeInBits()));
    return ir_.CreateBitCast(llvm::ConstantInt::get(bits, instruction.immediate), type);
  }

  llvm::Value* lane_numbers(kernel::Type type) {
    std::vector<llvm::Constant*> numbers;
    numbers.reserve(type.lanes);
    for (int lane = 0; lane < type.lanes; ++lane)
      numbers.push_back(llvm::ConstantInt::get(type_of({type.dtype}), lane));
    return llvm::ConstantVector::get(numbers);
  }

  llvm::Value* spell(const Instruction& instruction) {
    llvm::Value* a = operand(instruction, 0);
    llvm::Value* b = operand(instruction, 1);
    llvm::Value* c = operand(instruction, 2);
    switch (instruction.opcode) {
      case Opcode::Constant: return constant(instruction);
      case Opcode::Task: return body_->getArg(kernel_.arrays.size());
      case Opcode::Lanes: return lane_numbers(instruction.type);
      case Opcode::Splat: return ir_.CreateVectorSplat(instruction.type.lanes, a);
      case Opcode::Extract: return ir_.CreateExtractElement(a, instruction.immediate);
      case Opcode::Shuffle: {
        llvm::Value* lanes = ir_.CreateShuffleVector(a, b, kernel_.shuffles[instruction.immediate]);
        return instruction.type.lanes == 1 ? ir_.CreateExtractElement(lanes, uint64_t{0}) : lanes;
      }
      case Opcode::Compute: return compute(instruction, a, b, c);
      case Opcode::Fma:
        if (target_.has_fma) return ir_.CreateIntrinsic(llvm::Intrinsic::fma, {a->getType()}, {a, b, c});
        return ir_.CreateFAdd(ir_.CreateFMul(a, b), c);
      case Opcode::Load: return load(instruction, address(instruction), b);
      case Opcode::Store: store(instruction, address(instruction), b, c); return nullptr;
      case Opcode::Prefetch:
        return ir_.CreateIntrinsic(llvm::Intrinsic::prefetch, {ir_.getPtrTy()},
                                   {address(instruction), ir_.getInt32(0), ir_.getInt32(2), ir_.getInt32(1)});
      case Opcode::Variable: {
        llvm::BasicBlock& entry = body_->getEntryBlock();
        llvm::Value* variable = llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(a->getType());
        ir_.CreateStore(a, variable);
        return variable;
      }
      case Opcode::Read: return ir_.CreateLoad(type_of(instruction.type), a);
      case Opcode::Write: return ir_.CreateStore(b, a);
      case Opcode::Loop: return open_loop(a);
      case Opcode::If: open_if(a); return nullptr;
      case Opcode::End: close(); return nullptr;
      default: throw InternalError("a CPU kernel has an instruction that is for GPUs");
    }
  }

  llvm::Value* convert(llvm::Value* value, DType from, kernel::Type to) {
    llvm::Type* type = type_of(to);
    if (is_float(from) && is_float(to.dtype)) return ir_.CreateFPCast(value, type);
    if (is_float(from))
      return is_signed_integer(to.dtype) ? ir_.CreateFPToSI(value, type) : ir_.CreateFPToUI(value, type);
    if (is_float(to.dtype))
      return is_signed_integer(from) ? ir_.CreateSIToFP(value, type) : ir_.CreateUIToFP(value, type);
    return ir_.CreateIntCast(value, type, is_signed_integer(from));
  }

  llvm::Value* compute(const Instruction& instruction, llvm::Value* a, llvm::Value* b, llvm::Value* c) {
    const DType dtype = kernel_.body[instruction.operands[0]].type.dtype;
    if (instruction.op == Op::Select) return ir_.CreateSelect(a, b, c);
    if (instruction.op == Op::Cast) return convert(a, dtype, instruction.type);
    if (instruction.op == Op::Bitcast) return ir_.CreateBitCast(a, type_of(instruction.type));
    return is_float(dtype) ? compute_float(instruction.op, a, b)
                           : compute_integer(instruction.op, is_signed_integer(dtype), a, b);
  }

  llvm::Value* compute_float(Op op, llvm::Value* a, llvm::Value* b) {
    switch (op) {
      case Op::Neg: return ir_.CreateFNeg(a);
      case Op::Abs: return ir_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, a);
      case Op::Floor: return ir_.CreateUnaryIntrinsic(llvm::Intrinsic::floor, a);
      case Op::Ceil: return ir_.CreateUnaryIntrinsic(llvm::Intrinsic::ceil, a);
      case Op::Trunc: return ir_.CreateUnaryIntrinsic(llvm::Intrinsic::trunc, a);
      case Op::Round: return ir_.CreateUnaryIntrinsic(llvm::Intrinsic::rint, a);
      case Op::Sqrt: return ir_.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, a);
      case Op::Add: return ir_.CreateFAdd(a, b);
      case Op::Sub: return ir_.CreateFSub(a, b);
      case Op::Mul: return ir_.CreateFMul(a, b);
      case Op::Div: return ir_.CreateFDiv(a, b);
      case Op::Rem: return ir_.CreateFRem(a, b);
      case Op::Eq: return ir_.CreateFCmpOEQ(a, b);
      case Op::Ne: return ir_.CreateFCmpUNE(a, b);
      case Op::Lt: return ir_.CreateFCmpOLT(a, b);
      case Op::Le: return ir_.CreateFCmpOLE(a, b);
      default: throw InternalError("the LLVM emitter has no {} of floats", op);
    }
  }

  llvm::Value* compute_integer(Op op, bool is_signed, llvm::Value* a, llvm::Value* b) {
    switch (op) {
      case Op::Neg: return ir_.CreateNeg(a);
      case Op::Abs: return is_signed ? ir_.CreateBinaryIntrinsic(llvm::Intrinsic::abs, a, ir_.getFalse()) : a;
      case Op::Not: return ir_.CreateNot(a);
      case Op::Add: return ir_.CreateAdd(a, b);
      case Op::Sub: return ir_.CreateSub(a, b);
      case Op::Mul: return ir_.CreateMul(a, b);
      case Op::Div: return is_signed ? ir_.CreateSDiv(a, b) : ir_.CreateUDiv(a, b);
      case Op::Rem: return is_signed ? ir_.CreateSRem(a, b) : ir_.CreateURem(a, b);
      case Op::Max: return ir_.CreateBinaryIntrinsic(is_signed ? llvm::Intrinsic::smax : llvm::Intrinsic::umax, a, b);
      case Op::Min: return ir_.CreateBinaryIntrinsic(is_signed ? llvm::Intrinsic::smin : llvm::Intrinsic::umin, a, b);
      case Op::And: return ir_.CreateAnd(a, b);
      case Op::Or: return ir_.CreateOr(a, b);
      case Op::Xor: return ir_.CreateXor(a, b);
      case Op::Shl: return ir_.CreateShl(a, b);
      case Op::Shr: return is_signed ? ir_.CreateAShr(a, b) : ir_.CreateLShr(a, b);
      case Op::Eq: return ir_.CreateICmpEQ(a, b);
      case Op::Ne: return ir_.CreateICmpNE(a, b);
      case Op::Lt: return is_signed ? ir_.CreateICmpSLT(a, b) : ir_.CreateICmpULT(a, b);
      case Op::Le: return is_signed ? ir_.CreateICmpSLE(a, b) : ir_.CreateICmpULE(a, b);
      default: throw InternalError("the LLVM emitter has no {} of integers", op);
    }
  }

  llvm::Value* address(const Instruction& access) {
    return ir_.CreateGEP(memory_type(kernel_.arrays[access.immediate].dtype, 1), body_->getArg(access.immediate),
                         operand(access, 0));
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

  llvm::Value* load(const Instruction& access, llvm::Value* pointer, llvm::Value* mask) {
    const auto [dtype, lanes, tile] = access.type;
    llvm::Type* type = memory_type(dtype, lanes);
    const llvm::Align alignment(size_of(dtype));
    llvm::Constant* zero = llvm::Constant::getNullValue(type);
    const bool uniform = mask != nullptr && !mask->getType()->isVectorTy();
    llvm::Value* value = nullptr;
    if (pointer->getType()->isVectorTy()) {
      value =
          ir_.CreateMaskedGather(type, pointer, alignment, uniform ? ir_.CreateVectorSplat(lanes, mask) : mask, zero);
    } else if (mask == nullptr || uniform) {
      value = ir_.CreateAlignedLoad(type, uniform ? ir_.CreateSelect(mask, pointer, zeros()) : pointer, alignment);
    } else {
      value = ir_.CreateMaskedLoad(type, pointer, alignment, mask, zero);
    }
    return dtype == DType::Bool ? ir_.CreateICmpNE(value, zero) : value;
  }

  void store(const Instruction& access, llvm::Value* pointer, llvm::Value* mask, llvm::Value* value) {
    const llvm::Align alignment(size_of(access.type.dtype));
    if (access.type.dtype == DType::Bool) value = ir_.CreateZExt(value, memory_type(DType::Bool, access.type.lanes));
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

  llvm::BasicBlock* new_block() { return llvm::BasicBlock::Create(ir_.getContext(), "", body_); }

  void open_if(llvm::Value* condition) {
    llvm::BasicBlock* inside = new_block();
    open_.push_back({llvm::BasicBlock::Create(ir_.getContext())});
    ir_.CreateCondBr(condition, inside, open_.back().exit);
    ir_.SetInsertPoint(inside);
  }

  llvm::Value* open_loop(llvm::Value* count) {
    llvm::BasicBlock* before = ir_.GetInsertBlock();
    if (llvm::isa<llvm::Constant>(count) && llvm::cast<llvm::ConstantInt>(count)->getSExtValue() > 0) {
      open_.push_back({llvm::BasicBlock::Create(ir_.getContext())});
      llvm::BasicBlock* inside = new_block();
      ir_.CreateBr(inside);
      ir_.SetInsertPoint(inside);
    } else {
      open_if(ir_.CreateICmpSGT(count, ir_.getInt64(0)));
    }
    open_.back().count = count;
    open_.back().counter = ir_.CreatePHI(ir_.getInt64Ty(), 2);
    open_.back().counter->addIncoming(ir_.getInt64(0), before);
    return open_.back().counter;
  }

  void close() {
    const auto [exit, counter, count] = open_.back();
    open_.pop_back();
    if (counter == nullptr) {
      ir_.CreateBr(exit);
    } else {
      llvm::Value* next = ir_.CreateAdd(counter, ir_.getInt64(1), "", true, true);
      counter->addIncoming(next, ir_.GetInsertBlock());
      ir_.CreateCondBr(ir_.CreateICmpNE(next, count), counter->getParent(), exit);
    }
    exit->insertInto(body_);
    ir_.SetInsertPoint(exit);
  }

  llvm::Module& module_;
  const kernel::Kernel& kernel_;
  const Target& target_;
  llvm::IRBuilder<> ir_;
  llvm::Function* body_ = nullptr;
  std::vector<llvm::Value*> values_;
  std::vector<OpenBlock> open_;
};

}  // namespace

void add_kernel(llvm::Module& module, const kernel::Kernel& kernel, const std::string& name, const Target& target) {
  Speller(module, kernel, target).spell(name);
}

std::vector<size_t> scratch_offsets(const kernel::Kernel& kernel) {
  std::vector<size_t> offsets = {0};
  for (const auto& [space, dtype, elements] : kernel.arrays) {
    offsets.push_back(offsets.back() + (space == Space::Shared ? round_up(elements * size_of(dtype), 64) : 0));
  }
  return offsets;
}

}  // namespace tenun
