#include "device/host_memory.h"

#include <algorithm>

#include "platform/system.h"

namespace tenun {
namespace {

/// The system's allocator keeps smaller blocks at hand itself.
constexpr size_t kLeastKept = size_t{32} << 10;

class HostBuffer final : public Buffer {
 public:
  explicit HostBuffer(size_t bytes) : Buffer(bytes), data_(static_cast<std::byte*>(allocate_memory(bytes))) {}
  ~HostBuffer() override {
    if (data_ != nullptr) free_memory(data_, bytes());
  }

  std::byte* data() const { return data_; }

 private:
  std::byte* data_;
};

std::unique_ptr<Buffer> make_buffer(size_t bytes) {
  auto buffer = std::make_unique<HostBuffer>(bytes);
  return buffer->data() == nullptr ? nullptr : std::move(buffer);
}

}  // namespace

HostMemory::HostMemory()
    : capacity_(physical_memory()),
      pool_(make_buffer,
            {.capacity = capacity_, .largest = capacity_, .least_kept = kLeastKept, .survives_fork = true}) {}

void HostMemory::upload(BufferView to, std::span<const std::byte> from) { std::ranges::copy(from, address(to)); }

void HostMemory::download(std::span<std::byte> to, BufferView from) {
  std::copy_n(address(from), to.size(), to.begin());
}

std::byte* HostMemory::address(BufferView view) { return static_cast<HostBuffer*>(view.buffer)->data() + view.offset; }

}  // namespace tenun
