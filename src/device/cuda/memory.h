#pragma once

#include <array>
#include <memory>

#include "device/buffer_pool.h"
#include "device/cuda/context.h"

namespace tenun::cuda {

/// Where a view of a buffer from GpuMemory begins.
Address address_of(BufferView view);

/// A ring of pinned host memory, from which the GPU copies while the host goes on. An upload waits only when the ring
/// is full of bytes that the GPU has yet to take.
class Staging {
 public:
  explicit Staging(Context& context);
  ~Staging() { release(); }
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  void upload(Address to, std::span<const std::byte> from);

 private:
  static constexpr size_t kSectionBytes = size_t{2} << 20;

  void release();

  Context& context_;
  void* ring_ = nullptr;
  std::array<EventHandle, 16> emptied_ = {};  ///< For each section, recorded after the last copy out of it.
  size_t section_ = 0;
  size_t used_ = 0;
};

class GpuMemory final : public Memory {
 public:
  GpuMemory(const std::shared_ptr<Context>& context, size_t capacity);

  std::shared_ptr<Buffer> allocate(size_t bytes) override { return pool_.take(bytes); }
  void upload(BufferView to, std::span<const std::byte> from) override;
  void download(std::span<std::byte> to, BufferView from) override;
  size_t capacity() const override { return capacity_; }
  void copy(BufferView to, BufferView from, size_t bytes);

 private:
  std::shared_ptr<Context> context_;
  size_t capacity_;
  BufferPool pool_;
  Staging staging_;
};

}  // namespace tenun::cuda
