#pragma once

#include <c10/core/Storage.h>

#include <mutex>

#include "runtime/tensor.h"

namespace tenun::bridge {

/// What a storage on the device owns in place of memory.
struct Cell {
  std::mutex mutex;
  Tensor value;  ///< Has at least the storage's bytes, or is absent for all zeros.

  Tensor get() {
    const std::scoped_lock lock(mutex);
    return value;
  }
  void set(Tensor replacement) {
    const std::scoped_lock lock(mutex);
    value = std::move(replacement);
  }
};

/// Makes cells. The data pointers that it gives tell storages apart, but lead to no memory.
c10::Allocator& storage_allocator();

/// Throws UsageError for a storage that was made from a pointer, unless it is the whole of another one.
Cell& cell_of(const c10::Storage& storage);

}  // namespace tenun::bridge
