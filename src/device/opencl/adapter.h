#pragma once

#include <vector>

#include "device/driver.h"
#include "device/opencl/api.h"

namespace tenun::opencl {

/// A device that can be opened.
struct Adapter {
  cl_platform_id platform = nullptr;
  cl_device_id device = nullptr;
  DeviceInfo info;
  std::string build_options;
};

/// The devices of all platforms, hardware GPUs first. Throws DeviceError if there is none.
std::vector<Adapter> find_adapters();

}  // namespace tenun::opencl
