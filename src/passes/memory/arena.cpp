#include "passes/memory/arena.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "schedule/cost/cost_model.h"

namespace tenun {
namespace {

constexpr int64_t kAlignment = 256;

/// Hands out the smallest gap that fits, and grows at its end when none does.
class Arena {
 public:
  size_t size() const { return size_; }

  bool has_room(size_t bytes, size_t limit) const {
    return size_ + bytes <= limit || by_size_.lower_bound({bytes, 0}) != by_size_.end();
  }

  size_t take(size_t bytes) {
    const auto fitting = by_size_.lower_bound({bytes, 0});
    if (fitting != by_size_.end()) {
      const auto [length, offset] = *fitting;
      remove(offset, length);
      if (length > bytes) add(offset + bytes, length - bytes);
      return offset;
    }
    size_t offset = size_;
    if (!by_offset_.empty()) {
      const auto [start, length] = *by_offset_.rbegin();
      if (start + length == size_) remove(offset = start, length);
    }
    size_ = offset + bytes;
    return offset;
  }

  void give(size_t offset, size_t bytes) {
    if (const auto after = by_offset_.find(offset + bytes); after != by_offset_.end()) {
      bytes += after->second;
      remove(after->first, after->second);
    }
    if (const auto next = by_offset_.lower_bound(offset); next != by_offset_.begin()) {
      const auto [start, length] = *std::prev(next);
      if (start + length == offset) {
        remove(offset = start, length);
        bytes += length;
      }
    }
    add(offset, bytes);
  }

 private:
  void add(size_t offset, size_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  void remove(size_t offset, size_t bytes) {
    by_offset_.erase(offset);
    by_size_.erase({bytes, offset});
  }

  std::map<size_t, size_t> by_offset_;
  std::set<std::pair<size_t, size_t>> by_size_;
  size_t size_ = 0;
};

}  // namespace

std::vector<size_t> lay_out_arenas(std::span<Plan::Allocation> allocations, std::span<const Plan::Step> steps,
                                   const Target& target) {
  const size_t max_bytes = target.max_buffer_bytes;
  const size_t max_resting = target.is_gpu() ? CostModel(target).caches.level2_bytes : 0;
  std::deque<std::pair<const Plan::Allocation*, size_t>> resting;
  size_t resting_bytes = 0;
  std::vector<int> uses_left(allocations.size());
  for (const Plan::Step& step : steps) {
    for (const Plan::Argument& argument : step.arguments) ++uses_left[argument.allocation];
  }
  std::vector<Arena> arenas;
  std::vector<bool> placed(allocations.size());
  const auto each_temporary = [&](const Plan::Step& step, const auto& visit) {
    for (const auto [id, offset] : step.arguments) {
      Plan::Allocation& allocation = allocations[id];
      if (allocation.kind != Plan::Allocation::Kind::Temporary) continue;
      visit(id, allocation, round_up(static_cast<int64_t>(allocation.bytes), kAlignment));
    }
  };
  for (const Plan::Step& step : steps) {
    each_temporary(step, [&](int id, Plan::Allocation& allocation, size_t bytes) {
      if (placed[id]) return;
      placed[id] = true;
      const auto has_room = [&](const Arena& arena) { return arena.has_room(bytes, max_bytes); };
      allocation.arena = std::ranges::find_if(arenas, has_room) - arenas.begin();
      if (allocation.arena == arenas.size()) arenas.emplace_back();
      allocation.place = arenas[allocation.arena].take(bytes);
    });
    each_temporary(step, [&](int id, const Plan::Allocation& allocation, size_t bytes) {
      if (--uses_left[id] > 0) return;
      if (4 * bytes > max_resting) return arenas[allocation.arena].give(allocation.place, bytes);
      resting.emplace_back(&allocation, bytes);
      resting_bytes += bytes;
    });
    for (; resting_bytes > max_resting; resting.pop_front()) {
      const auto [allocation, bytes] = resting.front();
      arenas[allocation->arena].give(allocation->place, bytes);
      resting_bytes -= bytes;
    }
  }
  std::vector<size_t> arena_bytes;
  arena_bytes.reserve(arenas.size());
  for (const Arena& arena : arenas) arena_bytes.push_back(arena.size());
  return arena_bytes;
}

}  // namespace tenun
