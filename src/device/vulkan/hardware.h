#pragma once

#include "device/driver.h"
#include "device/vulkan/api.h"
#include "emit/spirv.h"

namespace tenun::vulkan {

/// A physical device that has all that Tenun needs.
struct Hardware {
  VkPhysicalDevice handle = VK_NULL_HANDLE;
  VkPhysicalDeviceType type = VK_PHYSICAL_DEVICE_TYPE_OTHER;
  DeviceInfo info;
  FloatControls float_controls;
  std::vector<const char*> extensions;  ///< Those that Tenun knows.
  std::string compiler;  ///< Changes whenever the driver can no longer use the pipelines that it has saved.
  uint32_t queue_family = 0;
  uint32_t max_groups = 0;  ///< Of one dispatch.
  VkPhysicalDeviceMemoryProperties memory = {};
  uint32_t heap = 0;  ///< The largest that is local to the device.
  /// MoltenVK declares each live buffer to all work that uses addresses, so none may be freed while any work runs.
  bool uses_all_buffers = false;
};

/// Discrete GPUs come first, then other hardware. Throws DeviceError if there is none.
std::vector<Hardware> find_hardware();

/// A logical device with one queue, and the features that the target promises.
VkDevice create_device(const Hardware& hardware);

}  // namespace tenun::vulkan
