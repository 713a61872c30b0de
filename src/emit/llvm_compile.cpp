#include "emit/llvm_compile.h"

#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/Support/BuryPointer.h>
#include <llvm/Support/PrettyStackTrace.h>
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
std::unique_ptr<llvm::TargetMachine>& machine_for(const Processor& processor) {
  thread_local std::unique_ptr<llvm::TargetMachine> machine;
  thread_local std::string made_for;
  if (std::string wanted = emitter_fingerprint(processor); !machine || wanted != made_for) {
    machine = make_machine(processor);
    made_for = std::move(wanted);
  }
  return machine;
}

/// All that LLVM works on for one kernel, but for the machine.
struct Compilation {
  explicit Compilation(const std::string& name) : module(name, context) {}

  llvm::LLVMContext context;
  llvm::Module module;
  llvm::SmallVector<char, 0> object;
  llvm::raw_svector_ostream object_stream{object};
  llvm::legacy::PassManager passes;
};

/// Vectors and unrolling are settled in the kernel IR, which leaves LLVM registers, addresses and invariants.
void add_passes(llvm::TargetMachine& machine, Compilation& work) {
  // Unless this comes first, all passes get a default that has no masked loads and no scaled addresses.
  work.passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  work.passes.add(llvm::createPromoteMemoryToRegisterPass());
  work.passes.add(llvm::createEarlyCSEPass());
  work.passes.add(llvm::createLICMPass());
  const llvm::Triple& triple = machine.getTargetTriple();
  const auto kind = triple.isNVPTX() ? llvm::CodeGenFileType::AssemblyFile : llvm::CodeGenFileType::ObjectFile;
  if (machine.addPassesToEmitFile(work.passes, work.object_stream, nullptr, kind))
    throw Error("this build of LLVM cannot write code for {}", triple.str());
}

}  // namespace

bool llvm_knows(const Processor& processor) {
  return make_machine({processor.triple, "", ""})->getMCSubtargetInfo()->isCPUStringValid(processor.name);
}

std::string compile_module(const std::string& name, const Processor& processor,
                           const std::function<void(llvm::Module&)>& fill) {
  std::unique_ptr<llvm::TargetMachine>& machine = machine_for(processor);
  auto work = std::make_unique<Compilation>(name);
  work->module.setDataLayout(machine->createDataLayout());
  fill(work->module);
  std::string listing;
  llvm::raw_string_ostream listing_stream(listing);
  if (llvm::verifyModule(work->module, &listing_stream)) throw InternalError("the LLVM emitter: {}", listing);
  if (dumping()) {
    work->module.print(listing_stream, nullptr);
    dump(text("kernels/{}.ll", name), listing);
  }
  add_passes(*machine, *work);
  const void* stack_notes = llvm::SavePrettyStackState();
  try {
    work->passes.run(work->module);
  } catch (const DeviceError&) {
    // LLVM is built without exceptions. Its frames have cleaned up nothing, so its objects cannot be destroyed.
    llvm::RestorePrettyStackState(stack_notes);
    llvm::BuryPointer(std::move(work));
    llvm::BuryPointer(std::move(machine));
    throw;
  }
  std::string binary(work->object.begin(), work->object.end());
  if (dumping()) dump(text("kernels/{}.{}", name, machine->getTargetTriple().isNVPTX() ? "ptx" : "o"), binary);
  return binary;
}

}  // namespace tenun
