#pragma once

#include "device/driver.h"

namespace tenun {

/// NVIDIA GPUs, through the driver alone: it assembles the PTX that LLVM writes.
std::vector<DeviceInfo> list_cuda_devices();
std::unique_ptr<Device> open_cuda_device(size_t index);

}  // namespace tenun
