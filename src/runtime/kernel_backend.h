#pragma once

#include <optional>

#include "device/device.h"
#include "runtime/backend.h"

namespace tenun {

/// Runs graphs as generated kernels on a device. Its executables must not outlive it.
/// Kernels are shaped for `target`, if that is given. It must ask for no more than the device can do.
std::unique_ptr<Backend> make_kernel_backend(std::unique_ptr<Device> device,
                                             const std::optional<Target>& target = std::nullopt);

}  // namespace tenun
