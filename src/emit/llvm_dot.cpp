#include "emit/llvm_dot.h"

#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/Module.h>

#include "platform/text.h"

namespace tenun {
namespace {

namespace intrinsic = llvm::Intrinsic;

llvm::Value* pairs_of_bfloat16(llvm::IRBuilderBase& ir, int lanes, llvm::Value* a, llvm::Value* b, llvm::Value* sums) {
  llvm::Type* halves = llvm::FixedVectorType::get(ir.getBFloatTy(), 2 * lanes);
  const llvm::FunctionCallee callee = ir.GetInsertBlock()->getModule()->getOrInsertFunction(
      text("llvm.x86.avx512bf16.dpbf16ps.{}", 32 * lanes), sums->getType(), sums->getType(), halves, halves);
  return ir.CreateCall(callee, {sums, ir.CreateBitCast(a, halves), ir.CreateBitCast(b, halves)});
}

llvm::Value* pairs_of_shorts(llvm::IRBuilderBase& ir, int lanes, llvm::Value* a, llvm::Value* b, llvm::Value* sums) {
  const intrinsic::ID id = lanes == 16 ? intrinsic::x86_avx512_pmaddw_d_512 : intrinsic::x86_avx2_pmadd_wd;
  return ir.CreateAdd(sums, ir.CreateIntrinsic(id, {}, {a, b}));
}

llvm::Value* vnni(llvm::IRBuilderBase& ir, int lanes, llvm::Value* unsigned_bytes, llvm::Value* signed_bytes,
                  llvm::Value* sums) {
  const intrinsic::ID id = lanes == 16 ? intrinsic::x86_avx512_vpdpbusd_512 : intrinsic::x86_avx512_vpdpbusd_256;
  llvm::Type* bytes = intrinsic::getType(ir.getContext(), id)->getParamType(1);
  return ir.CreateIntrinsic(id, {},
                            {sums, ir.CreateBitCast(unsigned_bytes, bytes), ir.CreateBitCast(signed_bytes, bytes)});
}

}  // namespace

llvm::Value* native_dot(llvm::IRBuilderBase& ir, const MatmulInstruction& dot, llvm::Value* group, llvm::Value* groups,
                        llvm::Value* sums) {
  llvm::Value* word = ir.CreateBitCast(group, ir.getInt32Ty());
  llvm::Value* repeated = ir.CreateBitCast(ir.CreateVectorSplat(dot.n, word), groups->getType());
  if (dot.left == DType::BF16) return pairs_of_bfloat16(ir, dot.n, repeated, groups, sums);
  if (dot.left == DType::I16) return pairs_of_shorts(ir, dot.n, repeated, groups, sums);
  if (dot.left == DType::U8) return vnni(ir, dot.n, repeated, groups, sums);
  if (dot.right == DType::U8) return vnni(ir, dot.n, groups, repeated, sums);
  return ir.CreateIntrinsic(intrinsic::aarch64_neon_sdot, {sums->getType(), groups->getType()},
                            {sums, groups, repeated});
}

}  // namespace tenun
