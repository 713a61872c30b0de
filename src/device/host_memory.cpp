#include "device/host_memory.h"

#include <algorithm>

#include "platform/file_bytes.h"
#include "platform/system.h"
#include "platform/thread_pool.h"

namespace tenun {
namespace {

/// The system's allocator keeps smaller blocks at hand itself.
constexpr size_t kMinKept = size_t{32} << 10;

/// Up to here, counting a buffer and aligning it take longer than computing it.
constexpr size_t kMaxTiny = 1024;

/// Smaller arrays are copied, which aligns them.
constexpr size_t kMinBorrowed = size_t{64} << 10;

class HostBuffer : public Buffer {
 public:
  HostBuffer(size_t bytes, std::byte* data) : Buffer(bytes), data_(data) {}

  std::byte* data() const { return data_; }

 private:
  std::byte* data_;
};

class OwnBuffer final : public HostBuffer {
 public:
  explicit OwnBuffer(size_t bytes) : HostBuffer(bytes, static_cast<std::byte*>(allocate_memory(bytes))) {}
  ~OwnBuffer() override {
    if (data() != nullptr) free_memory(data(), capacity());
  }
};

class TinyBuffer final : public HostBuffer {
 public:
  explicit TinyBuffer(size_t bytes) : HostBuffer(bytes, static_cast<std::byte*>(operator new(bytes))) {}
  ~TinyBuffer() override { operator delete(data()); }
};

/// It may begin at any byte, as the tensors in a file do. The processors that Tenun runs on load from anywhere.
class BorrowedBuffer final : public HostBuffer {
 public:
  BorrowedBuffer(std::span<const std::byte> bytes, bool is_mapped)
      : HostBuffer(bytes.size(), const_cast<std::byte*>(bytes.data())), is_mapped_(is_mapped) {}

  void set_aside() const override {
    if (is_mapped_) release_mapped({data(), bytes()});
  }

 private:
  bool is_mapped_;
};

class AdoptedBuffer final : public HostBuffer {
 public:
  AdoptedBuffer(std::shared_ptr<std::byte> bytes, size_t size)
      : HostBuffer(size, bytes.get()), owner_(std::move(bytes)) {}

 private:
  std::shared_ptr<std::byte> owner_;
};

std::unique_ptr<Buffer> make_buffer(size_t bytes) {
  auto buffer = std::make_unique<OwnBuffer>(bytes);
  return buffer->data() == nullptr ? nullptr : std::move(buffer);
}

}  // namespace

HostMemory::HostMemory()
    : capacity_(physical_memory()),
      pool_(make_buffer, {.capacity = capacity_, .largest = capacity_, .min_kept = kMinKept, .survives_fork = true}) {}

std::shared_ptr<Buffer> HostMemory::allocate(size_t bytes) {
  return bytes <= kMaxTiny ? std::make_shared<TinyBuffer>(bytes) : pool_.take(bytes);
}

void HostMemory::upload(BufferView to, std::span<const std::byte> from) { parallel_copy(from, address(to)); }

void HostMemory::download(std::span<std::byte> to, BufferView from) {
  parallel_copy({address(from), to.size()}, to.data());
}

std::shared_ptr<Buffer> HostMemory::borrow(std::span<const std::byte> bytes, bool is_mapped) {
  if (bytes.size() < kMinBorrowed) return Memory::borrow(bytes, is_mapped);
  return std::make_shared<BorrowedBuffer>(bytes, is_mapped);
}

std::shared_ptr<Buffer> HostMemory::adopt(std::shared_ptr<std::byte> bytes, size_t size) {
  return std::make_shared<AdoptedBuffer>(std::move(bytes), size);
}

std::byte* HostMemory::address(BufferView view) { return static_cast<HostBuffer*>(view.buffer)->data() + view.offset; }

}  // namespace tenun
