#pragma once

#include <functional>
#include <memory>

#include "device/buffer.h"

namespace tenun {

/// Keeps released buffers by size, since a loop asks for the same sizes again and again. Work runs in order, so a
/// buffer can be handed out again while earlier work on it is under way.
///
/// While less than half of the device is in use, sizes that change are provided for too: a buffer serves down to half
/// its size, and one that replaces a slightly smaller one grows to a power of two, as a cache of keys and values needs.
class BufferPool {
 public:
  /// Gives null when the device has no room.
  using Allocate = std::function<std::unique_ptr<Buffer>(size_t bytes)>;

  struct Options {
    size_t capacity = 0;  ///< Of the device.
    size_t largest = 0;   ///< Of one buffer.
    size_t min_kept = 0;  ///< Smaller buffers are cheap to come by.
    /// Otherwise, a forked child abandons the buffers that it inherited rather than call their driver.
    bool survives_fork = false;
  };

  BufferPool(Allocate allocate, Options options);

  /// The result points to a buffer that `allocate` made. Throws OutOfMemoryError, which gives the sizes.
  std::shared_ptr<Buffer> take(size_t bytes);

 private:
  class Shelf;

  Allocate allocate_;
  Options options_;
  std::shared_ptr<Shelf> shelf_;
};

/// The most bytes that any one pool of this process has had in use at once.
size_t peak_pool_bytes();

}  // namespace tenun
