#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/core/Storage.h>

#include "platform/mutex.h"
#include "record/variable.h"

namespace tenun::bridge {

/// What a storage on the device owns in place of memory. Its value has at least the storage's bytes, or is absent for
/// all zeros.
struct StorageVariable : Variable {
  Mutex mutex;                ///< Held while a new value is made from the old one.
  bool is_read_only = false;  ///< As the copy of a quantized weight is, where a write would be lost.
};

/// Makes variables. The data pointers that it gives tell storages apart, but lead to no memory.
c10::Allocator& storage_allocator();

/// Whether a tensor keeps elements in a storage on the device, as an empty, sparse, fake or wrapped one does not.
inline bool has_variable(const at::TensorBase& tensor) {
  const c10::DispatchKeySet wrappers = c10::functorch_transforms_ks | c10::python_ks;
  return tensor.defined() && tensor.is_privateuseone() && !tensor.key_set().has_any(wrappers) && tensor.has_storage() &&
         tensor.storage().data() != nullptr;
}

/// Throws UsageError for a storage that was made from a pointer, unless it is the whole of another one.
StorageVariable& variable_of(const c10::Storage& storage);

/// Has the latest write to a tensor count as that of a statistic. `before` is the value that its variable held until
/// then.
void claim_statistic(const at::TensorBase& tensor, const Tensor& before);

}  // namespace tenun::bridge
