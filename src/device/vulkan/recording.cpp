#include "device/vulkan/recording.h"

#include <algorithm>
#include <utility>

#include "device/vulkan/heap.h"
#include "emit/c_source.h"

namespace tenun::vulkan {
namespace {

VkDeviceAddress address_of(BufferView view) {
  if (view.buffer == nullptr) return 0;
  const auto [block, offset] = locate(view);
  return block->address + offset;
}

}  // namespace

Recording::Recording(std::shared_ptr<Queue> queue, Memory& memory, std::span<const Program* const> programs,
                     const Dependencies& dependencies)
    : queue_(std::move(queue)), memory_(memory) {
  std::vector<size_t> first_entries;
  std::vector<Workload> workloads;
  for (const Program* program : programs) {
    const auto& pipeline = static_cast<const Pipeline&>(*program);
    workloads.push_back(pipeline.workload());
    first_entries.push_back(entries_.size());
    for (size_t argument = 0; argument < pipeline.arguments(); ++argument) {
      entry_of_argument_.push_back(entries_.size());
      entries_.push_back(0);
    }
    if (pipeline.alarm.buffer != nullptr) entries_.push_back(address_of(pipeline.alarm));
  }
  table_ = memory_.allocate(entries_.size() * sizeof(VkDeviceAddress));
  for (const Submission& submission : split_into_submissions(workloads)) {
    commands_.push_back(queue_->begin(VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT));
    int barrier_at = -1;  // The program before which the last barrier stands.
    for (const TaskRange& range : submission) {
      const auto is_unfenced = [&](int earlier) { return earlier >= barrier_at; };
      if (barrier_at < 0 || std::ranges::any_of(dependencies[range.program], is_unfenced)) {
        add_barrier(commands_.back());
        barrier_at = static_cast<int>(range.program);
      }
      dispatch(static_cast<const Pipeline&>(*programs[range.program]), first_entries[range.program], range);
    }
    add_barrier(commands_.back(), true);
    check(vk().EndCommandBuffer(commands_.back()), "record launches");
  }
}

Recording::~Recording() {
  for (VkCommandBuffer commands : commands_) queue_->recycle(commands);
}

void Recording::launch(std::span<const BufferView> arguments) {
  for (size_t argument = 0; argument < arguments.size(); ++argument) {
    const VkDeviceAddress address = address_of(arguments[argument]);
    is_stale_ |= std::exchange(entries_[entry_of_argument_[argument]], address) != address;
  }
  if (is_stale_) memory_.upload({table_.get()}, std::as_bytes(std::span(entries_)));
  is_stale_ = false;
  for (VkCommandBuffer commands : commands_) queue_->submit(commands);
}

void Recording::dispatch(const Pipeline& pipeline, size_t first_entry, TaskRange range) {
  VkCommandBuffer commands = commands_.back();
  const ShaderConstants constants{address_of({table_.get(), first_entry * sizeof(VkDeviceAddress)}),
                                  static_cast<uint64_t>(range.first)};
  vk().CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle());
  vk().CmdPushConstants(commands, queue_->layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(constants), &constants);
  vk().CmdDispatch(commands, range.count, 1, 1);
}

}  // namespace tenun::vulkan
