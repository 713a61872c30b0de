#include "emit/llvm_object.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/TargetParser/Host.h>

#include <set>

#include "emit/llvm_compile.h"
#include "emit/llvm_ir.h"
#include "platform/error.h"

namespace tenun {

Processor host_processor() {
  std::set<std::string> features;
  for (const auto& feature : llvm::sys::getHostCPUFeatures())
    features.insert((feature.second ? "+" : "-") + feature.first().str());
#ifdef __aarch64__
  features.insert("+neon");  // Not every system reports it.
#ifdef __ARM_FEATURE_DOTPROD
  features.insert("+dotprod");  // All of Apple's processors have it, and macOS reports none.
#endif
#endif
  Processor processor{llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(), ""};
  for (const std::string& feature : features) processor.features += feature + ",";
  return processor;
}

void initialize_llvm() {
  // All at once, since one code generator cannot be registered while another thread looks one up.
  static const bool failed = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    return llvm::InitializeNativeTarget() || llvm::InitializeNativeTargetAsmPrinter();
  }();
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
  return compile_module(name, processor, [&](llvm::Module& module) { add_kernel(module, kernel, name, target); });
}

}  // namespace tenun
