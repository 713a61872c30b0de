#pragma once

#include <c10/core/Storage.h>

#include <vector>

#include "platform/mutex.h"
#include "runtime/tensor.h"

namespace tenun::bridge {

/// What a storage on the device owns in place of memory.
struct Cell {
  Mutex mutex;
  Tensor value;                     ///< Has at least the storage's bytes, or is absent for all zeros.
  std::vector<WeakTensor> earlier;  ///< The values before it, oldest first, while the pending graph has them.

  Tensor get() {
    const std::scoped_lock lock(mutex);
    return value;
  }
  void set(Tensor replacement) {
    const std::scoped_lock lock(mutex);
    set_locked(std::move(replacement));
  }
  void set_locked(Tensor replacement) {
    if (!earlier.empty() && !earlier.back().lock()) earlier.clear();
    if (value) earlier.emplace_back(value);
    value = std::move(replacement);
  }
};

/// Makes cells. The data pointers that it gives tell storages apart, but lead to no memory.
c10::Allocator& storage_allocator();

/// After an optimizer's step that did not fit the device, gives each storage its value from before the step, or the
/// latest before that which can be computed.
void undo_step();

/// Throws UsageError for a storage that was made from a pointer, unless it is the whole of another one.
Cell& cell_of(const c10::Storage& storage);

}  // namespace tenun::bridge
