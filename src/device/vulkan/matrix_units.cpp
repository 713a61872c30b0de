#include "device/vulkan/matrix_units.h"

#include <algorithm>
#include <bit>

namespace tenun::vulkan {
namespace {

struct MatrixProperties {
  int32_t sType = 1000506001;
  void* pNext = nullptr;
  uint32_t m = 0;
  uint32_t n = 0;
  uint32_t k = 0;
  int32_t left = 0;
  int32_t right = 0;
  int32_t sums = 0;
  int32_t result = 0;
  VkBool32 saturates = VK_FALSE;
  int32_t scope = 0;
};
using ListMatrices = VkResult(VKAPI_PTR*)(VkPhysicalDevice, uint32_t*, MatrixProperties*);

constexpr int32_t kFloat16 = 0;
constexpr int32_t kFloat32 = 1;
constexpr int32_t kBfloat16 = 1000141000;
constexpr int32_t kSubgroupScope = 3;

bool is_usable_side(uint32_t side) { return std::has_single_bit(side) && side >= 8 && side <= 32; }

}  // namespace

std::vector<MatmulInstruction> matrix_units(VkPhysicalDevice device, DType half, int64_t subgroup_threads) {
  const auto list = reinterpret_cast<ListMatrices>(
      vk().GetInstanceProcAddr(vk().instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  if (list == nullptr) return {};
  const int32_t factor = half == DType::F16 ? kFloat16 : kBfloat16;
  std::vector<MatmulInstruction> units;
  for (const MatrixProperties& each : enumerate<MatrixProperties>(list, device)) {
    const bool has_types =
        each.left == factor && each.right == factor && each.sums == kFloat32 && each.result == kFloat32;
    if (!has_types || each.saturates || each.scope != kSubgroupScope) continue;
    if (!is_usable_side(each.m) || !is_usable_side(each.n) || !is_usable_side(each.k)) continue;
    const MatmulInstruction unit{
        half, half, DType::F32, static_cast<int>(each.m), static_cast<int>(each.n), static_cast<int>(each.k)};
    // Each thread takes a whole vector of the sums.
    if (int64_t{unit.m} * unit.n >= 4 * subgroup_threads) units.push_back(unit);
  }
  std::ranges::stable_sort(units, std::greater(),
                           [](const MatmulInstruction& unit) { return unit.m * unit.n * unit.k; });
  return units;
}

}  // namespace tenun::vulkan
