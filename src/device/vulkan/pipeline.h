#pragma once

#include <string>
#include <string_view>

#include "device/device.h"
#include "device/submissions.h"
#include "device/vulkan/queue.h"

namespace tenun::vulkan {

/// A kernel's SPIR-V, and what the driver has saved of compiling it.
struct PipelineBinary {
  std::string_view spirv;
  std::string_view cache;

  static PipelineBinary from_bytes(std::string_view bytes);
  std::string to_bytes() const;
};

class Pipeline final : public Program {
 public:
  /// Throws DeviceError if the driver rejects it. Several threads may build pipelines at once.
  Pipeline(Queue& queue, const kernel::Kernel& kernel, const std::string& name, PipelineBinary binary,
           const Target& target, int64_t max_groups);
  ~Pipeline() override;
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  VkPipeline handle() const { return handle_; }
  const Workload& workload() const { return workload_; }
  size_t arguments() const { return arguments_; }
  /// For PipelineBinary::cache, if it was built without one. It can be taken once.
  std::string take_cache() { return std::move(cache_); }

  BufferView alarm;  ///< Follows the arguments, if the kernel has one.

 private:
  Queue& queue_;
  VkPipeline handle_ = VK_NULL_HANDLE;
  Workload workload_;
  size_t arguments_;
  std::string cache_;
};

}  // namespace tenun::vulkan
