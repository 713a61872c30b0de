#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <string_view>
#include <vector>

// Vulkan's structures are meant to have zeros wherever nothing else is said.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

// clang-format off
#define TENUN_VULKAN_FUNCTIONS(F) \
  F(EnumeratePhysicalDevices) F(EnumerateDeviceExtensionProperties) F(GetPhysicalDeviceProperties) \
  F(GetPhysicalDeviceProperties2) F(GetPhysicalDeviceFeatures2) F(GetPhysicalDeviceMemoryProperties) \
  F(GetPhysicalDeviceQueueFamilyProperties) F(CreateDevice) F(DestroyDevice) F(DeviceWaitIdle) F(GetDeviceQueue) \
  F(QueueSubmit) F(CreateSemaphore) F(DestroySemaphore) F(WaitSemaphores) F(GetSemaphoreCounterValue) \
  F(CreateCommandPool) F(DestroyCommandPool) F(AllocateCommandBuffers) F(BeginCommandBuffer) F(EndCommandBuffer) \
  F(CreateBuffer) F(DestroyBuffer) F(GetBufferMemoryRequirements) F(GetBufferDeviceAddress) F(AllocateMemory) \
  F(FreeMemory) F(BindBufferMemory) F(MapMemory) F(CreateShaderModule) F(DestroyShaderModule) \
  F(CreatePipelineLayout) F(DestroyPipelineLayout) F(CreateComputePipelines) F(DestroyPipeline) \
  F(CreatePipelineCache) F(DestroyPipelineCache) F(GetPipelineCacheData) \
  F(CmdPipelineBarrier) F(CmdCopyBuffer) F(CmdBindPipeline) F(CmdPushConstants) F(CmdDispatch)
// clang-format on

namespace tenun::vulkan {

inline constexpr std::string_view kRemedy =
#if defined(_WIN32)
    "Install the GPU vendor's driver for Windows. Current ones have Vulkan 1.2 or later.";
#elif defined(__APPLE__)
    "A Mac needs no Vulkan, as it has `metal`. To try it, `brew install molten-vk vulkan-loader`.";
#else
    "Install the GPU vendor's driver with Vulkan 1.2 or later: libvulkan1 and mesa-vulkan-drivers for AMD and Intel on "
    "Debian.";
#endif

/// The process's one instance, which is never destroyed, and its functions without their prefix.
struct Api {
  VkInstance instance = VK_NULL_HANDLE;
  PFN_vkGetInstanceProcAddr GetInstanceProcAddr = nullptr;  ///< For the functions of extensions.
#define TENUN_DECLARE(name) PFN_vk##name name = nullptr;
  TENUN_VULKAN_FUNCTIONS(TENUN_DECLARE)
#undef TENUN_DECLARE
};

/// Loads Vulkan on first use. Throws DeviceError if there is no loader or no driver.
const Api& vk();

bool is_out_of_memory(VkResult result);

/// Throws OutOfMemoryError or DeviceError, which say that Vulkan could not do `action`, if the result is an error.
void check(VkResult result, std::string_view action);

/// Calls a function that gives a count, and then that many items.
template <typename Item, typename Function, typename... Args>
std::vector<Item> enumerate(Function function, Args... arguments) {
  uint32_t count = 0;
  function(arguments..., &count, nullptr);
  std::vector<Item> items(count);
  if (count > 0) function(arguments..., &count, items.data());
  items.resize(count);
  return items;
}

bool has_extension(const std::vector<VkExtensionProperties>& extensions, std::string_view name);

}  // namespace tenun::vulkan
