#include "device/buffer_pool.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <list>
#include <map>
#include <mutex>

#include "platform/error.h"
#include "platform/system.h"

namespace tenun {
namespace {

std::atomic<size_t> peak_bytes = 0;

}  // namespace

/// Idle buffers, oldest out first, and never more bytes than twice those in use plus a floor. It does not wait for its
/// lock, which a forked child could inherit closed: when contended, it leaves the work to the device.
class BufferPool::Shelf {
 public:
  explicit Shelf(const Options& options) : options_(options) {}
  ~Shelf() {
    if (!is_inherited()) return;
    for (Idle& idle : by_age_) std::ignore = idle.buffer.release();
  }

  std::unique_ptr<Buffer> take(size_t bytes, size_t max_bytes) {
    if (bytes < options_.min_kept) return nullptr;
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return nullptr;
    const auto found = by_size_.lower_bound({bytes, 0});
    return found == by_size_.end() || found->first.first > max_bytes ? nullptr : remove(found);
  }

  /// Frees an idle buffer that is a little too small, and says whether there was one.
  bool drop_outgrown(size_t bytes) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return false;
    const auto found = by_size_.lower_bound({bytes - bytes / 8, 0});
    return found != by_size_.end() && found->first.first < bytes && remove(found);
  }

  void give(Buffer* released) {
    if (is_inherited()) return;
    std::unique_ptr<Buffer> buffer(released);
    const size_t bytes = buffer->capacity();
    in_use -= bytes;
    if (bytes < options_.min_kept || buffer->is_retired()) return;
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    const std::pair key(bytes, reinterpret_cast<uintptr_t>(released));
    by_age_.push_back({std::move(buffer), by_size_.end()});
    by_age_.back().entry = by_size_.emplace(key, std::prev(by_age_.end())).first;
    idle_bytes_ += bytes;
    shrink(std::min(2 * in_use + kFloor, options_.capacity / 8));
  }

  void clear() {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) shrink(0);
  }

  std::atomic<size_t> in_use = 0;

 private:
  static constexpr size_t kFloor = size_t{64} << 20;

  struct Idle;
  /// Buffers of one size leave in a fixed order, so a loop's kernels keep their arguments, which spares a driver work.
  using IdleBySize = std::map<std::pair<size_t, uintptr_t>, std::list<Idle>::iterator>;
  struct Idle {
    std::unique_ptr<Buffer> buffer;
    IdleBySize::iterator entry;
  };

  bool is_inherited() const { return !options_.survives_fork && fork_count() != forks_; }

  std::unique_ptr<Buffer> remove(IdleBySize::iterator entry) {
    std::unique_ptr<Buffer> buffer = std::move(entry->second->buffer);
    idle_bytes_ -= buffer->capacity();
    by_age_.erase(entry->second);
    by_size_.erase(entry);
    return buffer;
  }

  void shrink(size_t limit) {
    while (idle_bytes_ > limit) remove(by_age_.front().entry);
  }

  Options options_;
  int forks_ = fork_count();
  std::mutex mutex_;
  std::list<Idle> by_age_;
  IdleBySize by_size_;
  size_t idle_bytes_ = 0;
};

BufferPool::BufferPool(Allocate allocate, Options options)
    : allocate_(std::move(allocate)), options_(options), shelf_(std::make_shared<Shelf>(options)) {}

std::shared_ptr<Buffer> BufferPool::take(size_t bytes) {
  if (bytes > options_.largest) {
    throw OutOfMemoryError("out of memory: cannot allocate {} bytes; one buffer on the device takes at most {}", bytes,
                           options_.largest);
  }
  const bool is_roomy = shelf_->in_use + bytes < options_.capacity / 2;
  std::unique_ptr<Buffer> buffer = shelf_->take(bytes, is_roomy ? 2 * bytes : bytes);
  const bool grows = !buffer && is_roomy && bytes >= options_.min_kept && shelf_->drop_outgrown(bytes);
  // Some drivers promise more than they have, and fail only when the memory is first used.
  const bool fits = shelf_->in_use + bytes <= options_.capacity;
  if (!buffer && fits) buffer = allocate_(grows ? std::min(std::bit_ceil(bytes), options_.largest) : bytes);
  if (!buffer && fits) {
    shelf_->clear();
    buffer = allocate_(bytes);
  }
  if (!buffer) {
    throw OutOfMemoryError("out of memory: cannot allocate {} bytes; Tenun holds {} of the device's {}", bytes,
                           shelf_->in_use.load(), options_.capacity);
  }
  buffer->bytes_ = bytes;
  if (const size_t held = shelf_->in_use += buffer->capacity(); held > peak_bytes) peak_bytes = held;
  return {buffer.release(), [shelf = shelf_](Buffer* released) { shelf->give(released); }};
}

size_t peak_pool_bytes() { return peak_bytes; }

}  // namespace tenun
