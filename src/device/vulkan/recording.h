#pragma once

#include "device/vulkan/pipeline.h"

namespace tenun::vulkan {

/// A command buffer for each submission, recorded once. Its kernels find their arguments in a table on the device, and
/// a launch changes that by an upload, which takes its turn after the launches that are still under way.
class Recording final : public Sequence {
 public:
  Recording(std::shared_ptr<Queue> queue, Memory& memory, std::span<const Program* const> programs,
            const Dependencies& dependencies);
  ~Recording() override;
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  void launch(std::span<const BufferView> arguments) override;

 private:
  void dispatch(const Pipeline& pipeline, size_t first_entry, TaskRange range);

  std::shared_ptr<Queue> queue_;
  Memory& memory_;
  std::vector<VkDeviceAddress> entries_;
  std::vector<size_t> entry_of_argument_;
  bool is_stale_ = true;
  std::shared_ptr<Buffer> table_;
  std::vector<VkCommandBuffer> commands_;
};

}  // namespace tenun::vulkan
