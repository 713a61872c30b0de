#include "frontend/torch/storage_variable.h"

#include <c10/core/CachingDeviceAllocator.h>

#include <algorithm>
#include <vector>

#include "frontend/torch/errors.h"
#include "frontend/torch/storage.h"
#include "platform/error.h"
#include "platform/system.h"
#include "record/recorder.h"

namespace tenun::bridge {
namespace {

struct Allocation final : StorageVariable {
  void* address = nullptr;
  size_t bytes = 0;
  size_t place = 0;  ///< Among the live ones.
};

/// Its counters are of the bytes of live storages, whether or not their values have been computed.
class StorageAllocator final : public c10::DeviceAllocator {
 public:
  static StorageAllocator& instance() {
    // Never destroyed: storages may outlive the static objects.
    static auto* const allocator = [] {
      const auto unlock = [] { instance().mutex_.unlock(); };
      at_fork([] { instance().mutex_.lock(); }, unlock, unlock);
      return new StorageAllocator;
    }();
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    with_torch_errors([&] { Recorder::instance().check_capacity(bytes); });
    auto made = std::make_shared<Allocation>();
    const std::scoped_lock lock(mutex_);
    Allocation& allocation = *live_.emplace_back(std::move(made));
    // Libraries compare ranges of addresses to find shared memory, so each storage gets a range of its own.
    if (bytes > 0) allocation.address = reinterpret_cast<void*>(next_address_);  // NOLINT(performance-no-int-to-ptr)
    next_address_ += round_up(static_cast<int64_t>(bytes), 64);
    allocation.bytes = bytes;
    allocation.place = live_.size() - 1;
    storages_.increase(1);
    bytes_.increase(bytes);
    return {allocation.address, &allocation, release, kDevice};
  }

  void copy_data(void* /*to*/, const void* /*from*/, size_t /*bytes*/) const override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "the memory of a tensor on tenun cannot be reached through a pointer");
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex /*index*/) override {
    const std::scoped_lock lock(mutex_);
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocation[0] = stats.active[0] = storages_;
    stats.allocated_bytes[0] = stats.reserved_bytes[0] = stats.active_bytes[0] = stats.requested_bytes[0] = bytes_;
    return stats;
  }

  void resetAccumulatedStats(c10::DeviceIndex /*index*/) override {
    const std::scoped_lock lock(mutex_);
    storages_.reset_accumulated();
    bytes_.reset_accumulated();
  }

  void resetPeakStats(c10::DeviceIndex /*index*/) override {
    const std::scoped_lock lock(mutex_);
    storages_.reset_peak();
    bytes_.reset_peak();
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex /*index*/) override {
    const size_t capacity = Recorder::instance().capacity();
    const std::scoped_lock lock(mutex_);
    return {capacity - std::min<size_t>(capacity, bytes_.current), capacity};
  }

  StorageVariable& find(const c10::Storage& storage) {
    if (auto* allocation = storage.data_ptr().cast_context<Allocation>(release)) return *allocation;
    // Pickling wraps a storage's data pointer in a second storage.
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(live_, storage.data(), &Allocation::address);
    if (found == live_.end() || (*found)->bytes != storage.nbytes()) {
      throw UsageError("a storage on tenun cannot be sliced or made from a pointer");
    }
    return **found;
  }

 private:
  static void release(void* context) {
    // Its value is freed once the lock is.
    const std::shared_ptr<Allocation> released = instance().remove(*static_cast<Allocation*>(context));
  }

  std::shared_ptr<Allocation> remove(const Allocation& allocation) {
    const std::scoped_lock lock(mutex_);
    storages_.decrease(1);
    bytes_.decrease(allocation.bytes);
    live_.back()->place = allocation.place;
    std::swap(live_[allocation.place], live_.back());
    std::shared_ptr<Allocation> removed = std::move(live_.back());
    live_.pop_back();
    return removed;
  }

  SpinLock mutex_;
  std::vector<std::shared_ptr<Allocation>> live_;
  c10::CachingAllocator::Stat storages_;
  c10::CachingAllocator::Stat bytes_;
  uintptr_t next_address_ = uintptr_t{1} << 58;  // Past all that a process can map.
};

}  // namespace

c10::Allocator& storage_allocator() { return StorageAllocator::instance(); }
StorageVariable& variable_of(const c10::Storage& storage) { return StorageAllocator::instance().find(storage); }

}  // namespace tenun::bridge
