#include "interpreter/watched_array.h"

#include "device/host_memory.h"
#include "interpreter/fault.h"

namespace tenun::test {
namespace {

using kernel::Space;

std::string name_of(int32_t who) {
  if (who == Visitor::kSeveral) return "several threads";
  return who < 0 ? text("subgroup {}", -1 - who) : text("thread {}", who);
}

[[noreturn]] void race(int64_t at, const Visitor& visitor, std::string_view access, std::string_view rival) {
  throw Fault("has a race in {} for element {}, with a {} by {}", name_of(visitor.who), at, access, rival);
}

}  // namespace

WatchedArray::WatchedArray(const kernel::Array& array, BufferView view)
    : array_(array),
      view_(view),
      size_(size_of(array.dtype)),
      shared_(array.space == Space::Shared ? array.elements * size_ : 0),
      data_(view.buffer == nullptr ? shared_.data() : HostMemory::address(view)) {
  if (array.space == Space::Shared) return;
  array_.elements = view.buffer == nullptr ? 0 : static_cast<int64_t>(view.buffer->bytes() - view.offset) / size_;
}

void WatchedArray::extend(int64_t at) {
  if (at < 0 || at >= array_.elements) throw Fault("is out of range, at element {} of {}", at, array_.elements);
  if (view_.offset % size_ != 0) throw Fault("is misaligned: its argument begins at byte {}", view_.offset);
  first_ = std::min(first_, at);
  end_ = std::max(end_, at + 1);
  if (array_.space != Space::Input) histories_.resize(end_);
}

bool WatchedArray::overlaps(const WatchedArray& other) const {
  if (view_.buffer != other.view_.buffer || end_ == 0 || other.end_ == 0) return false;
  return data_ + first_ * size_ < other.data_ + other.end_ * other.size_ &&
         other.data_ + other.first_ * other.size_ < data_ + end_ * size_;
}

/// A barrier makes a store visible to other threads only if it is to a Shared array.
void WatchedArray::check_last_store(int64_t at, const Visitor& visitor) const {
  const History& history = histories_[at];
  const bool shared = array_.space == Space::Shared;
  if (shared ? history.stored != visitor.phase : history.stored == 0) return;
  if (history.stored < visitor.first_phase) race(at, visitor, "store", "another task");
  if (history.writer != visitor.who) race(at, visitor, "store", name_of(history.writer));
}

void WatchedArray::note_load(int64_t at, const Visitor& visitor) {
  History& history = histories_[at];
  const bool shared = array_.space == Space::Shared;
  if (shared && history.stored < visitor.first_phase) throw Fault("loads element {}, which was never written", at);
  check_last_store(at, visitor);
  // One load by an earlier task rules out every store to an Output, so it is the one to remember.
  if (!shared && history.loaded != 0 && history.loaded < visitor.first_phase) return;
  history.reader = history.loaded == visitor.phase && history.reader != visitor.who ? Visitor::kSeveral : visitor.who;
  history.loaded = visitor.phase;
}

void WatchedArray::note_store(int64_t at, const Visitor& visitor) {
  History& history = histories_[at];
  check_last_store(at, visitor);
  if (history.loaded == visitor.phase && history.reader != visitor.who)
    race(at, visitor, "load", name_of(history.reader));
  if (array_.space == Space::Output && history.loaded != 0 && history.loaded < visitor.first_phase) {
    race(at, visitor, "load", "another task");
  }
  history.stored = visitor.phase;
  history.writer = visitor.who;
}

}  // namespace tenun::test
