#include "device/host_memory.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <map>
#include <mutex>

#include "platform/error.h"
#include "platform/system.h"

namespace tenun {

/// Keeps freed blocks by exact size, oldest out first, and never more bytes than twice those still in use plus a floor.
/// It does not wait for its lock, which a forked child could inherit closed: when contended it goes to the system.
class HostMemory::Pool {
 public:
  ~Pool() { shrink(0); }

  void* take(size_t bytes) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    const bool pooled = lock && bytes >= kSmallest;
    void* memory = nullptr;
    if (const auto found = pooled ? by_size_.find(bytes) : Sizes::iterator(); pooled && found != by_size_.end()) {
      memory = remove(found);
    } else {
      memory = allocate_memory(bytes);
    }
    if (memory == nullptr && lock) {
      shrink(0);
      memory = allocate_memory(bytes);
    }
    if (memory != nullptr) in_use_ += bytes;
    return memory;
  }

  void give(void* memory, size_t bytes) {
    in_use_ -= bytes;
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || bytes < kSmallest) return free_memory(memory, bytes);
    by_age_.push_back({memory, by_size_.end()});
    by_age_.back().entry = by_size_.emplace(bytes, std::prev(by_age_.end()));
    idle_ += bytes;
    shrink(std::min(2 * in_use_ + kFloor, kCeiling));
  }

  size_t in_use() const { return in_use_; }

 private:
  static constexpr size_t kSmallest = size_t{32} << 10;
  static constexpr size_t kFloor = size_t{64} << 20;
  static constexpr size_t kCeiling = size_t{1} << 30;

  struct Block;
  using Sizes = std::multimap<size_t, std::list<Block>::iterator>;
  struct Block {
    void* memory;
    Sizes::iterator entry;
  };

  void* remove(Sizes::iterator entry) {
    void* memory = entry->second->memory;
    idle_ -= entry->first;
    by_age_.erase(entry->second);
    by_size_.erase(entry);
    return memory;
  }

  void shrink(size_t limit) {
    while (idle_ > limit) {
      const size_t bytes = by_age_.front().entry->first;
      free_memory(remove(by_age_.front().entry), bytes);
    }
  }

  std::mutex mutex_;
  std::list<Block> by_age_;
  Sizes by_size_;
  size_t idle_ = 0;
  std::atomic<size_t> in_use_ = 0;
};

class HostMemory::HostBuffer final : public Buffer {
 public:
  HostBuffer(std::shared_ptr<Pool> pool, size_t bytes)
      : Buffer(bytes), pool_(std::move(pool)), data_(static_cast<std::byte*>(pool_->take(bytes))) {}
  ~HostBuffer() override {
    if (data_ != nullptr) pool_->give(data_, bytes());
  }

  std::byte* data() const { return data_; }

 private:
  std::shared_ptr<Pool> pool_;
  std::byte* data_;
};

HostMemory::HostMemory() : pool_(std::make_shared<Pool>()), capacity_(physical_memory()) {}

std::shared_ptr<Buffer> HostMemory::allocate(size_t bytes) {
  if (bytes <= capacity_) {
    auto buffer = std::make_shared<HostBuffer>(pool_, bytes);
    if (buffer->data() != nullptr) return buffer;
  }
  throw OutOfMemoryError("out of memory: cannot allocate {} bytes; Tenun holds {} of the machine's {}", bytes,
                         pool_->in_use(), capacity_);
}

void HostMemory::upload(BufferView to, std::span<const std::byte> from) { std::ranges::copy(from, address(to)); }

void HostMemory::download(std::span<std::byte> to, BufferView from) {
  std::copy_n(address(from), to.size(), to.begin());
}

std::byte* HostMemory::address(BufferView view) { return static_cast<HostBuffer*>(view.buffer)->data() + view.offset; }

}  // namespace tenun
