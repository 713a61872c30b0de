#include "device/driver.h"

#include <algorithm>
#include <charconv>

#include "device/cpu/cpu_device.h"
#include "device/cuda/cuda_device.h"
#include "device/metal/metal_device.h"
#include "device/opencl/opencl_device.h"
#include "device/vulkan/vulkan_device.h"
#include "platform/error.h"

namespace tenun {
namespace {

[[noreturn]] void refuse(std::string_view name) {
  std::string names;
  for (const Driver& each : drivers()) names += text("{}, ", each.name);
  throw UsageError("there is no device '{}': TENUN_DEVICE can be {}xla or reference, with an optional :N", name, names);
}

}  // namespace

std::span<const Driver> drivers() {
  // Without settings, a GPU that several drivers reach is taken through the first.
  static constexpr std::array kDrivers = {
      Driver{"cpu", list_cpu_devices, open_cpu_device},
      Driver{"cuda", list_cuda_devices, open_cuda_device},
      Driver{"metal", list_metal_devices, open_metal_device},
      Driver{"vulkan", list_vulkan_devices, open_vulkan_device},
      Driver{"opencl", list_opencl_devices, open_opencl_device},
  };
  return kDrivers;
}

size_t device_index(std::string_view name, std::vector<DeviceInfo> (*list)()) {
  const size_t colon = name.find(':');
  const std::string_view number = colon == std::string_view::npos ? "0" : name.substr(colon + 1);
  size_t index = 0;
  const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), index);
  if (error != std::errc() || end != number.data() + number.size()) refuse(name);
  if (const size_t count = list().size(); index >= count) {
    throw UsageError("there is no device '{}': the last of its kind is {}:{}", name, name.substr(0, colon), count - 1);
  }
  return index;
}

std::unique_ptr<Device> open_device(std::string_view name) {
  const auto driver = std::ranges::find(drivers(), name.substr(0, name.find(':')), &Driver::name);
  if (driver == drivers().end()) refuse(name);
  return driver->open(device_index(name, driver->list));
}

}  // namespace tenun
