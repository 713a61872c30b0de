#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/device.h"

namespace tenun {

/// What a user is told of a device.
struct DeviceInfo {
  std::string description;  ///< "AMD Radeon RX 6600"
  std::string driver;       ///< "radv, Mesa 24.0.5"
  size_t memory_bytes = 0;
  bool is_hardware_gpu = false;  ///< False for a processor, also behind a GPU's interface.
  Target target;
};

/// One way to reach devices. Its library is loaded on first use.
struct Driver {
  std::string_view name;
  /// At least one device, or else a DeviceError that says why there is none and what to install.
  std::vector<DeviceInfo> (*list)();
  /// Takes a position in the list.
  std::unique_ptr<Device> (*open)(size_t index);
};

std::span<const Driver> drivers();

/// The position in the list that a name such as "cuda" or "cuda:1" stands for. Throws UsageError if there is none.
size_t device_index(std::string_view name, std::vector<DeviceInfo> (*list)());

/// Opens a device by a name such as "vulkan" or "cuda:1". Throws UsageError or DeviceError if there is none.
std::unique_ptr<Device> open_device(std::string_view name);

}  // namespace tenun
