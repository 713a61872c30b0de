#pragma once

#include <deque>
#include <optional>

#include "device/buffer_pool.h"
#include "device/metal/queue.h"

namespace tenun::metal {

struct GpuBuffer;

/// A GPU's buffers. With unified memory the host reads and writes them in place. Otherwise they are private to the GPU,
/// and transfers pass through shared ones.
class GpuMemory final : public Memory {
 public:
  GpuMemory(const Gpu& gpu, Queue& queue);

  std::shared_ptr<Buffer> allocate(size_t bytes) override { return pool_.take(bytes); }
  void upload(BufferView to, std::span<const std::byte> from) override;
  void download(std::span<std::byte> to, BufferView from) override;
  std::shared_ptr<Buffer> borrow(std::span<const std::byte> bytes, bool is_mapped) override;
  size_t capacity() const override { return gpu_.info.target.max_buffer_bytes; }

  void copy(BufferView to, BufferView from, size_t bytes);
  /// Makes a view an argument of the queue's next dispatch. The caller has an AutoreleasePool, and commits.
  void bind(BufferView view, size_t slot);

 private:
  /// Memory that only a command buffer still holds.
  struct Transient {
    uint64_t command_buffer;
    size_t bytes;
  };

  /// Null if there is no room.
  std::unique_ptr<GpuBuffer> make_buffer(size_t bytes, bool is_shared) const;
  std::unique_ptr<GpuBuffer> make_staging(size_t bytes) const;
  bool renew(GpuBuffer& buffer);
  void count_transient(size_t bytes);
  /// `from` is a BufferView or a few bytes of the host's.
  template <typename Source>
  void dispatch_copy(BufferView to, Source from, size_t bytes);

  const Gpu& gpu_;
  Queue& queue_;
  BufferPool pool_;
  std::shared_ptr<Buffer> blank_;  ///< In the place of an argument without elements.
  std::optional<Pipeline> copier_;
  std::deque<Transient> transients_;
  size_t transient_bytes_ = 0;
};

}  // namespace tenun::metal
