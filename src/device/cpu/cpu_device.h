#pragma once

#include "device/driver.h"

namespace tenun {

/// The host's processor, on all the cores that the process may use. A launch is done when it returns.
std::vector<DeviceInfo> list_cpu_devices();
std::unique_ptr<Device> open_cpu_device(size_t index);

}  // namespace tenun
