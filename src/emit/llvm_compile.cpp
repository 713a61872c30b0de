#include "emit/llvm_compile.h"

#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils.h>

#include "platform/dump.h"
#include "platform/error.h"

namespace tenun {
namespace {

std::unique_ptr<llvm::TargetMachine> make_machine(const Processor& processor) {
  initialize_llvm();
#if LLVM_VERSION_MAJOR >= 21
  const llvm::Triple triple(processor.triple);
#else
  const std::string& triple = processor.triple;
#endif
  std::string problem;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (target == nullptr) throw Error("cannot generate code for {}: {}", processor.triple, problem);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  const llvm::StringRef features = llvm::StringRef(processor.features).rtrim(',');
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, processor.name, features, options, llvm::Reloc::PIC_));
}

/// Making one takes as long as compiling a small kernel.
llvm::TargetMachine& machine_for(const Processor& processor) {
  thread_local std::unique_ptr<llvm::TargetMachine> machine;
  thread_local std::string made_for;
  if (std::string wanted = emitter_fingerprint(processor); wanted != made_for) {
    machine = make_machine(processor);
    made_for = std::move(wanted);
  }
  return *machine;
}

}  // namespace

bool llvm_knows(const Processor& processor) {
  return make_machine({processor.triple, "", ""})->getMCSubtargetInfo()->isCPUStringValid(processor.name);
}

std::string compile_module(const std::string& name, const Processor& processor,
                           const std::function<void(llvm::Module&)>& fill) {
  llvm::TargetMachine& machine = machine_for(processor);
  const bool ptx = machine.getTargetTriple().isNVPTX();
  llvm::LLVMContext context;
  llvm::Module module(name, context);
  module.setDataLayout(machine.createDataLayout());
  fill(module);
  std::string listing;
  llvm::raw_string_ostream listing_stream(listing);
  if (llvm::verifyModule(module, &listing_stream)) throw InternalError("the LLVM emitter: {}", listing);

  // Vectors and unrolling are settled in the kernel IR, which leaves LLVM registers, addresses and invariants.
  llvm::legacy::PassManager passes;
  // Unless this comes first, all passes get a default that has no masked loads and no scaled addresses.
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  passes.add(llvm::createPromoteMemoryToRegisterPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createLICMPass());
  llvm::SmallVector<char, 0> object;
  llvm::raw_svector_ostream object_stream(object);
  const auto kind = ptx ? llvm::CodeGenFileType::AssemblyFile : llvm::CodeGenFileType::ObjectFile;
  if (machine.addPassesToEmitFile(passes, object_stream, nullptr, kind)) {
    throw Error("this build of LLVM cannot write code for {}", processor.triple);
  }
  if (dumping()) module.print(listing_stream, nullptr);
  passes.run(module);
  std::string binary(object.begin(), object.end());
  if (dumping()) {
    dump(text("kernels/{}.ll", name), listing);
    dump(text("kernels/{}.{}", name, ptx ? "ptx" : "o"), binary);
  }
  return binary;
}

}  // namespace tenun
