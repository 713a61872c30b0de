#include "device/driver.h"

#include <algorithm>
#include <charconv>

#include "device/cpu/cpu_device.h"
#include "device/cuda/cuda_device.h"
#include "device/opencl/opencl_device.h"
#include "device/vulkan/vulkan_device.h"
#include "platform/error.h"

namespace tenun {

std::span<const Driver> drivers() {
  // Without settings, a GPU that several drivers reach is taken through the first.
  static constexpr std::array kDrivers = {
      Driver{"cpu", list_cpu_devices, open_cpu_device},
      Driver{"cuda", list_cuda_devices, open_cuda_device},
      Driver{"vulkan", list_vulkan_devices, open_vulkan_device},
      Driver{"opencl", list_opencl_devices, open_opencl_device},
  };
  return kDrivers;
}

std::unique_ptr<Device> open_device(std::string_view name) {
  const size_t colon = name.find(':');
  const auto driver = std::ranges::find(drivers(), name.substr(0, colon), &Driver::name);
  const std::string_view number = colon == std::string_view::npos ? "0" : name.substr(colon + 1);
  size_t index = 0;
  const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), index);
  if (driver == drivers().end() || error != std::errc() || end != number.data() + number.size()) {
    std::string names;
    for (const Driver& each : drivers()) names += text("{}, ", each.name);
    throw UsageError("there is no device '{}': TENUN_DEVICE can be {}or reference, with an optional :N", name, names);
  }
  if (const size_t count = driver->list().size(); index >= count) {
    throw UsageError("there is no device '{}': the last of its kind is {}:{}", name, driver->name, count - 1);
  }
  return driver->open(index);
}

}  // namespace tenun
