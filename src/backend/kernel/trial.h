#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "device/device.h"
#include "schedule/nest/nest.h"

namespace tenun {

/// Times programs of one nest on made-up arguments.
class Trial {
 public:
  using Seconds = std::chrono::duration<double>;

  /// Throws OutOfMemoryError if the arguments do not fit.
  Trial(Device& device, const Nest& nest, std::span<const int64_t> sizes = {});

  /// The time of one launch. It gives up on precision once that is clearly above `rival`, or when `budget` is spent.
  Seconds time(const Program& program, Seconds rival, Seconds budget);

 private:
  Device& device_;
  std::vector<std::shared_ptr<Buffer>> buffers_;
};

}  // namespace tenun
