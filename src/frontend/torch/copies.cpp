// Allocation, and copies within the device and across its border.

#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/_local_scalar_dense_native.h>
#include <ATen/ops/_to_copy_native.h>
#include <ATen/ops/item_native.h>
#include <ATen/ops/to_native.h>
#include <torch/library.h>

#include "frontend/torch/call.h"
#include "frontend/torch/parts.h"
#include "frontend/torch/shortcuts.h"
#include "frontend/torch/storage_variable.h"
#include "ops/movement.h"
#include "ops/primitives.h"
#include "record/graph_builder.h"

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

/// No value, unless the tensor's storage holds just one element, as the tensor sees it.
Tensor sole_element(const at::Tensor& tensor) {
  if (!is_bare(tensor) || tensor.numel() != 1 || tensor.storage_offset() != 0) return {};
  if (tensor.storage().nbytes() != tensor.itemsize()) return {};
  Tensor whole = variable_of(tensor.storage()).get();
  return whole && to_scalar_type(whole.dtype()) == tensor.scalar_type() ? whole : Tensor();
}

at::Scalar read_number(const Tensor& x) {
  std::array<std::byte, sizeof(uint64_t)> bytes{};
  GraphBuilder::read(x, std::span(bytes).first(size_of(x.dtype())));
  const Scalar element = Scalar::load(x.dtype(), bytes.data());
  if (is_float(x.dtype())) return element.to_double();
  if (x.dtype() == DType::Bool) return element.bits != 0;
  if (x.dtype() == DType::U64) return element.bits;
  return element.to_integer();
}

at::Scalar item_shortcut(const at::Tensor& self) {
  const Tensor element = is_watched() ? Tensor() : sole_element(self);
  return element ? run_as("item", self, [&] { return read_number(element); }) : at::native::item(self);
}

void item(Call& call) {
  if (call.tensor(0).numel() == 0) throw UsageError("an empty tensor has no item");
  const at::Tensor host = download(call.tensor(0));
  if (host.is_conj() || host.is_neg()) return call.give_ready(host.as_strided({}, {}).item());
  call.give_ready(at::native::_local_scalar_dense_cpu(host));
}

/// The options of a conversion.
struct Conversion {
  std::optional<at::ScalarType> dtype;
  std::optional<at::Layout> layout;
  std::optional<at::Device> device;
  std::optional<bool> pins;
  bool non_blocking;
  std::optional<at::MemoryFormat> format;

  bool only_moves(const at::Tensor& self, c10::DeviceType target) const {
    return device && device->type() == target && dtype.value_or(self.scalar_type()) == self.scalar_type() &&
           layout.value_or(at::kStrided) == at::kStrided && !pins.value_or(false) && !non_blocking &&
           format.value_or(at::MemoryFormat::Preserve) == at::MemoryFormat::Preserve;
  }
  bool is_upload(const at::Tensor& self) const {
    return only_moves(self, c10::kPrivateUse1) && is_bare(self, c10::DispatchKey::CPU) && self.is_contiguous();
  }
  bool is_download(const at::Tensor& self) const {
    return only_moves(self, c10::kCPU) && is_bare(self) && self.is_contiguous() && self.storage_offset() == 0 &&
           self.nbytes() == self.storage().nbytes();
  }
};

at::Tensor download_whole(const at::Tensor& self) {
  at::Tensor host = run_as("copy_", self, [&] { return download(self); });
  return host.storage().nbytes() == host.nbytes() ? host : host.clone();
}

/// A shortcut for moving a contiguous tensor to or from the device.
at::Tensor to_copy(const at::Tensor& self, std::optional<at::ScalarType> dtype, std::optional<at::Layout> layout,
                   std::optional<at::Device> device, std::optional<bool> pins, bool non_blocking,
                   std::optional<at::MemoryFormat> format) {
  const Conversion conversion{dtype, layout, device, pins, non_blocking, format};
  if (conversion.is_download(self)) return download_whole(self);
  if (!conversion.is_upload(self)) return at::native::_to_copy(self, dtype, layout, device, pins, non_blocking, format);
  check_device(device.value_or(kDevice));
  return run_as("copy_", self, [&] {
    at::Tensor result = allocate(self.scalar_type(), self.sizes(), self.strides());
    upload(result, self);
    return result;
  });
}

/// A download that autograd has no part in is spared three rounds of dispatch.
at::Tensor to(const at::Tensor& self, std::optional<at::ScalarType> dtype, std::optional<at::Layout> layout,
              std::optional<at::Device> device, std::optional<bool> pins, bool non_blocking, bool copies,
              std::optional<at::MemoryFormat> format) {
  const Conversion conversion{dtype, layout, device, pins, non_blocking, format};
  if (conversion.is_download(self) && !is_differentiated(self) && !is_watched()) return download_whole(self);
  return at::native::to(self, dtype, layout, device, pins, non_blocking, copies, format);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) { library.impl("_to_copy", TORCH_FN(to_copy)); }
TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("to.dtype_layout", TORCH_FN(to));
  library.impl("item", TORCH_FN(item_shortcut));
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
