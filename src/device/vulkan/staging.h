#pragma once

#include "device/vulkan/heap.h"

namespace tenun::vulkan {

/// Moves bytes to and from the device through blocks that the host can see. An upload waits only if the device has yet
/// to take a great many earlier bytes. Where the host can see the device's own blocks, it reads them in place, and
/// writes them in place while the device is idle.
class Staging {
 public:
  Staging(std::shared_ptr<Queue> queue, Hardware hardware) : queue_(std::move(queue)), hardware_(std::move(hardware)) {}

  void upload(Location to, std::span<const std::byte> from);
  void download(std::span<std::byte> to, Location from);

 private:
  struct Tray {
    std::unique_ptr<Block> block;
    size_t used = 0;
    Ticket last_use = 0;
  };

  /// Room that no work under way touches, for at most one tray's bytes.
  Location reserve(size_t bytes);
  void change_tray();

  std::shared_ptr<Queue> queue_;
  Hardware hardware_;
  std::deque<Tray> trays_;  ///< The last is being filled, and the first was used longest ago.
};

}  // namespace tenun::vulkan
