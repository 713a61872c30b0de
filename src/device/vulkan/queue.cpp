#include "device/vulkan/queue.h"

#include <cstdlib>
#include <utility>

#include "emit/c_source.h"
#include "platform/error.h"
#include "platform/system.h"

namespace tenun::vulkan {
namespace {

/// Bounds the command buffers and the retired memory that a program which never reads a result can pile up.
constexpr Ticket kMaxUnderWay = 256;
constexpr uint64_t kNanosecondsAtExit = 30'000'000'000;

}  // namespace

void add_barrier(VkCommandBuffer commands, bool for_host) {
  constexpr VkPipelineStageFlags kStages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  constexpr VkAccessFlags kAll = kWrites | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;
  constexpr VkAccessFlags kOfHost = VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT;
  const VkMemoryBarrier barrier{
      .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER, .srcAccessMask = kWrites, .dstAccessMask = for_host ? kOfHost : kAll};
  vk().CmdPipelineBarrier(commands, kStages, for_host ? VkPipelineStageFlags{VK_PIPELINE_STAGE_HOST_BIT} : kStages, 0,
                          1, &barrier, 0, nullptr, 0, nullptr);
}

Queue::Queue(const Hardware& hardware)
    : forks_(fork_count()), uses_all_buffers_(hardware.uses_all_buffers), device_(create_device(hardware)) {
  vk().GetDeviceQueue(device_, hardware.queue_family, 0, &queue_);
  const VkSemaphoreTypeCreateInfo timeline{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                           .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  const VkSemaphoreCreateInfo semaphore{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, .pNext = &timeline};
  const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                     .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                     .queueFamilyIndex = hardware.queue_family};
  const VkPushConstantRange constants{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(ShaderConstants)};
  const VkPipelineLayoutCreateInfo layout{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                          .pushConstantRangeCount = 1,
                                          .pPushConstantRanges = &constants};
  try {
    check(vk().CreateSemaphore(device_, &semaphore, nullptr, &progress_), "create a semaphore");
    check(vk().CreateCommandPool(device_, &pool, nullptr, &pool_), "create a command pool");
    check(vk().CreatePipelineLayout(device_, &layout, nullptr, &layout_), "create a pipeline layout");
  } catch (...) {
    destroy();
    throw;
  }
}

Queue::~Queue() {
  if (!is_inherited()) destroy();
}

void Queue::destroy() {
  vk().DeviceWaitIdle(device_);
  release_until(UINT64_MAX);
  vk().DestroyCommandPool(device_, pool_, nullptr);
  vk().DestroyPipelineLayout(device_, layout_, nullptr);
  vk().DestroySemaphore(device_, progress_, nullptr);
  vk().DestroyDevice(device_, nullptr);
}

bool Queue::is_inherited() const { return fork_count() != forks_; }

void Queue::insist(VkResult result, std::string_view action) {
  try {
    if (failure_.empty()) return check(result, action);
  } catch (const Error& error) {
    failure_ = error.what();
  }
  throw DeviceError("{}", failure_);
}

VkCommandBuffer Queue::begin(VkCommandBufferUsageFlags usage) {
  if (spare_.empty()) {
    const VkCommandBufferAllocateInfo info{
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool_, .commandBufferCount = 1};
    VkCommandBuffer fresh = VK_NULL_HANDLE;
    check(vk().AllocateCommandBuffers(device_, &info, &fresh), "allocate a command buffer");
    spare_.push_back(fresh);
  }
  VkCommandBuffer commands = spare_.back();
  spare_.pop_back();
  const VkCommandBufferBeginInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, .flags = usage};
  check(vk().BeginCommandBuffer(commands, &info), "begin a command buffer");
  return commands;
}

void Queue::recycle(VkCommandBuffer commands) {
  retire([this, commands] { spare_.push_back(commands); });
}

void Queue::copy(VkBuffer to, VkBuffer from, VkBufferCopy region) {
  insist(VK_SUCCESS, "copy");
  if (copies_ == VK_NULL_HANDLE) copies_ = begin(VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT);
  latest_ = submitted_ + 1;
  add_barrier(copies_);
  vk().CmdCopyBuffer(copies_, from, to, 1, &region);
}

void Queue::submit(VkCommandBuffer commands) {
  insist(VK_SUCCESS, "submit work");
  std::array<VkCommandBuffer, 2> buffers = {};
  uint32_t count = 0;
  if (copies_ != VK_NULL_HANDLE) {
    if (commands == VK_NULL_HANDLE) add_barrier(copies_, true);
    insist(vk().EndCommandBuffer(copies_), "record copies");
    buffers[count++] = copies_;
    recycle(std::exchange(copies_, VK_NULL_HANDLE));
  }
  if (commands != VK_NULL_HANDLE) buffers[count++] = commands;
  if (count == 0) return;
  const Ticket ticket = latest_ = submitted_ + 1;
  const VkTimelineSemaphoreSubmitInfo timeline{.sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                               .signalSemaphoreValueCount = 1,
                                               .pSignalSemaphoreValues = &ticket};
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .pNext = &timeline,
                          .commandBufferCount = count,
                          .pCommandBuffers = buffers.data(),
                          .signalSemaphoreCount = 1,
                          .pSignalSemaphores = &progress_};
  insist(vk().QueueSubmit(queue_, 1, &info, VK_NULL_HANDLE), "submit work");
  submitted_ = ticket;
  if (const Ticket old = ticket - std::min(ticket, kMaxUnderWay); !is_done(old)) wait(old);
}

bool Queue::is_done(Ticket ticket) {
  Ticket done = 0;
  insist(vk().GetSemaphoreCounterValue(device_, progress_, &done), "follow its work");
  release_until(done);
  return done >= ticket;
}

VkResult Queue::wait_for(Ticket ticket, uint64_t nanoseconds) const {
  const VkSemaphoreWaitInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                 .semaphoreCount = 1,
                                 .pSemaphores = &progress_,
                                 .pValues = &ticket};
  return vk().WaitSemaphores(device_, &info, nanoseconds);
}

void Queue::wait(Ticket ticket) {
  insist(VK_SUCCESS, "finish its work");
  if (ticket > submitted_) submit();
  // A wait may succeed on a lost device, which the look at the counter then tells.
  do {
    insist(wait_for(ticket, UINT64_MAX), "finish its work");
  } while (!is_done(ticket));
}

void Queue::retire(std::function<void()> release) {
  if (is_inherited()) return;
  const std::scoped_lock lock(mutex_);
  retired_.emplace_back(latest_, std::move(release));
}

void Queue::retire(VkBuffer buffer, VkDeviceMemory memory) {
  retire([this, buffer, memory] {
    if (uses_all_buffers_) wait_for(submitted_, UINT64_MAX);
    vk().DestroyBuffer(device_, buffer, nullptr);
    vk().FreeMemory(device_, memory, nullptr);
  });
}

void Queue::release_until(Ticket done) {
  const std::scoped_lock lock(mutex_);
  for (; !retired_.empty() && retired_.front().first <= done; retired_.pop_front()) retired_.front().second();
}

void Queue::guard_exit(const std::shared_ptr<Queue>& queue) {
  struct Guarded {
    std::mutex mutex;
    std::vector<std::weak_ptr<Queue>> open;
    std::vector<std::shared_ptr<Queue>> kept;
  };
  static Guarded& guarded = *new Guarded;
  const std::scoped_lock lock(guarded.mutex);
  std::erase_if(guarded.open, [](const auto& each) { return each.expired(); });
  guarded.open.push_back(queue);
  std::atexit([] {
    const std::unique_lock exit_lock(guarded.mutex, std::try_to_lock);
    if (!exit_lock) return;
    for (const std::weak_ptr<Queue>& each : std::exchange(guarded.open, {})) {
      const std::shared_ptr<Queue>& kept = guarded.kept.emplace_back(each.lock());
      if (kept && !kept->is_inherited()) kept->wait_for(kept->submitted_, kNanosecondsAtExit);
    }
  });
}

}  // namespace tenun::vulkan
