#pragma once

#include <functional>
#include <string>

#include "emit/llvm_object.h"

namespace llvm {
class Module;
}

namespace tenun {

/// Whether this version of LLVM has the processor's name.
bool llvm_knows(const Processor& processor);

/// Compiles what `fill` puts into an empty module: to PTX for an NVIDIA GPU, and otherwise to an object file.
/// Throws DeviceError where LLVM gives up.
std::string compile_module(const std::string& name, const Processor& processor,
                           const std::function<void(llvm::Module&)>& fill);

}  // namespace tenun
