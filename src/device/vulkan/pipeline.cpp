#include "device/vulkan/pipeline.h"

#include <cstring>

#include "emit/c_source.h"
#include "platform/text.h"

namespace tenun::vulkan {
namespace {

class PipelineCache {
 public:
  PipelineCache(VkDevice device, std::string_view saved) : device_(device) {
    const std::string aligned(saved);
    const VkPipelineCacheCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                         .initialDataSize = aligned.size(),
                                         .pInitialData = aligned.data()};
    check(vk().CreatePipelineCache(device_, &info, nullptr, &handle_), "create a pipeline cache");
  }
  ~PipelineCache() { vk().DestroyPipelineCache(device_, handle_, nullptr); }
  PipelineCache(const PipelineCache&) = delete;
  PipelineCache& operator=(const PipelineCache&) = delete;

  VkPipelineCache handle() const { return handle_; }

  /// Empty if the driver gives nothing.
  std::string save() const {
    size_t size = 0;
    if (vk().GetPipelineCacheData(device_, handle_, &size, nullptr) != VK_SUCCESS) return {};
    std::string bytes(size, '\0');
    if (vk().GetPipelineCacheData(device_, handle_, &size, bytes.data()) != VK_SUCCESS) return {};
    bytes.resize(size);
    return bytes;
  }

 private:
  VkDevice device_;
  VkPipelineCache handle_ = VK_NULL_HANDLE;
};

VkShaderModule create_module(VkDevice device, std::string_view spirv, const std::string& name) {
  std::vector<uint32_t> words(spirv.size() / sizeof(uint32_t));
  const VkShaderModuleCreateInfo info{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = words.size() * sizeof(uint32_t),
                                      .pCode = words.data()};
  std::memcpy(words.data(), spirv.data(), info.codeSize);
  VkShaderModule module = VK_NULL_HANDLE;
  check(vk().CreateShaderModule(device, &info, nullptr, &module), text("load kernel {}", name));
  return module;
}

}  // namespace

PipelineBinary PipelineBinary::from_bytes(std::string_view bytes) {
  uint64_t length = 0;
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&length), sizeof length));
  return {bytes.substr(0, length), bytes.substr(length)};
}

std::string PipelineBinary::to_bytes() const {
  const uint64_t length = spirv.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(spirv).append(cache);
}

Pipeline::Pipeline(Queue& queue, const kernel::Kernel& kernel, const std::string& name, PipelineBinary binary,
                   const Target& target, int64_t max_groups)
    : queue_(queue), workload_(kernel, target), arguments_(argument_count(kernel)) {
  workload_.max_launch_tasks = max_groups;
  const PipelineCache cache(queue.device(), binary.cache);
  VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                   .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                             .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                             .module = create_module(queue.device(), binary.spirv, name),
                                             .pName = "main"},
                                   .layout = queue.layout()};
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT subgroups{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT,
      .requiredSubgroupSize = static_cast<uint32_t>(target.subgroup_threads)};
  if (uses_subgroups(kernel)) {
    info.stage.pNext = &subgroups;
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
  }
  const VkResult result = vk().CreateComputePipelines(queue.device(), cache.handle(), 1, &info, nullptr, &handle_);
  vk().DestroyShaderModule(queue.device(), info.stage.module, nullptr);
  check(result, text("compile kernel {}", name));
  if (binary.cache.empty()) cache_ = cache.save();
}

Pipeline::~Pipeline() {
  queue_.retire([device = queue_.device(), pipeline = handle_] { vk().DestroyPipeline(device, pipeline, nullptr); });
}

}  // namespace tenun::vulkan
