#pragma once

#include "device/vulkan/api.h"
#include "kernel/target.h"

/// VK_KHR_cooperative_matrix and VK_KHR_shader_bfloat16, which are younger than the headers of some systems.
namespace tenun::vulkan {

inline constexpr const char* kMatrixExtension = "VK_KHR_cooperative_matrix";
inline constexpr const char* kBfloat16Extension = "VK_KHR_shader_bfloat16";

struct MatrixFeatures {
  int32_t sType = 1000506000;
  void* pNext = nullptr;
  VkBool32 cooperativeMatrix = VK_FALSE;
  VkBool32 cooperativeMatrixRobustBufferAccess = VK_FALSE;
};

struct Bfloat16Features {
  int32_t sType = 1000141000;
  void* pNext = nullptr;
  VkBool32 shaderBFloat16Type = VK_FALSE;
  VkBool32 shaderBFloat16DotProduct = VK_FALSE;
  VkBool32 shaderBFloat16CooperativeMatrix = VK_FALSE;
};

/// The device's products of this half type into F32 that the schedules can use, the largest first. The device has the
/// first extension.
std::vector<MatmulInstruction> matrix_units(VkPhysicalDevice device, DType half, int64_t subgroup_threads);

}  // namespace tenun::vulkan
