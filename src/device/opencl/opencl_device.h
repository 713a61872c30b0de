#pragma once

#include "device/driver.h"

namespace tenun {

/// Any device with OpenCL 1.2. Kernels reach it as OpenCL C, and are cached as the driver's own binaries.
std::vector<DeviceInfo> list_opencl_devices();
std::unique_ptr<Device> open_opencl_device(size_t index);

}  // namespace tenun
