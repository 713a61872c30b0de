#pragma once

#include "device/buffer_pool.h"

namespace tenun {

/// The process's own memory.
class HostMemory final : public Memory {
 public:
  HostMemory();

  std::shared_ptr<Buffer> allocate(size_t bytes) override;
  void upload(BufferView to, std::span<const std::byte> from) override;
  void download(std::span<std::byte> to, BufferView from) override;
  std::shared_ptr<Buffer> borrow(std::span<const std::byte> bytes, bool is_mapped) override;
  size_t capacity() const override { return capacity_; }

  /// A buffer that is the `size` bytes themselves, which nothing else may use any more.
  static std::shared_ptr<Buffer> adopt(std::shared_ptr<std::byte> bytes, size_t size);
  /// Where a view of a buffer from this class begins.
  static std::byte* address(BufferView view);

 private:
  size_t capacity_;
  BufferPool pool_;
};

}  // namespace tenun
