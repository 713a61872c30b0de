#pragma once

#include "device/buffer.h"

namespace tenun {

/// The process's own memory. Large blocks are pooled, since a loop asks for the same sizes again and again.
class HostMemory final : public Memory {
 public:
  HostMemory();

  std::shared_ptr<Buffer> allocate(size_t bytes) override;
  void upload(BufferView to, std::span<const std::byte> from) override;
  void download(std::span<std::byte> to, BufferView from) override;
  size_t capacity() const override { return capacity_; }

  /// Where a view of a buffer from this class begins.
  static std::byte* address(BufferView view);

 private:
  class Pool;
  class HostBuffer;

  std::shared_ptr<Pool> pool_;
  size_t capacity_;
};

}  // namespace tenun
