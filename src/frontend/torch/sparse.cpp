#include "frontend/torch/sparse.h"

#include <ATen/SparseCsrTensorUtils.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/SparseTensorUtils.h>
#include <torch/library.h>

#include <set>

#include "frontend/torch/dispatch.h"
#include "frontend/torch/storage.h"

namespace tenun::bridge {
namespace {

using c10::DispatchKey;

/// PyTorch's kernels for these only describe, view or copy the parts, so they serve any device.
bool is_structural(const std::string& name) {
  static const std::set<std::string_view> kNames = {"_coalesced_",
                                                    "_dimI",
                                                    "_dimV",
                                                    "_indices",
                                                    "_nnz",
                                                    "_sparse_broadcast_to",
                                                    "_sparse_coo_tensor_with_dims",
                                                    "_sparse_coo_tensor_with_dims_and_tensors",
                                                    "_values",
                                                    "ccol_indices",
                                                    "clone",
                                                    "col_indices",
                                                    "copy_",
                                                    "copy_sparse_to_sparse_",
                                                    "crow_indices",
                                                    "dense_dim",
                                                    "empty",
                                                    "empty_like",
                                                    "indices",
                                                    "is_coalesced",
                                                    "is_pinned",
                                                    "permute",
                                                    "resize_",
                                                    "resize_as_sparse_",
                                                    "row_indices",
                                                    "select",
                                                    "sparse_dim",
                                                    "sparse_resize_",
                                                    "sparse_resize_and_clear_",
                                                    "unsqueeze",
                                                    "values",
                                                    "view_as_complex",
                                                    "view_as_real",
                                                    "zero_",
                                                    "zeros"};
  return kNames.contains(std::string_view(name).substr(name.rfind(':') + 1));
}

template <DispatchKey kOnHost>
void run_kernel_of(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.callBoxedForDispatchKey(kOnHost, *stack);
}

/// An optimiser adds a sparse gradient to a table, which the fallback would copy whole, there and back.
void add_in_place(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, 3);
  const at::Tensor self = arguments[0].toTensor();
  const at::Tensor other = arguments[1].toTensor();
  const bool adds_to_dense = is_on_device(self) && self.layout() == at::kStrided && self.is_floating_point() &&
                             is_on_device(other) && other.is_sparse() && other.sparse_dim() > 0 &&
                             other.sizes() == self.sizes() && other.dtype() == self.dtype();
  if (!adds_to_dense) return run_on_host(op, stack);
  c10::List<std::optional<at::Tensor>> indices;
  for (const at::Tensor& along : other._indices().unbind()) indices.push_back(along);
  self.index_put_(indices, other._values().mul(arguments[2].toScalar()), /*accumulate=*/true);
  torch::jit::drop(*stack, 2);
}

template <DispatchKey kOnHost>
void register_like(DispatchKey key) {
  // A library unregisters its kernels when it is destroyed, so this one never is.
  static auto* const aten = new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("aten::") || !op->hasKernelForDispatchKey(kOnHost)) continue;
    const std::string whole_name = c10::toString(name);
    if (is_structural(name.name)) {
      aten->impl(whole_name.c_str(), torch::CppFunction::makeFromBoxedFunction<run_kernel_of<kOnHost>>());
    } else if (whole_name == "aten::add_.Tensor") {
      aten->impl(whole_name.c_str(), torch::CppFunction::makeFromBoxedFunction<add_in_place>());
    } else {
      aten->impl(whole_name.c_str(), torch::CppFunction::makeFromBoxedFunction<run_on_host>());
    }
  }
}

}  // namespace

void register_sparse_operators() {
  register_like<DispatchKey::SparseCPU>(DispatchKey::SparsePrivateUse1);
  register_like<DispatchKey::SparseCsrCPU>(DispatchKey::SparseCsrPrivateUse1);
}

std::vector<at::Tensor> parts_of_sparse(const at::Tensor& tensor) {
  if (tensor.is_sparse()) {
    const at::SparseTensorImpl& sparse = *at::sparse::get_sparse_impl(tensor);
    return {sparse.indices(), sparse.values()};
  }
  const at::SparseCsrTensorImpl& sparse = *at::sparse_csr::get_sparse_csr_impl(tensor);
  return {sparse.compressed_indices(), sparse.plain_indices(), sparse.values()};
}

void write_back_sparse(const at::Tensor& tensor, const at::Tensor& host, at::TensorList earlier_parts) {
  const c10::AutoGradMode no_gradients(false);
  std::vector<at::Tensor> parts = parts_of_sparse(tensor);
  const std::vector<at::Tensor> written = parts_of_sparse(host);
  for (size_t part = 0; part < parts.size(); ++part) {
    const bool is_kept = written[part].is_alias_of(earlier_parts[part]) && written[part].sizes() == parts[part].sizes();
    if (!is_kept) parts[part] = allocate(written[part].scalar_type(), written[part].sizes());
    upload(parts[part], written[part]);
  }
  if (!tensor.is_sparse())
    return at::sparse_csr::get_sparse_csr_impl(tensor)->set_member_tensors(parts[0], parts[1], parts[2], host.sizes());
  at::SparseTensorImpl& sparse = *at::sparse::get_sparse_impl(tensor);
  sparse.raw_resize_(host.sparse_dim(), host.dense_dim(), host.sizes());
  sparse.set_indices_and_values_unsafe(parts[0], parts[1]);
  sparse.set_coalesced(host.is_coalesced());
}

}  // namespace tenun::bridge
