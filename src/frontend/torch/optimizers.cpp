// The optimizers' `fused=True`. The `_foreach_` operators need nothing here: PyTorch takes them apart, and the graph
// fuses the pieces.

#include "ops/optimizers.h"

#include "frontend/torch/call.h"
#include "frontend/torch/numbers.h"
#include "ops/movement.h"
#include "ops/pointwise.h"

namespace tenun::bridge {
namespace {

/// Where an optimizer's arguments are. All start with lists of weights, gradients and states, and end in the loss's
/// scale and whether that overflowed.
struct Arguments {
  size_t lists;
  size_t rate;
  size_t decay;
  size_t maximize;
  std::optional<size_t> optional_list = std::nullopt;
};

/// A weight and what goes with it, by the position of its list. Absent where the list is empty.
using Row = std::vector<Tensor>;

Tensor scalar_of(const c10::IValue& argument, DType dtype) {
  if (!argument.isTensor()) return prim::parameter(Scalar::from_double(dtype, argument.toDouble()));
  const at::Tensor& tensor = argument.toTensor();
  if (tensor.is_cpu()) return scalar_of(tensor.item<double>(), dtype);
  return ops::reshape(prim::cast(read(tensor), dtype), {});
}

Row read_row(const Call& call, Arguments positions, size_t index) {
  Row row(positions.lists);
  for (size_t list = 0; list < positions.lists; ++list) {
    const c10::ArrayRef<c10::IValue> tensors = call[list].toListRef();
    if (tensors.empty() && list == positions.optional_list) continue;
    if (tensors.size() != call[0].toListRef().size()) throw UsageError("the lists differ in length");
    row[list] = ops::widen(read(tensors[index].toTensor()));
    if (!is_float(row[list].dtype()) || row[list].type() != row[0].type()) throw Unsupported();
  }
  return row;
}

/// `update(row, descent, index)` replaces the values of a row.
void optimize(Call& call, Arguments positions, const auto& update) {
  const size_t scale = call.size() - 2;
  const size_t overflowed = call.size() - 1;
  std::vector<std::pair<const at::Tensor*, Tensor>> writes;
  for (size_t index = 0; index < call[0].toListRef().size(); ++index) {
    const Row before = read_row(call, positions, index);
    const DType dtype = before[0].dtype();
    Row row = before;
    if (call.has(scale)) row[1] = ops::binary(Op::Div, row[1], scalar_of(call[scale], dtype));
    const Tensor gradient = call.flag(positions.maximize) ? prim::unary(Op::Neg, row[1]) : row[1];
    update(row, ops::Descent{gradient, scalar_of(call[positions.rate], dtype), call.real(positions.decay)}, index);
    const Tensor skips = call.has(overflowed) ? ops::is_equal_to(scalar_of(call[overflowed], dtype), 1) : Tensor();
    for (size_t list = 0; list < positions.lists; ++list) {
      if (!row[list] || (list == 1 && !call.has(scale))) continue;
      const at::Tensor& tensor = call[list].toListRef()[index].toTensor();
      const Tensor value = skips ? ops::where(skips, before[list], row[list]) : row[list];
      writes.emplace_back(&tensor, prim::cast(value, to_dtype(tensor.scalar_type())));
    }
  }
  for (const auto& [tensor, value] : writes) write(*tensor, value);
}

Tensor step_of(const Call& call, size_t list, size_t index, const Row& row) {
  return scalar_of(call[list].toListRef().at(index), row[0].dtype());
}

template <bool kDecouplesDecay>
void adam(Call& call) {
  const ops::Adam options{call.real(7), call.real(8), call.real(10), kDecouplesDecay};
  const bool is_amsgrad = call.flag(11);
  const Arguments positions{.lists = is_amsgrad ? 5U : 4U, .rate = 6, .decay = 9, .maximize = 12};
  optimize(call, positions, [&](Row& row, const ops::Descent& descent, size_t index) {
    row.resize(5);
    ops::adam({row[0], row[2], row[3], row[4]}, descent, step_of(call, 5, index, row), options);
  });
}

void sgd(Call& call) {
  const ops::Momentum momentum{call.real(4), call.real(6), call.flag(7), call.flag(9)};
  const Arguments positions{.lists = 3, .rate = 5, .decay = 3, .maximize = 8, .optional_list = 2};
  optimize(call, positions, [&](Row& row, const ops::Descent& descent, size_t /*index*/) {
    ops::sgd(row[0], row[2], descent.gradient, ops::sgd_numbers(descent.rate, momentum, descent.decay));
  });
}

void adagrad(Call& call) {
  const Arguments positions{.lists = 3, .rate = 4, .decay = 6, .maximize = 8};
  optimize(call, positions, [&](Row& row, const ops::Descent& descent, size_t index) {
    ops::adagrad(row[0], row[2], descent, step_of(call, 3, index, row), call.real(5), call.real(7));
  });
}

const Operators kOperators = {
    {"_fused_adam_ _fused_adam_.tensor_lr", adam<false>},
    {"_fused_adamw_ _fused_adamw_.tensor_lr", adam<true>},
    {"_fused_sgd_ _fused_sgd_.tensor_lr", sgd},
    {"_fused_adagrad_ _fused_adagrad_.tensor_lr", adagrad},
};

}  // namespace
}  // namespace tenun::bridge
