#include "device/vulkan/api.h"

#include <algorithm>

#include "platform/error.h"
#include "platform/library.h"

namespace tenun::vulkan {
namespace {

/// VK_EXT_layer_settings, which is younger than the headers of some systems.
struct Setting {
  const char* layer;
  const char* name;
  int32_t type;
  uint32_t count;
  const void* values;
};
struct Settings {
  int32_t structure_type = 1000496000;
  const void* next = nullptr;
  uint32_t count = 1;
  const Setting* settings = nullptr;
};

constexpr int32_t kInt32Setting = 1;
constexpr int32_t kNever = 0;
constexpr Setting kNoFastMath{"MoltenVK", "MVK_CONFIG_FAST_MATH_ENABLED", kInt32Setting, 1, &kNever};

Api load() {
  const Library library(
      {"libvulkan.so.1", "vulkan-1.dll", "/opt/homebrew/lib/libvulkan.1.dylib", "/usr/local/lib/libvulkan.1.dylib",
       "/opt/local/lib/libvulkan.1.dylib", "/opt/homebrew/lib/libMoltenVK.dylib", "/usr/local/lib/libMoltenVK.dylib",
       "/opt/local/lib/libMoltenVK.dylib"},
      std::string(kRemedy));
  Api api;
  library.find(api.GetInstanceProcAddr, "vkGetInstanceProcAddr");
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(api.GetInstanceProcAddr(api.instance, name));
    if (function == nullptr) throw DeviceError("the Vulkan loader lacks {}. {}", name, kRemedy);
  };
  PFN_vkEnumerateInstanceExtensionProperties list_extensions = nullptr;
  PFN_vkCreateInstance create_instance = nullptr;
  find(list_extensions, "vkEnumerateInstanceExtensionProperties");
  find(create_instance, "vkCreateInstance");

  const auto offered = enumerate<VkExtensionProperties>(list_extensions, nullptr);
  std::vector<const char*> extensions;
  const auto enable = [&](const char* name) { return has_extension(offered, name) && extensions.emplace_back(name); };
  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Tenun", .apiVersion = VK_API_VERSION_1_2};
  const Settings settings{.settings = &kNoFastMath};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  if (enable("VK_KHR_portability_enumeration")) info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
  if (enable("VK_EXT_layer_settings")) info.pNext = &settings;
  info.enabledExtensionCount = extensions.size();
  info.ppEnabledExtensionNames = extensions.data();
  if (const VkResult result = create_instance(&info, nullptr, &api.instance); result != VK_SUCCESS) {
    throw DeviceError("the Vulkan loader finds no driver that works (error {}). {}", static_cast<int>(result), kRemedy);
  }
#define TENUN_FIND(name) find(api.name, "vk" #name);
  TENUN_VULKAN_FUNCTIONS(TENUN_FIND)
#undef TENUN_FIND
  return api;
}

}  // namespace

const Api& vk() {
  static Api api = load();  // Not const, so that tests can make its functions fail.
  return api;
}

bool is_out_of_memory(VkResult result) {
  return result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY ||
         result == VK_ERROR_TOO_MANY_OBJECTS;
}

void check(VkResult result, std::string_view action) {
  if (result >= VK_SUCCESS) return;
  if (is_out_of_memory(result)) throw OutOfMemoryError("out of memory: Vulkan cannot {}", action);
  if (result == VK_ERROR_DEVICE_LOST) {
    throw DeviceError("Vulkan cannot {}: the device was lost, and its tensors with it. Restart the program.", action);
  }
  throw DeviceError("Vulkan cannot {}: error {}", action, static_cast<int>(result));
}

bool has_extension(const std::vector<VkExtensionProperties>& extensions, std::string_view name) {
  return std::ranges::any_of(extensions, [&](const VkExtensionProperties& each) { return each.extensionName == name; });
}

}  // namespace tenun::vulkan
