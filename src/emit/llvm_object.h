#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "kernel/kernel.h"
#include "kernel/target.h"

namespace tenun {

/// A processor as LLVM names it.
struct Processor {
  std::string triple;
  std::string name;
  std::string features;  ///< "+avx2,-avx512f,"

  bool has(std::string_view feature) const {
    return features.find("+" + std::string(feature) + ",") != std::string::npos;
  }
};

Processor host_processor();

/// Makes the code generators available, and has LLVM throw where it would abort. It may be called any number of times.
void initialize_llvm();

/// "LLVM 19.1.7"
std::string llvm_version();

/// Changes whenever the same kernel could become other machine code.
std::string emitter_fingerprint(const Processor& processor);

/// Runs one task. `scratch` is the thread's own, is aligned to 64 bytes and holds `scratch_bytes`.
using KernelEntry = void(std::byte* const* arguments, int64_t task, std::byte* scratch);
size_t scratch_bytes(const kernel::Kernel& kernel);

/// An object file that defines `name` as a KernelEntry.
std::string emit_object(const kernel::Kernel& kernel, const std::string& name, const Processor& processor,
                        const Target& target);

}  // namespace tenun
