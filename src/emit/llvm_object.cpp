#include "emit/llvm_object.h"

#include <llvm/Config/llvm-config.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils.h>

#include <set>

#include "emit/llvm_ir.h"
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

Processor host_processor() {
  std::set<std::string> features;
  for (const auto& feature : llvm::sys::getHostCPUFeatures())
    features.insert((feature.second ? "+" : "-") + feature.first().str());
#ifdef __aarch64__
  features.insert("+neon");  // Not every system reports it.
#endif
  Processor processor{llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(), ""};
  for (const std::string& feature : features) processor.features += feature + ",";
  return processor;
}

void initialize_llvm() {
  static const bool failed = llvm::InitializeNativeTarget() || llvm::InitializeNativeTargetAsmPrinter();
  if (failed) throw Error("this build of LLVM cannot generate code for the host");
}

std::string llvm_version() { return "LLVM " LLVM_VERSION_STRING; }

std::string emitter_fingerprint(const Processor& processor) {
  return text("{} {} {} {} {}", LLVM_VERSION_STRING, TENUN_EMITTER_DIGEST, processor.triple, processor.name,
              processor.features);
}

size_t scratch_bytes(const kernel::Kernel& kernel) { return scratch_offsets(kernel).back(); }

std::string emit_object(const kernel::Kernel& kernel, const std::string& name, const Processor& processor,
                        const Target& target) {
  llvm::TargetMachine& machine = machine_for(processor);
  llvm::LLVMContext context;
  llvm::Module module(name, context);
  module.setDataLayout(machine.createDataLayout());
  add_kernel(module, kernel, name, target);
  std::string listing;
  llvm::raw_string_ostream listing_stream(listing);
  if (llvm::verifyModule(module, &listing_stream)) throw InternalError("the LLVM emitter: {}", listing);

  // Vectors and unrolling are settled in the kernel IR, which leaves LLVM registers, addresses and invariants.
  llvm::legacy::PassManager passes;
  passes.add(llvm::createPromoteMemoryToRegisterPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createLICMPass());
  llvm::SmallVector<char, 0> object;
  llvm::raw_svector_ostream object_stream(object);
  if (machine.addPassesToEmitFile(passes, object_stream, nullptr, llvm::CodeGenFileType::ObjectFile)) {
    throw Error("this build of LLVM cannot write object files for {}", processor.triple);
  }
  if (dumping()) module.print(listing_stream, nullptr);
  passes.run(module);
  std::string binary(object.begin(), object.end());
  if (dumping()) {
    dump(text("kernels/{}.ll", name), listing);
    dump(text("kernels/{}.o", name), binary);
  }
  return binary;
}

}  // namespace tenun
