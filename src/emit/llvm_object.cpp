#include "emit/llvm_object.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/Triple.h>

#include <set>

#include "emit/llvm_compile.h"
#include "emit/llvm_ir.h"
#include "platform/cores.h"
#include "platform/error.h"

namespace tenun {
namespace {

[[noreturn]] void throw_instead_of_aborting(void* /*data*/, const char* reason, bool /*wants_report*/) {
  const std::string_view lines = reason;
  throw DeviceError("LLVM cannot compile a kernel, please report it: {}", lines.substr(0, lines.find('\n')));
}

}  // namespace

Processor host_processor() {
  std::set<std::string> features;
  for (const auto& feature : llvm::sys::getHostCPUFeatures())
    features.insert((feature.second ? "+" : "-") + feature.first().str());
  llvm::Triple triple(llvm::sys::getProcessTriple());
  if (triple.isAArch64()) {
    // LLVM goes by the processor's name, whose SVE a system or a virtual machine may have switched off.
    std::erase_if(features, [](const std::string& feature) { return feature.starts_with("+sve"); });
    features.insert({"+neon", "-sme", "-sve", has_arm_dot_products() ? "+dotprod" : "-dotprod"});
  }
  // MinGW's differs only in the name of the stack probe.
  if (triple.isOSWindows()) triple.setEnvironment(llvm::Triple::MSVC);
  Processor processor{triple.str(), llvm::sys::getHostCPUName().str(), ""};
  for (const std::string& feature : features) processor.features += feature + ",";
  return processor;
}

void initialize_llvm() {
  // All at once, since one code generator cannot be registered while another thread looks one up.
  static const bool failed = [] {
    llvm::install_fatal_error_handler(throw_instead_of_aborting);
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
  return compile_module(name, processor, [&](llvm::Module& module) {
    // A branch cannot reach the C library on Apple silicon, and the loader makes no stubs there.
    const llvm::Triple triple(processor.triple);
    if (triple.isAArch64() && triple.isOSBinFormatMachO()) module.setRtLibUseGOT();
    add_kernel(module, kernel, name, target);
  });
}

}  // namespace tenun
