#pragma once

#include <memory>
#include <mutex>

#include "platform/mutex.h"
#include "record/tensor.h"

namespace tenun {

/// What a write belongs to, which decides the errors that undo it.
enum class Write : uint8_t {
  Plain,
  Pass,       ///< A training pass, which is a forward and a backward one. It can be undone until it has run.
  Statistic,  ///< The same, but the old value is small, and is kept so that this can be undone even then.
};

/// Holds one value after another, as a weight does. The recorder's `Journal` notes each write, and gives the old value
/// back after an error. It must be owned by a `shared_ptr`. Any thread may use it.
class Variable : public std::enable_shared_from_this<Variable> {
 public:
  /// Holds no value before the first `set`.
  Tensor get() const {
    const std::scoped_lock lock(mutex_);
    return value_;
  }
  void set(Tensor value, Write kind = Write::Plain);
  /// Takes the place of another variable: its own value then counts as a write over that one's.
  void succeed(const Variable& earlier);

 private:
  friend class Journal;
  friend class Recorder;

  Tensor exchange(Tensor value) {
    const std::scoped_lock lock(mutex_);
    std::swap(value_, value);
    return value;
  }

  mutable SpinLock mutex_;  ///< Guards the value. No other lock is taken under it.
  Tensor value_;
  // The recorder's lock guards the rest, once there is a value.
  int64_t birth_ = 0;        ///< The recorder's time at the first `set`.
  int64_t first_entry_ = 0;  ///< Earlier entries of the journal are followed by a write that stands.
  int64_t pinned_in_pass_ = -1;
  int64_t pinned_in_step_ = -1;
};

}  // namespace tenun
