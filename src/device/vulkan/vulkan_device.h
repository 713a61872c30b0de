#pragma once

#include "device/driver.h"

namespace tenun {

/// Starts no device, so the targets lack `max_iterations`, which is probed when one is opened.
std::vector<DeviceInfo> list_vulkan_devices();
std::unique_ptr<Device> open_vulkan_device(size_t index);

}  // namespace tenun
