#pragma once

#include "device/device.h"
#include "runtime/backend.h"
#include "runtime/kernel_options.h"

namespace tenun {

/// Runs graphs as generated kernels on a device. Its executables must not outlive it.
std::unique_ptr<Backend> make_kernel_backend(std::unique_ptr<Device> device, const KernelOptions& options = {});

}  // namespace tenun
