// Allocation, and copies within the device and across its border.

#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/_local_scalar_dense_native.h>

#include "frontend/torch/call.h"
#include "frontend/torch/parts.h"
#include "ops/movement.h"
#include "ops/primitives.h"

namespace tenun::bridge {
namespace {

/// Allocates for a factory whose `dtype, layout, device, pin_memory` arguments start at `options`.
at::Tensor allocate_for(const Call& call, size_t options, const Shape& sizes, const Strides& strides) {
  if (call.has(options + 2)) check_device(call[options + 2].toDevice());
  if (call.has(options + 3) && call.flag(options + 3)) throw UsageError("only CPU tensors can be pinned");
  return allocate(c10::dtype_or_default(call[options].toOptional<at::ScalarType>()), to_dims(sizes), to_dims(strides));
}

void empty(Call& call) {
  const at::Tensor result = allocate_for(call, 1, call.integers(0), {});
  if (call.has(5)) result.unsafeGetTensorImpl()->empty_tensor_restride(call[5].toMemoryFormat());
  call.give_ready(result);
}

void empty_strided(Call& call) {
  const Shape sizes = call.integers(0);
  const Strides strides = call.integers(1);
  if (sizes.size() != strides.size()) throw UsageError("needs a stride for each size");
  call.give_ready(allocate_for(call, 2, sizes, strides));
}

/// A download takes all that lies between a view's elements. Where that is most of it, the device gathers them first.
at::Tensor without_wide_gaps(const at::Tensor& view) {
  constexpr size_t kMinSavedBytes = size_t{256} << 10;
  const size_t spanned = at::detail::computeStorageNbytes(view.sizes(), view.strides(), view.itemsize());
  if (spanned <= 2 * view.nbytes() + kMinSavedBytes) return view;
  try {
    return wrap(read(view));
  } catch (const Unsupported&) {
    return view;
  }
}

void copy(Call& call) {
  const at::Tensor& self = call.tensor(0);
  const at::Tensor& source = call.tensor(1);
  if (!is_on_device(self)) return call.give_ready(self.copy_(download(without_wide_gaps(source))));
  if (self.is_same(source)) return call.give_ready(self);
  at::assert_no_internal_overlap(self);
  if (!is_on_device(source)) {
    upload(self, source.cpu());
  } else if (!try_share(self, source)) {
    at::assert_no_partial_overlap(self, source);
    write(self, ops::expand(prim::cast(read(source), to_dtype(self.scalar_type())), to_sizes(self.sizes())));
  }
  call.give_ready(self);
}

/// Also serves real tensors that are lazily negated, as the imaginary part of a conjugate is.
void copy_parts(Call& call, const Kernel& /*real*/) {
  const at::Tensor& self = call.tensor(0);
  const at::Tensor& source = call.tensor(1);
  if (!is_on_device(self) || !is_on_device(source)) throw Unsupported();
  const auto expanded = [&](const Tensor& part) { return ops::expand(part, to_sizes(self.sizes())); };
  write_parts(self, ops::each_part(read_parts(source), expanded));
  call.give_ready(self);
}

void item(Call& call) {
  if (call.tensor(0).numel() == 0) throw UsageError("an empty tensor has no item");
  const at::Tensor host = download(call.tensor(0));
  if (host.is_conj() || host.is_neg()) return call.give_ready(host.as_strided({}, {}).item());
  call.give_ready(at::native::_local_scalar_dense_cpu(host));
}

const Operators kOperators = {
    {"empty.memory_format _efficientzerotensor", empty},
    {"empty_strided", empty_strided},
    {"copy_", copy},
    {"_local_scalar_dense", item},
};

const ComplexOperators kComplexOperators = {{"copy_", copy_parts}};

}  // namespace
}  // namespace tenun::bridge
