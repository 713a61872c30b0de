#pragma once

#include "device/cuda/context.h"
#include "device/device.h"
#include "emit/llvm_ptx.h"

namespace tenun::cuda {

/// Has the driver turn PTX into a cubin for the context's GPU. It may be called from several threads at once.
std::string assemble(const Context& context, std::string ptx, const std::string& name);

class GpuProgram final : public Program {
 public:
  GpuProgram(const Context& context, const kernel::Kernel& kernel, Grid grid, const std::string& name,
             std::string_view cubin);
  ~GpuProgram() override { unload(); }
  GpuProgram(const GpuProgram&) = delete;
  GpuProgram& operator=(const GpuProgram&) = delete;

  /// All but the parameters.
  const Launch& launch() const { return launch_; }
  size_t arguments() const { return arguments_; }

 private:
  void unload();

  const Context& context_;
  ModuleHandle module_ = nullptr;
  Launch launch_;
  size_t arguments_;
};

}  // namespace tenun::cuda
