#include "frontend/torch/cell.h"

#include <algorithm>
#include <list>

#include "frontend/torch/storage.h"
#include "platform/error.h"
#include "platform/system.h"
#include "runtime/recorder.h"

namespace tenun::bridge {
namespace {

struct Allocation {
  Cell cell;
  void* address = nullptr;
  size_t bytes = 0;
  std::list<Allocation>::iterator place;
};

class CellAllocator final : public c10::Allocator {
 public:
  static CellAllocator& instance() {
    // Never destroyed: storages may outlive the static objects.
    static auto* const allocator = [] {
      const auto unlock = [] { instance().mutex_.unlock(); };
      at_fork([] { instance().mutex_.lock(); }, unlock, unlock);
      return new CellAllocator;
    }();
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    const size_t capacity = Recorder::instance().capacity();
    TORCH_CHECK_WITH(OutOfMemoryError, bytes <= capacity, "tenun is out of memory: tried to allocate ", bytes,
                     " bytes on a device that holds ", capacity);
    const std::scoped_lock lock(mutex_);
    Allocation& allocation = live_.emplace_front();
    // Libraries compare ranges of addresses to find shared memory, so each storage gets a range of its own.
    if (bytes > 0) allocation.address = reinterpret_cast<void*>(next_address_);  // NOLINT(performance-no-int-to-ptr)
    next_address_ += round_up(static_cast<int64_t>(bytes), 64);
    allocation.bytes = bytes;
    allocation.place = live_.begin();
    return {allocation.address, &allocation, release, kDevice};
  }

  void copy_data(void* /*to*/, const void* /*from*/, size_t /*bytes*/) const override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "the memory of a tensor on tenun cannot be reached through a pointer");
  }

  Cell& find(const c10::Storage& storage) {
    if (auto* allocation = storage.data_ptr().cast_context<Allocation>(release)) return allocation->cell;
    // Pickling wraps a storage's data pointer in a second storage.
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(live_, storage.data(), &Allocation::address);
    if (found == live_.end() || found->bytes != storage.nbytes()) {
      throw UsageError("a storage on tenun cannot be sliced or made from a pointer");
    }
    return found->cell;
  }

 private:
  static void release(void* context) {
    std::list<Allocation> released;  // Its value is freed once the lock is.
    const std::scoped_lock lock(instance().mutex_);
    released.splice(released.end(), instance().live_, static_cast<Allocation*>(context)->place);
  }

  std::mutex mutex_;
  std::list<Allocation> live_;
  uintptr_t next_address_ = uintptr_t{1} << 58;  // Past all that a process can map.
};

}  // namespace

c10::Allocator& storage_allocator() { return CellAllocator::instance(); }
Cell& cell_of(const c10::Storage& storage) { return CellAllocator::instance().find(storage); }

}  // namespace tenun::bridge
