#pragma once

#include "device/driver.h"

namespace tenun {

/// A Mac's GPUs, from macOS 11 on. Kernels reach them as Metal Shading Language.
std::vector<DeviceInfo> list_metal_devices();
std::unique_ptr<Device> open_metal_device(size_t index);

}  // namespace tenun
