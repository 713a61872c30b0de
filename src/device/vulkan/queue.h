#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "device/vulkan/hardware.h"

namespace tenun::vulkan {

/// Counts a queue's submissions from 1.
using Ticket = uint64_t;

/// A logical device whose commands run one after the other. It lives as long as anything that was made on it. Only
/// `retire` may overlap other calls. Once work has been lost, all that submits or waits throws DeviceError.
class Queue {
 public:
  explicit Queue(const Hardware& hardware);
  ~Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  VkDevice device() const { return device_; }
  /// That of every pipeline: ShaderConstants, and no descriptors.
  VkPipelineLayout layout() const { return layout_; }

  /// An empty command buffer, which goes back through `recycle`.
  VkCommandBuffer begin(VkCommandBufferUsageFlags usage);
  void recycle(VkCommandBuffer commands);

  /// Joins the next submission.
  void copy(VkBuffer to, VkBuffer from, VkBufferCopy region);
  /// Submits the copies, and then `commands`, if there are any. Those end with a barrier for the host, which may then
  /// use any mapped memory while no work is under way. This waits only when the device is far behind.
  void submit(VkCommandBuffer commands = VK_NULL_HANDLE);

  /// What is done once all work so far is.
  Ticket latest() const { return latest_; }
  /// Also runs what was retired and is now due.
  bool is_done(Ticket ticket);
  void wait(Ticket ticket);
  void wait() { wait(latest_); }

  /// Calls `release`, which must not own the queue, once all work so far is done.
  void retire(std::function<void()> release);
  /// Frees both, once no work can use them.
  void retire(VkBuffer buffer, VkDeviceMemory memory);

  /// Drivers take themselves apart as the process exits, in no order with the owners of devices. So before they do,
  /// this queue finishes its work, and is then never destroyed. The driver should have done some work by now.
  static void guard_exit(const std::shared_ptr<Queue>& queue);

 private:
  bool is_inherited() const;
  VkResult wait_for(Ticket ticket, uint64_t nanoseconds) const;
  /// For the calls whose failure loses work.
  void insist(VkResult result, std::string_view action);
  void release_until(Ticket done);
  void destroy();

  int forks_;
  bool uses_all_buffers_;
  VkDevice device_;
  VkQueue queue_ = VK_NULL_HANDLE;
  VkSemaphore progress_ = VK_NULL_HANDLE;
  VkCommandPool pool_ = VK_NULL_HANDLE;
  VkPipelineLayout layout_ = VK_NULL_HANDLE;
  VkCommandBuffer copies_ = VK_NULL_HANDLE;
  std::vector<VkCommandBuffer> spare_;
  std::atomic<Ticket> latest_ = 0;
  std::atomic<Ticket> submitted_ = 0;
  std::string failure_;

  std::mutex mutex_;
  std::deque<std::pair<Ticket, std::function<void()>>> retired_;
};

/// Makes what follows wait for every earlier copy and dispatch on the queue, and see what they wrote.
void add_barrier(VkCommandBuffer commands, bool for_host = false);

}  // namespace tenun::vulkan
