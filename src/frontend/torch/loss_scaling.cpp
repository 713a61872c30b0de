// The two operators behind `torch.amp.GradScaler`.

#include "ops/loss_scaling.h"

#include "frontend/torch/call.h"
#include "ops/movement.h"

namespace tenun::bridge {
namespace {

Tensor one_element(const Call& call, size_t position, DType dtype) {
  const Tensor value = call.value(position);
  if (value.dtype() != dtype || value.elements() != 1) throw UsageError("{} is not a single {}", value, dtype);
  return ops::reshape(value, {});
}

Tensor shaped_like(const at::Tensor& tensor, const Tensor& value) {
  return ops::reshape(value, to_sizes(tensor.sizes()));
}

void unscale(Call& call) {
  std::vector<Tensor> gradients = call.values(0);
  const Tensor found = ops::unscale(gradients, one_element(call, 2, DType::F32), one_element(call, 1, DType::F32));
  const c10::ArrayRef<c10::IValue> tensors = call[0].toListRef();
  for (size_t index = 0; index < tensors.size(); ++index) write(tensors[index].toTensor(), gradients[index]);
  write(call.tensor(1), shaped_like(call.tensor(1), found));
}

void update_scale(Call& call) {
  const auto [scale, run] =
      ops::next_scale({one_element(call, 0, DType::F32), one_element(call, 1, DType::I32)},
                      one_element(call, 2, DType::F32), call.real(3), call.real(4), call.integer(5));
  write(call.tensor(1), shaped_like(call.tensor(1), run));
  call.give(shaped_like(call.tensor(0), scale));
}

const Operators kOperators = {
    {"_amp_foreach_non_finite_check_and_unscale_", unscale},
    {"_amp_update_scale_", update_scale},
};

}  // namespace
}  // namespace tenun::bridge
