#include "frontend/torch/storage.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <utility>

#include "frontend/torch/backward_pass.h"
#include "frontend/torch/storage_variable.h"
#include "ops/arithmetic.h"
#include "ops/movement.h"
#include "platform/error.h"
#include "record/recorder.h"

namespace tenun::bridge {
namespace {

constexpr std::array<at::ScalarType, kDTypes.size()> kScalarTypes = {
    at::kBool,   at::kChar,   at::kShort, at::kInt,      at::kLong,  at::kByte,  at::kUInt16,
    at::kUInt32, at::kUInt64, at::kHalf,  at::kBFloat16, at::kFloat, at::kDouble};

// A view is downloaded with its whole storage, which needs no kernel, unless that wastes more than this many bytes.
constexpr int64_t kWastedDownloadBytes = int64_t{1} << 16;
// Fewer bytes are copied rather than shared with the host.
constexpr size_t kMinSharedBytes = size_t{1} << 16;
// Up to here, PyTorch's allocator takes longer to align a block to a cache line than a download takes to fill it.
constexpr size_t kMaxTinyBytes = 1024;

bool is_native(at::ScalarType type) { return std::ranges::find(kScalarTypes, type) != kScalarTypes.end(); }
bool is_plain(const at::Tensor& tensor) { return !tensor.is_conj() && !tensor.is_neg(); }

bool covers_storage(const at::Tensor& tensor) {
  return tensor.storage_offset() == 0 && tensor.nbytes() == tensor.storage().nbytes() &&
         tensor.is_non_overlapping_and_dense();
}

bool is_row_major_of(const Shape& shape, at::IntArrayRef sizes, at::IntArrayRef strides) {
  if (shape.size() != sizes.size()) return false;
  int64_t dense = 1;
  for (size_t dim = sizes.size(); dim-- > 0; dense *= sizes[dim]) {
    if (shape[dim] != sizes[dim] || (sizes[dim] != 1 && strides[dim] != dense)) return false;
  }
  return true;
}

/// A tensor's dimensions from the largest stride to the smallest.
std::vector<int> nesting(const at::Tensor& tensor) {
  std::vector<int> order = row_major(tensor.dim());
  if (!tensor.is_contiguous())
    std::ranges::sort(order, {}, [&](int dim) { return std::pair(-tensor.stride(dim), dim); });
  return order;
}

bool may_overlap_itself(const at::Tensor& tensor) {
  const std::vector<int> order = nesting(tensor);
  int64_t reach = 0;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    if (tensor.size(*dim) > 1 && tensor.stride(*dim) <= reach) return true;
    reach += (tensor.size(*dim) - 1) * tensor.stride(*dim);
  }
  return false;
}

/// The same bytes as a value of `dtype` that is just large enough for `bytes` of them.
Tensor reinterpret_on_host(const Tensor& value, DType dtype, int64_t bytes) {
  const ValueType type{dtype, {ceil_div(bytes, size_of(dtype))}};
  std::vector<std::byte> buffer(std::max(value.type().bytes(), type.bytes()));
  GraphBuilder::read(value, std::span(buffer).first(value.type().bytes()));
  return GraphBuilder::upload(type, std::span(buffer).first(type.bytes()));
}

/// A locked variable's value, as elements of `dtype`.
Tensor elements_of(StorageVariable& variable, DType dtype, size_t storage_bytes) {
  const auto bytes = static_cast<int64_t>(storage_bytes);
  Tensor value = variable.get();
  if (!value) return ops::zeros(dtype, {ceil_div(bytes, size_of(dtype))});
  if (value.dtype() == dtype) return value;
  if (size_of(value.dtype()) != size_of(dtype)) {
    value = reinterpret_on_host(value, dtype == DType::Bool ? DType::U8 : dtype, bytes);
    variable.set(value);
  }
  const bool involves_bool = dtype == DType::Bool || value.dtype() == DType::Bool;
  return involves_bool ? prim::cast(value, dtype) : prim::bitcast(value, dtype);
}

/// This thread's latest write, if that replaced an int64 scalar.
struct CounterWrite {
  std::weak_ptr<Variable> variable;
  Tensor before;
  int64_t time = 0;
};

thread_local CounterWrite counter_write;

/// Without gradients no step follows, so the old value need not be kept for one. Nor need it be in a recomputation.
Write statistic_kind() { return at::GradMode::is_enabled() && !is_in_backward_pass() ? Write::Statistic : Write::Pass; }

void check_writable(const at::Tensor& tensor) {
  if (has_variable(tensor) && variable_of(tensor.storage()).is_read_only)
    throw UsageError("a quantized weight cannot be changed in place. Use load_state_dict.");
}

void write_as(const at::Tensor& tensor, Tensor value, Write kind) {
  if (!is_plain(tensor)) throw Unsupported();
  if (to_dtype(tensor.scalar_type()) != value.dtype() || !has_shape(tensor, value.shape())) {
    throw UsageError("cannot write {} into {}", value, describe(tensor));
  }
  if (tensor.numel() == 0) return;
  check_writable(tensor);
  StorageVariable& variable = variable_of(tensor.storage());
  const std::scoped_lock lock(variable.mutex);
  const Tensor before = variable.get();
  if (counter_write.before) counter_write = {};
  if (covers_storage(tensor)) {
    if (before && value.dtype() == DType::I64 && value.rank() == 0)
      counter_write = {variable.weak_from_this(), before, Recorder::instance().time()};
    return variable.set(tensor.is_contiguous() ? value : ops::permute(value, nesting(tensor)), kind);
  }
  // Bools among other bytes are written as bytes, which leaves the others as they are.
  if (value.dtype() == DType::Bool && before && before.dtype() != DType::Bool) value = prim::cast(value, DType::U8);
  const Tensor base = elements_of(variable, value.dtype(), tensor.storage().nbytes());
  if (!may_overlap_itself(tensor))
    return variable.set(prim::update(base, value, to_sizes(tensor.strides()), tensor.storage_offset()), kind);
  const Tensor places = prim::view(prim::iota(DType::I64, base.shape()), value.shape(), to_sizes(tensor.strides()),
                                   tensor.storage_offset());
  const auto flat = [](const Tensor& x) { return ops::reshape(x, {x.elements()}); };
  variable.set(prim::scatter(flat(base), flat(places), flat(value), 0, Aggregate::Assign), kind);
}

/// A CPU tensor that lies over `storage` as `tensor` lies over its own, but from `offset` on.
at::Tensor host_view(c10::Storage storage, const at::Tensor& tensor, int64_t offset) {
  at::Tensor host = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), c10::DispatchKey::CPU, tensor.dtype());
  host.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(), offset);
  host._set_conj(tensor.is_conj());
  host._set_neg(tensor.is_neg());
  return host;
}

std::span<std::byte> bytes_of(const c10::Storage& host) {
  return {static_cast<std::byte*>(host.mutable_data()), host.nbytes()};
}

c10::Storage host_storage(size_t bytes) {
  c10::Allocator* allocator = c10::GetAllocator(c10::kCPU);
  void* tiny = bytes > 0 && bytes <= kMaxTinyBytes ? operator new(bytes) : nullptr;
  const auto release = [](void* data) { operator delete(data); };
  c10::DataPtr data = tiny != nullptr ? c10::DataPtr(tiny, tiny, release, c10::kCPU) : allocator->allocate(bytes);
  return {c10::Storage::use_byte_size_t(), bytes, std::move(data), allocator, /*resizable=*/true};
}

c10::Storage download_value(const Tensor& value) {
  c10::Storage host = host_storage(value.type().bytes());
  GraphBuilder::read(value, bytes_of(host));
  return host;
}

c10::Storage download_storage(const c10::Storage& storage) {
  if (const Tensor value = variable_of(storage).get()) return download_value(value);
  c10::Storage host = host_storage(storage.nbytes());
  std::ranges::fill(bytes_of(host), std::byte{0});
  return host;
}

/// The dimensions of a dense tensor in the order in which they lie in memory.
Shape shape_as_laid_out(const at::Tensor& host) {
  Shape shape = to_sizes(host.sizes());
  if (!host.is_contiguous())
    std::ranges::transform(nesting(host), shape.begin(), [&](int dim) { return host.size(dim); });
  return shape;
}

Tensor upload_as_laid_out(const at::Tensor& host) {
  const std::span bytes(static_cast<const std::byte*>(host.const_data_ptr()), host.nbytes());
  return GraphBuilder::upload({to_dtype(host.scalar_type()), shape_as_laid_out(host)}, bytes);
}

/// Takes over the memory of a dense CPU tensor that nothing else can reach.
Tensor adopt_as_laid_out(const at::Tensor& host) {
  const auto owner = std::make_shared<c10::Storage>(host.storage());
  const DType part = to_dtype(c10::toRealValueType(host.scalar_type()));
  Shape shape = host.is_complex() ? Shape{2 * host.numel()} : shape_as_laid_out(host);
  return Recorder::instance().adopt({part, std::move(shape)}, {owner, bytes_of(*owner).data()});
}

/// The bytes from a tensor's first element to its last. Throws UsageError if they reach past its storage.
size_t spanned_bytes(const at::Tensor& tensor) {
  const size_t spanned = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
  if (spanned + tensor.storage_offset() * tensor.itemsize() > tensor.storage().nbytes()) {
    throw UsageError("{} reaches past its storage of {} bytes", describe(tensor), tensor.storage().nbytes());
  }
  return spanned;
}

/// Whether the value of a tensor's storage has the type of its elements, or of their parts.
bool holds_elements_of(const Tensor& whole, const at::Tensor& tensor) {
  return whole && to_scalar_type(whole.dtype()) == c10::toRealValueType(tensor.scalar_type());
}

/// Whether a CPU tensor is the only way to its memory. A storage over memory that is not PyTorch's cannot be resized.
bool is_sole_owner(const at::Tensor& host) {
  return host.use_count() == 1 && host.storage().use_count() == 1 && host.storage().resizable() && covers_storage(host);
}

bool have_same_elements_in_same_order(const at::Tensor& a, const at::Tensor& b) {
  return a.dtype() == b.dtype() && a.sizes() == b.sizes() && a.is_conj() == b.is_conj() && a.is_neg() == b.is_neg() &&
         (a.strides() == b.strides() || (a.is_contiguous() && b.is_contiguous()));
}

}  // namespace

DType to_dtype(at::ScalarType type) {
  const size_t index = std::ranges::find(kScalarTypes, type) - kScalarTypes.begin();
  if (index == kScalarTypes.size()) throw Unsupported();
  return kDTypes[index];
}

at::ScalarType to_scalar_type(DType dtype) { return kScalarTypes[static_cast<size_t>(dtype)]; }

std::string describe(const at::Tensor& tensor) {
  const at::ScalarType type = tensor.scalar_type();
  return text("{}{}{}", is_native(type) ? to_text(to_dtype(type)) : c10::toString(type), to_sizes(tensor.sizes()),
              is_on_device(tensor) ? "" : " on " + tensor.device().str());
}

void resize_storage(const c10::Storage& storage, size_t bytes) {
  if (!storage.resizable()) throw UsageError("cannot resize a storage that is not resizable");
  Tensor value = bytes > 0 ? variable_of(storage).get() : Tensor();
  if (value) {
    const int64_t elements = ceil_div(static_cast<int64_t>(bytes), size_of(value.dtype()));
    value = prim::pad(ops::reshape(value, {value.elements()}), {elements}, {0}, {value.dtype(), 0});
  }
  storage.set_data_ptr_noswap(storage_allocator().allocate(bytes));
  storage.set_nbytes(bytes);
  variable_of(storage).set(std::move(value));
}

at::Tensor allocate(at::ScalarType type, at::IntArrayRef sizes, at::IntArrayRef strides) {
  constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);
  if (strides.empty()) return at::detail::empty_generic(sizes, &storage_allocator(), kKeys, type, std::nullopt);
  return at::detail::empty_strided_generic(sizes, strides, &storage_allocator(), kKeys, type);
}

at::Tensor wrap_reshaped(const Tensor& value, at::IntArrayRef sizes) {
  at::Tensor tensor = allocate(to_scalar_type(value.dtype()), sizes);
  if (tensor.numel() == 0) return tensor;
  if (counter_write.before) counter_write = {};
  // No other thread can see the variable yet, and it has no old value for the journal.
  variable_of(tensor.storage()).set(value);
  return tensor;
}

at::Tensor wrap(const Tensor& value, at::IntArrayRef strides) {
  if (strides.empty()) return wrap_reshaped(value, to_dims(value.shape()));
  at::Tensor tensor = allocate(to_scalar_type(value.dtype()), to_dims(value.shape()), strides);
  write(tensor, value);
  return tensor;
}

Tensor read(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  if (!is_on_device(tensor)) {
    throw UsageError("Expected all tensors to be on the same device, but found tenun and {}", tensor.device().str());
  }
  if (!is_plain(tensor)) throw Unsupported();
  if (tensor.numel() == 0) return ops::zeros(to_dtype(tensor.scalar_type()), to_sizes(tensor.sizes()));
  return read_strided(tensor, tensor.sizes(), tensor.strides());
}

Tensor read_strided(const at::Tensor& tensor, at::IntArrayRef sizes, at::IntArrayRef strides) {
  const DType dtype = to_dtype(tensor.scalar_type());
  StorageVariable& variable = variable_of(tensor.storage());
  const auto view_of = [&](const Tensor& whole) {
    return prim::view(whole, to_sizes(sizes), to_sizes(strides), tensor.storage_offset());
  };
  Tensor whole = variable.get();
  if (!whole || whole.dtype() != dtype) {
    const std::scoped_lock lock(variable.mutex);
    return view_of(elements_of(variable, dtype, tensor.storage().nbytes()));
  }
  const bool is_whole = tensor.storage_offset() == 0 && is_row_major_of(whole.shape(), sizes, strides);
  if (is_whole) return whole;
  return view_of(whole);
}

void write(const at::Tensor& tensor, Tensor value) {
  write_as(tensor, std::move(value), is_accumulating_gradient() ? Write::Pass : Write::Plain);
}

void write_statistic(const at::Tensor& tensor, Tensor value) { write_as(tensor, std::move(value), statistic_kind()); }

void claim_batch_counter() {
  const CounterWrite last = std::exchange(counter_write, {});
  const std::shared_ptr<Variable> variable = last.variable.lock();
  if (variable && last.time == Recorder::instance().time())
    Recorder::instance().reclassify_write(*variable, last.before, statistic_kind());
}

void claim_statistic(const at::TensorBase& tensor, const Tensor& before) {
  Recorder::instance().reclassify_write(variable_of(tensor.storage()), before, statistic_kind());
}

bool try_share(const at::Tensor& to, const at::Tensor& from) {
  if (!have_same_elements_in_same_order(to, from)) return false;
  // Python ends `x[i] += y` by assigning the part to itself.
  if (to.is_alias_of(from) && to.storage_offset() == from.storage_offset()) return true;
  if (!covers_storage(to) || !covers_storage(from)) return false;
  check_writable(to);
  variable_of(to.storage()).set(variable_of(from.storage()).get());
  return true;
}

at::Tensor download(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return host_view(host_storage(0), tensor, 0);
  const c10::Storage& storage = tensor.storage();
  const size_t spanned = spanned_bytes(tensor);
  const Tensor whole = variable_of(storage).get();
  if (!holds_elements_of(whole, tensor)) return host_view(download_storage(storage), tensor, tensor.storage_offset());
  if (storage.nbytes() - spanned <= std::max<size_t>(kWastedDownloadBytes, spanned))
    return host_view(download_value(whole), tensor, tensor.storage_offset());
  const int64_t parts = tensor.is_complex() ? 2 : 1;
  const auto elements = static_cast<int64_t>(spanned / tensor.itemsize()) * parts;
  return host_view(download_value(prim::view(whole, {elements}, {1}, tensor.storage_offset() * parts)), tensor, 0);
}

at::Tensor share(const at::Tensor& tensor) {
  using Bytes = std::shared_ptr<const std::byte>;
  if (tensor.nbytes() < kMinSharedBytes || spanned_bytes(tensor) < kMinSharedBytes) return download(tensor);
  const Tensor whole = variable_of(tensor.storage()).get();
  const Bytes bytes = holds_elements_of(whole, tensor) ? Recorder::instance().share(whole) : nullptr;
  if (!bytes) return download(tensor);
  const auto release = [](void* holder) { delete static_cast<Bytes*>(holder); };
  c10::DataPtr data(const_cast<std::byte*>(bytes.get()), new Bytes(bytes), release, c10::kCPU);
  const size_t size = whole.type().bytes();
  return host_view({c10::Storage::use_byte_size_t(), size, std::move(data)}, tensor, tensor.storage_offset());
}

at::Tensor adopt(const at::Tensor& host) {
  at::Tensor tensor = allocate(host.scalar_type(), host.sizes(), host.strides());
  const at::ScalarType part = c10::toRealValueType(host.scalar_type());
  if (host.nbytes() < kMinSharedBytes || !is_native(part) || !is_plain(host) || !is_sole_owner(host)) {
    upload(tensor, host);
    return tensor;
  }
  variable_of(tensor.storage()).set(adopt_as_laid_out(host));
  return tensor;
}

void upload(const at::Tensor& tensor, const at::Tensor& host) {
  check_writable(tensor);
  const c10::Storage& storage = tensor.storage();
  if (!is_native(tensor.scalar_type()) || !is_plain(tensor)) {
    const c10::Storage bytes = covers_storage(tensor) ? host_storage(storage.nbytes()) : download_storage(storage);
    host_view(bytes, tensor, tensor.storage_offset()).copy_(host);
    const at::ScalarType part = c10::toRealValueType(tensor.scalar_type());
    const bool holds_parts = is_native(part) && bytes.nbytes() % c10::elementSize(part) == 0;
    const DType dtype = holds_parts ? to_dtype(part) : DType::U8;
    const ValueType type{dtype, {std::ssize(bytes_of(bytes)) / size_of(dtype)}};
    return variable_of(storage).set(GraphBuilder::upload(type, bytes_of(bytes)));
  }
  if (!covers_storage(tensor)) return write(tensor, upload(host.to(tensor.scalar_type()).expand(tensor.sizes())));
  const bool is_ready = have_same_elements_in_same_order(tensor, host) && !host._is_zerotensor();
  const at::Tensor ready = is_ready ? host : host_view(host_storage(storage.nbytes()), tensor, 0).copy_(host);
  const bool is_copied = is_ready || ready.nbytes() < kMinSharedBytes;
  variable_of(storage).set(is_copied ? upload_as_laid_out(ready) : adopt_as_laid_out(ready));
}

Tensor upload(const at::Tensor& host) { return upload_as_laid_out(host.resolve_neg().contiguous()); }

}  // namespace tenun::bridge
