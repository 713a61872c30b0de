#include "emit/llvm_speller.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <utility>

#include "emit/llvm_dot.h"
#include "platform/error.h"

namespace tenun {

using kernel::Instruction;
using kernel::kNone;
using kernel::Opcode;

namespace {

/// LLVM has no portable instruction for this. Only x86 has vectors of more than 16 bytes.
llvm::Value* permute(llvm::IRBuilderBase& ir, const Target& target, llvm::Value* vector, llvm::Value* lanes) {
  llvm::Type* type = vector->getType();
  const bool fills_register = std::cmp_equal(type->getPrimitiveSizeInBits().getFixedValue(), 8 * target.vector_bytes);
  const unsigned width = type->getScalarSizeInBits();
  const char* name = nullptr;
  if (target.vector_bytes == 32 && width == 32) name = "llvm.x86.avx2.permd";
  if (target.vector_bytes == 64 && width == 32) name = "llvm.x86.avx512.permvar.si.512";
  if (target.vector_bytes == 64 && width == 64) name = "llvm.x86.avx512.permvar.di.512";
  if (fills_register && name != nullptr) {
    llvm::Type* bits = type->getWithNewType(ir.getIntNTy(width));
    const llvm::FunctionCallee callee = ir.GetInsertBlock()->getModule()->getOrInsertFunction(name, bits, bits, bits);
    return ir.CreateBitCast(ir.CreateCall(callee, {ir.CreateBitCast(vector, bits), ir.CreateZExt(lanes, bits)}), type);
  }
  llvm::Value* result = llvm::PoisonValue::get(vector->getType());
  const uint64_t count = llvm::cast<llvm::FixedVectorType>(type)->getNumElements();
  for (uint64_t lane = 0; lane < count; ++lane) {
    llvm::Value* element =
        ir.CreateExtractElement(vector, ir.CreateAnd(ir.CreateExtractElement(lanes, lane), count - 1));
    result = ir.CreateInsertElement(result, element, lane);
  }
  return result;
}

/// Has LLVM compute all lanes of a long vector of integers, even if few are used. Version 19 would shorten the
/// instruction that widened them to one that x86 lacks.
llvm::Value* with_all_lanes(llvm::IRBuilderBase& ir, llvm::Value* vector) {
  llvm::Type* type = vector->getType();
  const uint64_t bits = type->getPrimitiveSizeInBits().getFixedValue();
  if (!type->isIntOrIntVectorTy() || bits % 256 != 0 || llvm::isa<llvm::Constant>(vector)) return vector;
  llvm::Type* floats = llvm::FixedVectorType::get(ir.getFloatTy(), bits / 32);
  return ir.CreateBitCast(ir.CreateArithmeticFence(ir.CreateBitCast(vector, floats), floats), type);
}

}  // namespace

llvm::Function* LlvmSpeller::begin_function(const std::vector<llvm::Type*>& parameters,
                                            llvm::GlobalValue::LinkageTypes linkage, const std::string& name) {
  function_ =
      llvm::Function::Create(llvm::FunctionType::get(ir_.getVoidTy(), parameters, false), linkage, name, module_);
  function_->setDoesNotThrow();
  for (llvm::Argument& argument : function_->args()) {
    if (argument.getType()->isPointerTy()) argument.addAttr(llvm::Attribute::NoAlias);
  }
  ir_.SetInsertPoint(new_block());
  return function_;
}

void LlvmSpeller::spell_body() {
  for (const Instruction& instruction : kernel_.body) values_.push_back(spell(instruction));
}

llvm::Type* LlvmSpeller::type_of(kernel::Type type) {
  llvm::Type* element = ir_.getIntNTy(type.dtype == DType::Bool ? 1 : 8 * size_of(type.dtype));
  if (type.dtype == DType::F32) element = ir_.getFloatTy();
  if (type.dtype == DType::F64) element = ir_.getDoubleTy();
  return type.lanes == 1 ? element : llvm::FixedVectorType::get(element, type.lanes);
}
llvm::Type* LlvmSpeller::memory_type(kernel::Type type) {
  return type_of({type.dtype == DType::Bool ? DType::U8 : type.dtype, type.lanes});
}

llvm::Value* LlvmSpeller::operand(const Instruction& instruction, int position) const {
  const kernel::ValueId id = instruction.operands[position];
  return id == kNone ? nullptr : values_[id];
}

llvm::Value* LlvmSpeller::constant(const Instruction& instruction) {
  llvm::Type* type = type_of(instruction.type);
  llvm::Type* bits = type->getWithNewType(ir_.getIntNTy(type->getScalarSizeInBits()));
  return ir_.CreateBitCast(llvm::ConstantInt::get(bits, instruction.immediate), type);
}

llvm::Value* LlvmSpeller::lane_numbers(kernel::Type type) {
  std::vector<llvm::Constant*> numbers;
  numbers.reserve(type.lanes);
  for (int lane = 0; lane < type.lanes; ++lane) numbers.push_back(llvm::ConstantInt::get(type_of({type.dtype}), lane));
  return llvm::ConstantVector::get(numbers);
}

llvm::Value* LlvmSpeller::spell(const Instruction& instruction) {
  llvm::Value* a = operand(instruction, 0);
  llvm::Value* b = operand(instruction, 1);
  llvm::Value* c = operand(instruction, 2);
  switch (instruction.opcode) {
    case Opcode::Constant:
      return instruction.type.fragment == kernel::Fragment::None ? constant(instruction)
                                                                 : spell_particular(instruction);
    case Opcode::Lanes: return lane_numbers(instruction.type);
    case Opcode::Splat: return ir_.CreateVectorSplat(instruction.type.lanes, a);
    case Opcode::Extract:
      return b == nullptr ? ir_.CreateExtractElement(a, instruction.immediate) : permute(ir_, target_, a, b);
    case Opcode::Shuffle: {
      llvm::Value* lanes = ir_.CreateShuffleVector(a, b, kernel_.shuffles[instruction.immediate]);
      return instruction.type.lanes == 1 ? ir_.CreateExtractElement(lanes, uint64_t{0}) : lanes;
    }
    case Opcode::Compute: return compute(instruction, a, b, c);
    case Opcode::Fma:
      if (target_.has_fma) return ir_.CreateIntrinsic(llvm::Intrinsic::fma, {a->getType()}, {a, b, c});
      return ir_.CreateFAdd(ir_.CreateFMul(a, b), c);
    case Opcode::Dot: return dot(instruction, a, b, c);
    case Opcode::LaneBits: {
      const int lanes = kernel_.body[instruction.operands[0]].type.lanes;
      return ir_.CreateZExt(ir_.CreateBitCast(a, ir_.getIntNTy(lanes)), ir_.getInt64Ty());
    }
    case Opcode::CountOnes: return ir_.CreateUnaryIntrinsic(llvm::Intrinsic::ctpop, a);
    case Opcode::LowestOne: return ir_.CreateBinaryIntrinsic(llvm::Intrinsic::cttz, a, ir_.getTrue());
    case Opcode::Load: {
      llvm::Value* value = load(instruction, a, b);
      return instruction.type.dtype == DType::Bool ? ir_.CreateIsNotNull(value) : value;
    }
    case Opcode::Store:
      store(instruction, a, b, ir_.CreateZExtOrBitCast(c, memory_type(instruction.type)));
      return nullptr;
    case Opcode::Variable: {
      llvm::BasicBlock& entry = function_->getEntryBlock();
      llvm::Value* variable = llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(a->getType());
      ir_.CreateStore(a, variable);
      return variable;
    }
    case Opcode::Read: return ir_.CreateLoad(llvm::cast<llvm::AllocaInst>(a)->getAllocatedType(), a);
    case Opcode::Write: return ir_.CreateStore(b, a);
    case Opcode::Loop: return open_loop(a);
    case Opcode::If: open_if(a); return nullptr;
    case Opcode::End: close(); return nullptr;
    default: return spell_particular(instruction);
  }
}

llvm::Value* LlvmSpeller::dot(const Instruction& instruction, llvm::Value* a, llvm::Value* b, llvm::Value* sums) {
  const kernel::Type left = kernel_.body[instruction.operands[0]].type;
  const kernel::Type right = kernel_.body[instruction.operands[1]].type;
  const kernel::Type type = instruction.type;
  const MatmulInstruction wanted{left.dtype, right.dtype, type.dtype, 1, type.lanes, left.lanes};
  if (std::ranges::count(target_.matmul_instructions, wanted) > 0) return native_dot(ir_, wanted, a, b, sums);
  // A processor that lacks the instruction can still run the kernels of one that has it.
  const auto widened = [&](llvm::Value* factor, DType dtype, int first, int step) {
    llvm::Value* lanes = ir_.CreateShuffleVector(factor, llvm::createStrideMask(first, step, type.lanes));
    if (dtype != DType::BF16) return convert(lanes, dtype, type);
    return ir_.CreateBitCast(ir_.CreateShl(ir_.CreateZExt(lanes, type_of({DType::U32, type.lanes})), 16),
                             type_of(type));
  };
  for (int step = 0; step < wanted.k; ++step) {
    llvm::Value* x = widened(a, left.dtype, step, 0);
    llvm::Value* y = widened(b, right.dtype, step, wanted.k);
    sums = is_float(type.dtype) ? ir_.CreateFAdd(sums, ir_.CreateFMul(x, y)) : ir_.CreateAdd(sums, ir_.CreateMul(x, y));
  }
  return sums;
}

llvm::Value* LlvmSpeller::convert_f16(llvm::Value* value, kernel::Type to) {
  llvm::Type* type = type_of(to);
  llvm::Type* halves = type->getWithNewType(ir_.getHalfTy());
  return to.dtype == DType::F16 ? ir_.CreateBitCast(ir_.CreateFPTrunc(value, halves), type)
                                : ir_.CreateFPExt(ir_.CreateBitCast(value, halves), type);
}

llvm::Value* LlvmSpeller::convert(llvm::Value* value, DType from, kernel::Type to) {
  llvm::Type* type = type_of(to);
  if (from == DType::F16 || to.dtype == DType::F16) return convert_f16(value, to);
  if (is_float(from) && is_float(to.dtype)) return ir_.CreateFPCast(value, type);
  if (is_float(from))
    return is_signed_integer(to.dtype) ? ir_.CreateFPToSI(value, type) : ir_.CreateFPToUI(value, type);
  if (to.dtype == DType::F32 && size_of(from) == 8 && to.lanes > 1 && target_.vector_bytes < 64) {
    // For Arm, LLVM takes such a vector through float64, which rounds twice. Only AVX-512 has an instruction for it.
    llvm::Value* result = llvm::PoisonValue::get(type);
    for (int lane = 0; lane < to.lanes; ++lane)
      result = ir_.CreateInsertElement(result, convert(ir_.CreateExtractElement(value, lane), from, {to.dtype}), lane);
    return result;
  }
  if (is_float(to.dtype))
    return is_signed_integer(from) ? ir_.CreateSIToFP(value, type) : ir_.CreateUIToFP(value, type);
  return ir_.CreateIntCast(value, type, is_signed_integer(from));
}

/// LLVM takes `x < 0 ? x : 0` for a minimum, which on GPUs and Arm gives -0 for -0. It leaves a choice of bits alone.
llvm::Value* LlvmSpeller::select(llvm::Value* condition, llvm::Value* a, llvm::Value* b) {
  if (condition->getType()->isVectorTy() && llvm::isa<llvm::Constant>(condition) && !target_.is_gpu())
    return ir_.CreateSelect(condition, with_all_lanes(ir_, a), with_all_lanes(ir_, b));
  const auto is_zero = [](llvm::Value* value) {
    return llvm::isa<llvm::Constant>(value) && llvm::cast<llvm::Constant>(value)->isZeroValue();
  };
  if (!llvm::isa<llvm::FCmpInst>(condition) || !(is_zero(a) || is_zero(b))) return ir_.CreateSelect(condition, a, b);
  llvm::Type* type = a->getType();
  llvm::Type* bits = type->getWithNewType(ir_.getIntNTy(type->getScalarSizeInBits()));
  return ir_.CreateBitCast(ir_.CreateSelect(condition, ir_.CreateBitCast(a, bits), ir_.CreateBitCast(b, bits)), type);
}

llvm::Value* LlvmSpeller::compute(const Instruction& instruction, llvm::Value* a, llvm::Value* b, llvm::Value* c) {
  const DType dtype = kernel_.body[instruction.operands[0]].type.dtype;
  if (instruction.op == Op::Select) return select(a, b, c);
  if (instruction.op == Op::Cast) return convert(a, dtype, instruction.type);
  if (instruction.op == Op::Bitcast) return ir_.CreateBitCast(a, type_of(instruction.type));
  return is_float(dtype) ? compute_float(instruction.op, a, b)
                         : compute_integer(instruction.op, is_signed_integer(dtype), a, b);
}

llvm::Value* LlvmSpeller::opaque_divisor(llvm::Value* divisor) {
  // LLVM 19 takes a lane that it knows to be zero in both operands, as after masked loads, for zero in their quotient.
  const auto* constant = llvm::dyn_cast<llvm::Constant>(divisor);
  const bool is_safe = !divisor->getType()->isVectorTy() || (constant != nullptr && constant->isFiniteNonZeroFP());
  return is_safe || target_.is_gpu() ? divisor : ir_.CreateArithmeticFence(divisor, divisor->getType());
}

llvm::Value* LlvmSpeller::compute_float(Op op, llvm::Value* a, llvm::Value* b) {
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
    case Op::Div: return ir_.CreateFDiv(a, opaque_divisor(b));
    case Op::Rem: return ir_.CreateFRem(a, b);
    case Op::Eq: return ir_.CreateFCmpOEQ(a, b);
    case Op::Ne: return ir_.CreateFCmpUNE(a, b);
    case Op::Lt: return ir_.CreateFCmpOLT(a, b);
    case Op::Le: return ir_.CreateFCmpOLE(a, b);
    default: throw InternalError("the LLVM emitter has no {} of floats", op);
  }
}

llvm::Value* LlvmSpeller::compute_integer(Op op, bool is_signed, llvm::Value* a, llvm::Value* b) {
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

llvm::BasicBlock* LlvmSpeller::new_block() { return llvm::BasicBlock::Create(ir_.getContext(), "", function_); }

void LlvmSpeller::open_if(llvm::Value* condition) {
  llvm::BasicBlock* inside = new_block();
  open_.push_back({llvm::BasicBlock::Create(ir_.getContext())});
  ir_.CreateCondBr(condition, inside, open_.back().exit);
  ir_.SetInsertPoint(inside);
}

llvm::Value* LlvmSpeller::open_loop(llvm::Value* count) {
  llvm::BasicBlock* before = ir_.GetInsertBlock();
  llvm::Value* zero = llvm::ConstantInt::get(count->getType(), 0);
  if (llvm::isa<llvm::ConstantInt>(count) && llvm::cast<llvm::ConstantInt>(count)->getSExtValue() > 0) {
    open_.push_back({llvm::BasicBlock::Create(ir_.getContext())});
    llvm::BasicBlock* inside = new_block();
    ir_.CreateBr(inside);
    ir_.SetInsertPoint(inside);
  } else {
    open_if(ir_.CreateICmpSGT(count, zero));
  }
  open_.back().count = count;
  open_.back().counter = ir_.CreatePHI(count->getType(), 2);
  open_.back().counter->addIncoming(zero, before);
  return open_.back().counter;
}

void LlvmSpeller::close() {
  const auto [exit, counter, count] = open_.back();
  open_.pop_back();
  if (counter == nullptr) {
    ir_.CreateBr(exit);
  } else {
    llvm::Value* next = ir_.CreateAdd(counter, llvm::ConstantInt::get(count->getType(), 1), "", true, true);
    counter->addIncoming(next, ir_.GetInsertBlock());
    ir_.CreateCondBr(ir_.CreateICmpNE(next, count), counter->getParent(), exit);
  }
  exit->insertInto(function_);
  ir_.SetInsertPoint(exit);
}

}  // namespace tenun
