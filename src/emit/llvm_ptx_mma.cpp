#include "emit/llvm_ptx_mma.h"

#include <llvm/IR/IntrinsicsNVPTX.h>

namespace tenun {
namespace {

namespace intrinsic = llvm::Intrinsic;

constexpr unsigned kSquare = 8;
constexpr unsigned kSums = 8;  ///< Of one thread.

llvm::Value* convergent(llvm::Value* call) {
  llvm::cast<llvm::CallInst>(call)->setConvergent();
  return call;
}

bool is_depth_inner(const kernel::Type& type) { return type.is_left() != type.is_transposed(); }

}  // namespace

llvm::Value* Mma::zero() {
  return llvm::Constant::getNullValue(llvm::StructType::get(ir_.getContext(), std::vector(kSums, ir_.getFloatTy())));
}

llvm::Value* Mma::bit_field(llvm::Value* number, int first, int count) {
  return ir_.CreateAnd(ir_.CreateLShr(number, first), (1U << count) - 1);
}

llvm::Value* Mma::offset(llvm::Value* line, llvm::Value* along, const Place& place) {
  return ir_.CreateAdd(ir_.CreateMul(line, ir_.getInt32(place.stride)), along);
}

llvm::Value* Mma::load(const kernel::Type& type, const Place& place) {
  return type.dtype == DType::F32 ? load_tf32(type, place) : load_squares(type, place);
}

/// `ldmatrix` can transpose only halves.
llvm::Value* Mma::load_tf32(const kernel::Type& type, const Place& place) {
  llvm::Value* squares = is_depth_inner(type) ? load_squares(type, place) : nullptr;
  llvm::Value* first = offset(bit_field(place.thread, 0, 2), bit_field(place.thread, 2, 3), place);
  llvm::Value* fragment =
      llvm::PoisonValue::get(llvm::StructType::get(ir_.getContext(), std::vector<llvm::Type*>(4, ir_.getInt32Ty())));
  for (unsigned square = 0; square < 4; ++square) {
    const unsigned deeper = type.is_left() ? square / 2 : square % 2;
    const unsigned further = type.is_left() ? square % 2 : square / 2;
    llvm::Value* corner = ir_.getInt32(deeper * place.stride * kSquare / 2 + int64_t{further} * kSquare);
    llvm::Value* element = squares != nullptr
                               ? ir_.CreateBitCast(ir_.CreateExtractValue(squares, square), ir_.getFloatTy())
                               : ir_.CreateLoad(ir_.getFloatTy(), place.address(ir_.CreateAdd(first, corner)));
    fragment = ir_.CreateInsertValue(fragment, ir_.CreateIntrinsic(intrinsic::nvvm_f2tf32_rna, {}, {element}), square);
  }
  return fragment;
}

/// Each eight threads name the lines of one square.
llvm::Value* Mma::load_squares(const kernel::Type& type, const Place& place) {
  llvm::Value* row = ir_.CreateMul(bit_field(place.thread, 3, 1), ir_.getInt32(type.rows() / 2));
  llvm::Value* column = ir_.CreateMul(bit_field(place.thread, 4, 1), ir_.getInt32(type.columns() / 2));
  llvm::Value* line = ir_.CreateAdd(type.is_transposed() ? column : row, bit_field(place.thread, 0, 3));
  llvm::Value* pointer = place.address(offset(line, type.is_transposed() ? row : column, place));
  const intrinsic::ID id = is_depth_inner(type) ? intrinsic::nvvm_ldmatrix_sync_aligned_m8n8_x4_b16
                                                : intrinsic::nvvm_ldmatrix_sync_aligned_m8n8_x4_trans_b16;
  return convergent(ir_.CreateIntrinsic(id, {pointer->getType()}, {pointer}));
}

/// An instruction takes all rows, and one square's columns.
llvm::Value* Mma::multiply(DType factors, llvm::Value* left, llvm::Value* right, llvm::Value* sums) {
  llvm::Type* pair = ir_.getInt32Ty();
  intrinsic::ID id = intrinsic::nvvm_mma_m16n8k16_row_col_bf16;
  if (factors == DType::F32) id = intrinsic::nvvm_mma_m16n8k8_row_col_tf32;
  if (factors == DType::F16) {
    pair = llvm::FixedVectorType::get(ir_.getHalfTy(), 2);
    id = is_turing_ ? intrinsic::nvvm_mma_m16n8k8_row_col_f32_f32 : intrinsic::nvvm_mma_m16n8k16_row_col_f32_f32;
  }
  const unsigned depth = is_turing_ ? 1 : 2;  // In squares.
  for (unsigned step = 0; step < 2; step += depth) {
    for (unsigned column = 0; column < 2; ++column) {
      std::vector<llvm::Value*> arguments;
      const auto append = [&](llvm::Value* fragment, unsigned first, unsigned count, llvm::Type* type) {
        for (unsigned part = first; part < first + count; ++part)
          arguments.push_back(ir_.CreateBitCast(ir_.CreateExtractValue(fragment, part), type));
      };
      append(left, 2 * step, 2 * depth, pair);
      append(right, 2 * column + step, depth, pair);
      append(sums, 4 * column, 4, ir_.getFloatTy());
      llvm::Value* result = convergent(ir_.CreateIntrinsic(id, {}, arguments));
      for (unsigned part = 0; part < 4; ++part)
        sums = ir_.CreateInsertValue(sums, ir_.CreateExtractValue(result, part), 4 * column + part);
    }
  }
  return sums;
}

void Mma::store(llvm::Value* sums, const Place& place) {
  llvm::Value* column = ir_.CreateMul(bit_field(place.thread, 0, 2), ir_.getInt32(2));
  llvm::Value* first = offset(bit_field(place.thread, 2, 3), column, place);
  for (unsigned square = 0; square < 4; ++square) {
    llvm::Value* pair = llvm::PoisonValue::get(llvm::FixedVectorType::get(ir_.getFloatTy(), 2));
    for (unsigned part = 0; part < 2; ++part)
      pair = ir_.CreateInsertElement(pair, ir_.CreateExtractValue(sums, 2 * square + part), part);
    const int64_t corner = kSquare * (square % 2 * place.stride + square / 2);
    ir_.CreateAlignedStore(pair, place.address(ir_.CreateAdd(first, ir_.getInt32(corner))), llvm::Align(8));
  }
}

}  // namespace tenun
