#pragma once

#include <c10/core/Storage.h>

#include "platform/mutex.h"
#include "runtime/variable.h"

namespace tenun::bridge {

/// What a storage on the device owns in place of memory. Its value has at least the storage's bytes, or is absent for
/// all zeros.
struct Cell : Variable {
  Mutex mutex;  ///< Held while a new value is made from the old one.
};

/// Makes cells. The data pointers that it gives tell storages apart, but lead to no memory.
c10::Allocator& storage_allocator();

/// Throws UsageError for a storage that was made from a pointer, unless it is the whole of another one.
Cell& cell_of(const c10::Storage& storage);

}  // namespace tenun::bridge
