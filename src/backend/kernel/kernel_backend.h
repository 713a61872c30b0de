#pragma once

#include "backend/kernel/kernel_options.h"
#include "device/device.h"
#include "execute/backend.h"

namespace tenun {

/// Runs graphs as generated kernels on a device. Its executables must not outlive it.
std::unique_ptr<Backend> make_kernel_backend(std::unique_ptr<Device> device, const KernelOptions& options = {});

}  // namespace tenun
