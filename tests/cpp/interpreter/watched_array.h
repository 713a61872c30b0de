#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "device/buffer.h"
#include "kernel/kernel.h"

namespace tenun::test {

/// Who touches an element, and when. A new phase begins with each task and after each barrier.
struct Visitor {
  static constexpr int32_t kSeveral = INT32_MIN;
  static int32_t subgroup(int64_t number) { return static_cast<int32_t>(-1 - number); }

  int32_t who = 0;  ///< A thread's number, or a `subgroup`.
  uint32_t phase = 0;
  uint32_t first_phase = 0;  ///< Of the task. Never 0.
};

/// An array during one launch. It remembers who last touched each element, and throws Fault at a bad access.
class WatchedArray {
 public:
  /// `view` is that of an argument, and is empty for a Shared array.
  WatchedArray(const kernel::Array& array, BufferView view);

  uint64_t load(int64_t at, const Visitor& visitor) {
    reach(at);
    if (array_.space != kernel::Space::Input) note_load(at, visitor);
    uint64_t bits = 0;
    move(&bits, data_ + at * size_);
    return array_.dtype == DType::Bool && bits != 0 ? 1 : bits;
  }

  void store(int64_t at, uint64_t bits, const Visitor& visitor) {
    reach(at);
    note_store(at, visitor);
    move(data_ + at * size_, &bits);
  }

  /// How far into its buffer it begins, in bytes.
  size_t origin() const { return view_.offset; }
  /// Whether the ranges that have been touched in two arguments meet.
  bool overlaps(const WatchedArray& other) const;

 private:
  /// Phase 0 is never.
  struct History {
    uint32_t stored = 0;
    uint32_t loaded = 0;
    int32_t writer = 0;
    int32_t reader = 0;
  };

  void reach(int64_t at) {
    if (at < first_ || at >= end_) extend(at);
  }
  void extend(int64_t at);
  void note_load(int64_t at, const Visitor& visitor);
  void note_store(int64_t at, const Visitor& visitor);
  void check_last_store(int64_t at, const Visitor& visitor) const;

  void move(void* to, const void* from) const {
    if (size_ == 4) {
      std::memcpy(to, from, 4);
    } else {
      std::memcpy(to, from, size_);
    }
  }

  kernel::Array array_;
  BufferView view_;
  int64_t size_;
  std::vector<std::byte> shared_;
  std::byte* data_;
  int64_t first_ = INT64_MAX;  ///< The range that has been touched.
  int64_t end_ = 0;
  std::vector<History> histories_;
};

}  // namespace tenun::test
