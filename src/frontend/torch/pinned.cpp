#include "frontend/torch/pinned.h"

#include <map>
#include <mutex>

#include "platform/system.h"

namespace tenun::bridge {
namespace {

class PinnedAllocator final : public at::HostAllocator {
 public:
  static PinnedAllocator& instance() {
    // Never destroyed: storages may outlive the static objects.
    static auto* const allocator = [] {
      const auto unlock = [] { instance().mutex_.unlock(); };
      at_fork([] { instance().mutex_.lock(); }, unlock, unlock);
      return new PinnedAllocator;
    }();
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    c10::DataPtr memory = c10::GetAllocator(c10::kCPU)->allocate(std::max<size_t>(bytes, 1));
    void* data = memory.get();
    const std::scoped_lock lock(mutex_);
    live_.emplace(data, std::move(memory));
    return {data, data, release, c10::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }

  // Nothing is cached, and no stream reads the memory later.
  bool record_event(void* /*data*/, void* /*context*/, c10::Stream /*stream*/) override { return true; }
  void empty_cache() override {}
  at::HostStats get_stats() override { return {}; }
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override {}

  bool holds(const void* data) {
    const std::scoped_lock lock(mutex_);
    return live_.contains(data);
  }

 private:
  static void release(void* data) {
    const std::scoped_lock lock(instance().mutex_);
    instance().live_.erase(data);
  }

  std::mutex mutex_;
  std::map<const void*, c10::DataPtr> live_;
};

}  // namespace

at::HostAllocator& pinned_allocator() { return PinnedAllocator::instance(); }
bool is_pinned(const void* data) { return PinnedAllocator::instance().holds(data); }

}  // namespace tenun::bridge
