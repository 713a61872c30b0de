#include "device/vulkan/hardware.h"

#include <algorithm>
#include <utility>

#include "device/vulkan/matrix_units.h"
#include "emit/c_source.h"
#include "platform/cores.h"
#include "platform/error.h"

namespace tenun::vulkan {
namespace {

constexpr int64_t kMaxGroupThreads = 256;
constexpr const char* kSubgroupSizeExtension = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME;

/// A chain of structures, which is why it cannot be copied. It holds those of these extensions.
struct Features {
  explicit Features(const std::vector<const char*>& extensions) {
    const auto link = [&](auto& structure, std::string_view extension) {
      if (std::ranges::count(extensions, extension) > 0) structure.pNext = std::exchange(v10.pNext, &structure);
    };
    link(sizes, kSubgroupSizeExtension);
    link(matrices, kMatrixExtension);
    link(bfloat16, kBfloat16Extension);
  }
  Features(const Features&) = delete;

  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT sizes{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT};
  MatrixFeatures matrices;
  Bfloat16Features bfloat16;
  VkPhysicalDeviceVulkan12Features v12{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan11Features v11{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, .pNext = &v12};
  VkPhysicalDeviceFeatures2 v10{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &v11};
};

std::vector<const char*> extensions_of(VkPhysicalDevice handle) {
  const auto offered = enumerate<VkExtensionProperties>(vk().EnumerateDeviceExtensionProperties, handle, nullptr);
  // A device that offers the first must be given it.
  std::vector<const char*> names = {"VK_KHR_portability_subset", kSubgroupSizeExtension, kMatrixExtension,
                                    kBfloat16Extension};
  std::erase_if(names, [&](const char* name) { return !has_extension(offered, name); });
  return names;
}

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
  return {widths(VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL, has.shaderSignedZeroInfNanPreserveFloat16,
                 has.shaderSignedZeroInfNanPreserveFloat32, has.shaderSignedZeroInfNanPreserveFloat64),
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
  target.vector_registers = gpu_vector_registers(properties.vendorID);
  // Some drivers' limits are the greatest number that 32 bits hold, and buffers are rounded up.
  target.max_buffer_bytes = std::min<uint64_t>(max_buffer_bytes, kMaxShaderBytes - 1) / 4096 * 4096;
  return target;
}

bool is_exact_in_f16(const FloatControls& controls) {
  const auto has_16 = [](const std::vector<int>& each) { return std::ranges::count(each, 16) > 0; };
  return has_16(controls.special_values) && has_16(controls.subnormals) && has_16(controls.nearest_rounding);
}

/// A size that pipelines can be held to, or else 1. Where there is a choice, wider subgroups leave a thread fewer
/// registers.
int64_t subgroup_threads(VkPhysicalDevice handle, const VkPhysicalDeviceVulkan11Properties& v11, const Features& has) {
  constexpr uint32_t kPreferred = 16;
  const bool shuffles = (v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0;
  if (!shuffles || !has.sizes.subgroupSizeControl || !has.sizes.computeFullSubgroups) return 1;
  VkPhysicalDeviceSubgroupSizeControlPropertiesEXT sizes{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT};
  VkPhysicalDeviceProperties2 all{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &sizes};
  vk().GetPhysicalDeviceProperties2(handle, &all);
  const int64_t size = std::clamp(kPreferred, sizes.minSubgroupSize, sizes.maxSubgroupSize);
  const bool can_require = (sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
  return can_require && size * sizes.maxComputeWorkgroupSubgroups >= kMaxGroupThreads ? size : 1;
}

std::vector<MatmulInstruction> matmul_instructions(VkPhysicalDevice handle, const Target& target, const Features& has) {
  const bool has_all = has.matrices.cooperativeMatrix && has.v12.vulkanMemoryModel && has.v12.shaderFloat16;
  if (!has_all || target.subgroup_threads == 1 || !target.has_narrow_types) return {};
  std::vector<MatmulInstruction> units = matrix_units(handle, DType::F16, target.subgroup_threads);
  if (has.bfloat16.shaderBFloat16Type && has.bfloat16.shaderBFloat16CooperativeMatrix)
    std::ranges::copy(matrix_units(handle, DType::BF16, target.subgroup_threads), std::back_inserter(units));
  return units;
}

/// One without graphics if there is any, since a long kernel there does not stall the desktop.
std::optional<uint32_t> compute_family(VkPhysicalDevice handle) {
  const auto families = enumerate<VkQueueFamilyProperties>(vk().GetPhysicalDeviceQueueFamilyProperties, handle);
  std::optional<uint32_t> with_graphics;
  for (uint32_t family = 0; family < families.size(); ++family) {
    const VkQueueFlags flags = families[family].queueFlags;
    if ((flags & VK_QUEUE_COMPUTE_BIT) == 0) continue;
    if ((flags & VK_QUEUE_GRAPHICS_BIT) == 0) return family;
    if (!with_graphics) with_graphics = family;
  }
  return with_graphics;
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
  const std::vector<const char*> extensions = extensions_of(handle);
  Features features(extensions);
  vk().GetPhysicalDeviceFeatures2(handle, &features.v10);
  require(features.v12.bufferDeviceAddress, "buffer device addresses");
  require(features.v12.timelineSemaphore, "timeline semaphores");
  const std::optional<uint32_t> family = compute_family(handle);
  require(family.has_value(), "a queue for computing");

  Hardware hardware{.handle = handle,
                    .type = properties.deviceType,
                    .float_controls = float_controls(v12),
                    .extensions = extensions,
                    .compiler = text("{}", std::vector<int>(std::begin(properties.pipelineCacheUUID),
                                                            std::end(properties.pipelineCacheUUID))),
                    .queue_family = family.value_or(0),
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
  hardware.float_controls.quirks = {.hides_constants = !info.is_hardware_gpu, .omits_precise = is_on_metal};
  hardware.uses_all_buffers = is_on_metal;
  info.target = make_target(properties, features, std::min<uint64_t>(v11.maxMemoryAllocationSize, info.memory_bytes));
  Target& target = info.target;
  target.converts_f16 =
      features.v12.shaderFloat16 && target.has_narrow_types && is_exact_in_f16(hardware.float_controls);
  target.subgroup_threads = subgroup_threads(handle, v11, features);
  target.matmul_instructions = matmul_instructions(handle, target, features);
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
  Features features(hardware.extensions);
  features.v12.bufferDeviceAddress = features.v12.timelineSemaphore = VK_TRUE;
  features.v10.features.shaderInt64 = target.has_64_bit_integers;
  features.v10.features.shaderFloat64 = target.has_f64;
  features.v12.shaderInt8 = features.v12.storageBuffer8BitAccess = target.has_narrow_types;
  features.v10.features.shaderInt16 = features.v11.storageBuffer16BitAccess = target.has_narrow_types;
  const bool has_matrices = !target.matmul_instructions.empty();
  features.v12.shaderFloat16 = target.converts_f16 || has_matrices;
  features.sizes.subgroupSizeControl = features.sizes.computeFullSubgroups = target.subgroup_threads > 1;
  features.matrices.cooperativeMatrix = features.v12.vulkanMemoryModel = has_matrices;
  features.bfloat16.shaderBFloat16Type = features.bfloat16.shaderBFloat16CooperativeMatrix =
      target.matmul_instruction(DType::BF16, DType::BF16, DType::F32).has_value();
  const float priority = 0.5;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = hardware.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &features.v10,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = static_cast<uint32_t>(hardware.extensions.size()),
                                .ppEnabledExtensionNames = hardware.extensions.data()};
  VkDevice device = VK_NULL_HANDLE;
  check(vk().CreateDevice(hardware.handle, &info, nullptr, &device), text("open {}", hardware.info.description));
  return device;
}

}  // namespace tenun::vulkan
