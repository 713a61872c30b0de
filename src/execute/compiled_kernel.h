#pragma once

#include <memory>
#include <string>

#include "device/device.h"
#include "platform/hash.h"

namespace tenun {

struct CompiledKernel {
  Digest key;
  std::unique_ptr<Program> program;
  std::string lack = {};  ///< What the device lacks, if there is no program.
};

using KernelHandle = std::shared_ptr<const CompiledKernel>;

}  // namespace tenun
