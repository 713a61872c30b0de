#include "device/vulkan/hardware.h"

#include <algorithm>

#include "emit/c_source.h"
#include "platform/cores.h"
#include "platform/error.h"

namespace tenun::vulkan {
namespace {

constexpr int64_t kMaxGroupThreads = 256;

/// A chain of structures, which is why it cannot be copied.
struct Features {
  Features() = default;
  Features(const Features&) = delete;

  VkPhysicalDeviceVulkan12Features v12{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan11Features v11{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, .pNext = &v12};
  VkPhysicalDeviceFeatures2 v10{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &v11};
};

/// The widths of float that can be given a mode, when the device may need several of them to have the same one.
std::vector<int> widths(VkShaderFloatControlsIndependence independence, bool has_16, bool has_32, bool has_64) {
  if (independence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL) has_16 = has_64 = has_16 && has_64;
  if (independence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE) has_16 = has_32 = has_64 = has_32 && has_64;
  std::vector<int> result;
  if (has_16) result.push_back(16);
  if (has_32) result.push_back(32);
  if (has_64) result.push_back(64);
  return result;
}

FloatControls float_controls(const VkPhysicalDeviceVulkan12Properties& has) {
  return {widths(VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL, false, has.shaderSignedZeroInfNanPreserveFloat32,
                 has.shaderSignedZeroInfNanPreserveFloat64),
          widths(has.denormBehaviorIndependence, has.shaderDenormPreserveFloat16, has.shaderDenormPreserveFloat32,
                 has.shaderDenormPreserveFloat64),
          widths(has.roundingModeIndependence, has.shaderRoundingModeRTEFloat16, has.shaderRoundingModeRTEFloat32,
                 has.shaderRoundingModeRTEFloat64)};
}

/// Vulkan does not say how many threads run at once, so this is only the order of magnitude for the kind of device.
int64_t resident_threads(VkPhysicalDeviceType type) {
  if (type == VK_PHYSICAL_DEVICE_TYPE_CPU) return usable_cores() * kMaxGroupThreads;
  return type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ? 1 << 14 : 1 << 16;
}

/// It has no `has_fma`, since Vulkan never promises to fuse.
Target make_target(const VkPhysicalDeviceProperties& properties, const Features& has, uint64_t max_buffer_bytes) {
  const VkPhysicalDeviceLimits& limits = properties.limits;
  Target target;
  target.threads = resident_threads(properties.deviceType);
  target.element_fmas = kUsualGpuElementFmas;
  target.group_threads =
      std::min<int64_t>({kMaxGroupThreads, limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]});
  target.shared_bytes = limits.maxComputeSharedMemorySize;
  target.has_64_bit_integers = has.v10.features.shaderInt64;
  target.has_f64 = has.v10.features.shaderFloat64 && target.has_64_bit_integers;
  target.has_narrow_types = has.v12.shaderInt8 && has.v12.storageBuffer8BitAccess && has.v10.features.shaderInt16 &&
                            has.v11.storageBuffer16BitAccess;
  // Some drivers' limits are the greatest number that 32 bits hold, and buffers are rounded up.
  target.max_buffer_bytes = std::min<uint64_t>(max_buffer_bytes, kMaxShaderBytes - 1) / 4096 * 4096;
  return target;
}

/// Throws DeviceError if the device lacks something.
Hardware describe(VkPhysicalDevice handle) {
  VkPhysicalDeviceVulkan12Properties v12{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan11Properties v11{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES,
                                         .pNext = &v12};
  VkPhysicalDeviceProperties2 all{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &v11};
  const VkPhysicalDeviceProperties& properties = all.properties;
  const auto require = [&](bool condition, std::string_view what) {
    if (!condition) throw DeviceError("{} lacks {}. ", std::string_view(properties.deviceName), what);
  };
  vk().GetPhysicalDeviceProperties(handle, &all.properties);
  require(properties.apiVersion >= VK_API_VERSION_1_2, "Vulkan 1.2");
  vk().GetPhysicalDeviceProperties2(handle, &all);
  Features features;
  vk().GetPhysicalDeviceFeatures2(handle, &features.v10);
  require(features.v12.bufferDeviceAddress, "buffer device addresses");
  require(features.v12.timelineSemaphore, "timeline semaphores");
  const auto families = enumerate<VkQueueFamilyProperties>(vk().GetPhysicalDeviceQueueFamilyProperties, handle);
  const auto family = std::ranges::find_if(families, [](auto each) { return each.queueFlags & VK_QUEUE_COMPUTE_BIT; });
  require(family != families.end(), "a queue for computing");

  Hardware hardware{.handle = handle,
                    .type = properties.deviceType,
                    .float_controls = float_controls(v12),
                    .queue_family = static_cast<uint32_t>(family - families.begin()),
                    .max_groups = properties.limits.maxComputeWorkGroupCount[0]};
  DeviceInfo& info = hardware.info;
  vk().GetPhysicalDeviceMemoryProperties(handle, &hardware.memory);
  for (uint32_t heap = 0; heap < hardware.memory.memoryHeapCount; ++heap) {
    const auto [size, flags] = hardware.memory.memoryHeaps[heap];
    if ((flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) == 0 || size <= info.memory_bytes) continue;
    hardware.heap = heap;
    info.memory_bytes = size;
  }
  info.description = properties.deviceName;
  info.driver = text("{}, {}", std::string_view(v12.driverName), std::string_view(v12.driverInfo));
  info.is_hardware_gpu = hardware.type != VK_PHYSICAL_DEVICE_TYPE_CPU && hardware.type != VK_PHYSICAL_DEVICE_TYPE_OTHER;
  const bool is_on_metal = v12.driverID == VK_DRIVER_ID_MOLTENVK;
  hardware.float_controls.quirks = {.hides_constants = !info.is_hardware_gpu, .multiplies_by_fma = is_on_metal};
  hardware.uses_all_buffers = is_on_metal;
  info.target = make_target(properties, features, std::min<uint64_t>(v11.maxMemoryAllocationSize, info.memory_bytes));
  return hardware;
}

}  // namespace

std::vector<Hardware> find_hardware() {
  std::vector<Hardware> found;
  std::string reasons;
  for (VkPhysicalDevice handle : enumerate<VkPhysicalDevice>(vk().EnumeratePhysicalDevices, vk().instance)) {
    try {
      found.push_back(describe(handle));
    } catch (const DeviceError& error) {
      reasons += error.what();
    }
  }
  if (found.empty()) throw DeviceError("{}{}", reasons.empty() ? "no Vulkan driver has a device. " : reasons, kRemedy);
  std::ranges::stable_sort(found, {}, [](const Hardware& each) {
    return std::pair(each.type != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, !each.info.is_hardware_gpu);
  });
  return found;
}

VkDevice create_device(const Hardware& hardware) {
  const Target& target = hardware.info.target;
  Features features;
  features.v12.bufferDeviceAddress = features.v12.timelineSemaphore = VK_TRUE;
  features.v10.features.shaderInt64 = target.has_64_bit_integers;
  features.v10.features.shaderFloat64 = target.has_f64;
  features.v12.shaderInt8 = features.v12.storageBuffer8BitAccess = target.has_narrow_types;
  features.v10.features.shaderInt16 = features.v11.storageBuffer16BitAccess = target.has_narrow_types;
  const float priority = 0.5;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = hardware.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  // A device that offers this extension must be given it.
  const char* subset = "VK_KHR_portability_subset";
  const auto offered =
      enumerate<VkExtensionProperties>(vk().EnumerateDeviceExtensionProperties, hardware.handle, nullptr);
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &features.v10,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = has_extension(offered, subset) ? 1U : 0U,
                                .ppEnabledExtensionNames = &subset};
  VkDevice device = VK_NULL_HANDLE;
  check(vk().CreateDevice(hardware.handle, &info, nullptr, &device), text("open {}", hardware.info.description));
  return device;
}

}  // namespace tenun::vulkan
