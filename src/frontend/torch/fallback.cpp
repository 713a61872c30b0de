#include "frontend/torch/fallback.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/linalg_householder_product.h>
#include <torch/library.h>

#include <map>

#include "execute/stats.h"
#include "frontend/torch/boxed.h"
#include "frontend/torch/dispatch.h"
#include "frontend/torch/generator.h"
#include "frontend/torch/shortcuts.h"
#include "frontend/torch/sparse.h"
#include "frontend/torch/storage.h"
#include "platform/error.h"
#include "platform/system.h"

namespace tenun::bridge {
namespace {

bool is_written(const c10::Argument& argument) {
  // Batch norm updates its statistics although its schemas do not say so.
  return is_declared_written(argument) || argument.name() == "running_mean" || argument.name() == "running_var";
}

at::Tensor to_device(const at::Tensor& host) {
  if (host.is_mkldnn() || host.is_nested() || host.is_quantized())
    C10_THROW_ERROR(NotImplementedError, "tenun holds no quantized, nested or MKL-DNN tensors");
  if (host.layout() != at::kStrided) return host.to(kDevice);
  return host.is_non_overlapping_and_dense() ? adopt(host) : adopt(host.contiguous());
}

/// The arguments of one call, moved to the CPU.
class HostArguments {
 public:
  /// Only PyTorch's own operators are trusted to write no argument that their schema does not name.
  explicit HostArguments(const c10::FunctionSchema& schema) : is_pytorchs_(schema.name().starts_with("aten::")) {}

  c10::IValue move(const c10::Argument& argument, const c10::IValue& value) {
    if (value.isDevice()) return c10::Device(c10::kCPU);
    if (*argument.type() == *c10::OptionalType::create(c10::GeneratorType::get())) return draw_host_generator(value);
    return map_tensors(value, [&](const at::Tensor& tensor) {
      if (!is_on_device(tensor)) return checked_host_tensor(argument, tensor);
      if (tensor.layout() != at::kStrided) return move_sparse(argument, tensor);
      at::Tensor host = is_pytorchs_ && !is_written(argument) ? share(tensor) : download(tensor);
      if (is_written(argument)) written_.emplace_back(tensor, host);
      return marked_like(tensor, argument, host);
    });
  }

  void write_back() const {
    for (const auto& [tensor, host] : written_) {
      if (tensor.sizes() != host.sizes()) {
        tensor.resize_(host.sizes());
        if (host.is_non_overlapping_and_dense())
          tensor.unsafeGetTensorImpl()->set_sizes_and_strides(host.sizes(), host.strides());
      }
      upload(tensor, host);
    }
    for (const auto& [tensor, host, parts] : written_sparse_) write_back_sparse(tensor, host, parts);
  }

  /// Those of the kernels that take the arguments.
  c10::DispatchKeySet keys() const { return keys_; }

 private:
  /// Some of PyTorch's kernels compute what their backward pass needs only for arguments that require a gradient.
  at::Tensor marked_like(const at::Tensor& tensor, const c10::Argument& argument, const at::Tensor& host) const {
    if (is_pytorchs_ && needs_gradient(tensor) && !is_written(argument)) host.set_requires_grad(true);
    return host;
  }

  /// A tensor that is passed twice is moved once, since some kernels take only that case.
  at::Tensor move_sparse(const c10::Argument& argument, const at::Tensor& tensor) {
    keys_ = keys_.add(tensor.is_sparse() ? c10::DispatchKey::SparseCPU : c10::DispatchKey::SparseCsrCPU);
    at::Tensor& host = sparse_[tensor.unsafeGetTensorImpl()];
    if (!host.defined()) host = marked_like(tensor, argument, tensor.detach().cpu());
    if (is_written(argument)) written_sparse_.emplace_back(tensor, host, parts_of_sparse(host));
    return host;
  }

  /// Scalars, indices and lengths may stay on the CPU, as they may beside any accelerator.
  static at::Tensor checked_host_tensor(const c10::Argument& argument, const at::Tensor& tensor) {
    const bool may_stay = tensor.dim() == 0 || at::isIntegralType(tensor.scalar_type(), /*includeBool=*/true);
    if (tensor.is_cpu() && tensor.layout() == at::kStrided && may_stay && !is_written(argument)) return tensor;
    throw UsageError("Expected all tensors to be on the same device, but {} is {}", argument.name(), describe(tensor));
  }

  bool is_pytorchs_;
  std::vector<std::pair<at::Tensor, at::Tensor>> written_;
  std::vector<std::tuple<at::Tensor, at::Tensor, std::vector<at::Tensor>>> written_sparse_;
  std::map<const c10::TensorImpl*, at::Tensor> sparse_;
  c10::DispatchKeySet keys_{c10::DispatchKey::CPU};
};

void announce(const std::string& name) {
  if (fallback_is_error()) {
    C10_THROW_ERROR(NotImplementedError,
                    text("{} would run on PyTorch's CPU kernels, which TENUN_FALLBACK=error forbids", name));
  }
  std::unique_lock lock(stats().fallbacks_mutex);
  const bool is_first = ++stats().fallbacks[name] == 1;
  lock.unlock();
  if (is_first)
    TORCH_WARN("tenun runs ", name, " on PyTorch's CPU kernels, which is slow. tenun.stats() counts such calls.");
}

/// The backward pass of this operator undoes the reflections one by one, which takes many small kernels and magnifies
/// their rounding. So a call that is differentiated falls back above autograd, which keeps that pass on the CPU too.
at::Tensor householder_product(const at::Tensor& reflectors, const at::Tensor& factors) {
  TORCH_CHECK(reflectors.device() == factors.device(), "Expected all tensors to be on the same device");
  if (!is_differentiated(reflectors) && !is_differentiated(factors)) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return at::linalg_householder_product(reflectors, factors);
  }
  const at::Tensor product = at::linalg_householder_product(reflectors.cpu(), factors.cpu());
  announce("aten::linalg_householder_product");
  return product.to(kDevice);
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("linalg_householder_product", TORCH_FN(householder_product));
}

// PyTorch offers its kernel to every device, but it is only written for a few.
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  for (const char* name : {"kaiser_window", "kaiser_window.periodic", "kaiser_window.beta"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<run_on_host>());
}

}  // namespace

bool fallback_is_error() {
  const std::string policy = environment_variable("TENUN_FALLBACK").value_or("warn");
  if (policy != "warn" && policy != "error") throw UsageError("TENUN_FALLBACK can be warn or error, not '{}'", policy);
  return policy == "error";
}

Kernel fall_back_if(std::function<bool(const Call&)> is_slower, Kernel kernel) {
  return [is_slower = std::move(is_slower), kernel = std::move(kernel)](Call& call) {
    is_slower(call) && !fallback_is_error() ? call.decline() : kernel(call);
  };
}

void fall_back(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const c10::FunctionSchema& schema = op.schema();
  for (const c10::Argument& result : schema.returns()) {
    TORCH_CHECK_NOT_IMPLEMENTED(result.alias_info() == nullptr || result.alias_info()->isWrite(),
                                "tenun lacks the view ", schema.name());
  }
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(stack, schema.arguments().size());
  HostArguments host(schema);
  torch::jit::Stack results;
  for (size_t index = 0; index < arguments.size(); ++index) {
    results.push_back(host.move(schema.arguments()[index], arguments[index]));
  }
  {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastCPU);
    op.redispatchBoxed(host.keys(), &results);
  }
  // Only now, so that a call which PyTorch refuses raises PyTorch's error and is not counted.
  announce(schema.name());
  for (size_t index = 0; index < results.size(); ++index) {
    const std::optional<size_t> written = written_argument(schema, schema.returns()[index]);
    results[index] = written ? arguments[*written] : map_tensors(results[index], to_device);
  }
  host.write_back();
  torch::jit::drop(stack, arguments.size());
  std::ranges::move(results, std::back_inserter(stack));
}

}  // namespace tenun::bridge
