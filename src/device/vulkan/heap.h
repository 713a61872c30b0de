#pragma once

#include <map>
#include <set>

#include "device/buffer.h"
#include "device/vulkan/queue.h"

namespace tenun::vulkan {

/// One allocation of the driver's, with one buffer over all of it. It is freed once the work so far is done.
struct Block {
  enum class Place : uint8_t { Device, Host };

  /// Null when there is no room.
  static std::unique_ptr<Block> make(const std::shared_ptr<Queue>& queue, const Hardware& hardware, Place place,
                                     size_t bytes);
  ~Block();

  std::shared_ptr<Queue> queue;
  size_t bytes = 0;
  VkBuffer buffer = VK_NULL_HANDLE;
  VkDeviceMemory memory = VK_NULL_HANDLE;
  VkDeviceAddress address = 0;  ///< On the device.
  std::byte* mapped = nullptr;  ///< On the host, if that can see the block.
  bool is_cached = false;       ///< Whether it can, and reads it at full speed.
};

/// Where bytes lie.
struct Location {
  const Block* block;
  size_t offset;
};

/// Takes a view of a buffer that a Heap made.
Location locate(BufferView view);

/// Cuts buffers out of large blocks, since a driver may allow as few as 4,096 allocations. Work runs in order, so a
/// range is free as soon as its buffer is gone.
class Heap : public std::enable_shared_from_this<Heap> {
 public:
  Heap(std::shared_ptr<Queue> queue, Hardware hardware) : queue_(std::move(queue)), hardware_(std::move(hardware)) {}

  /// Null when there is no room.
  std::unique_ptr<Buffer> allocate(size_t bytes);

 private:
  friend Location locate(BufferView view);
  class Range;
  using Start = std::pair<const Block*, size_t>;
  using Gaps = std::map<Start, size_t>;

  std::unique_ptr<Buffer> take_gap(size_t bytes);
  void give_back(Start start, size_t bytes);
  void add_gap(Start start, size_t bytes);
  size_t remove_gap(Gaps::iterator gap);

  std::shared_ptr<Queue> queue_;
  Hardware hardware_;
  std::mutex mutex_;
  std::map<const Block*, std::unique_ptr<Block>> blocks_;
  Gaps gaps_;
  std::set<std::pair<size_t, Start>> gaps_by_size_;
};

}  // namespace tenun::vulkan
