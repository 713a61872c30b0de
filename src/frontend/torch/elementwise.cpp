#include "frontend/torch/elementwise.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/native/TypeProperties.h>

#include <algorithm>

#include "frontend/torch/numbers.h"
#include "ops/arithmetic.h"

namespace tenun::bridge {
namespace {

using Tensors = c10::SmallVector<const at::Tensor*, 4>;

DType accept(Takes takes, DType dtype) {
  if (takes == Takes::AsFloats && !is_float(dtype)) return to_dtype(c10::get_default_dtype_as_scalartype());
  const bool refused = (takes == Takes::Numbers && dtype == DType::Bool) ||
                       (takes == Takes::Floats && !is_float(dtype)) || (takes == Takes::Bits && is_float(dtype)) ||
                       (takes == Takes::Integers && !is_integer(dtype));
  if (refused) throw Unsupported();
  return dtype;
}

Tensor convert(const c10::IValue& argument, char role, DType promoted) {
  const DType arithmetic = arithmetic_type(promoted);
  const DType scalar_type = role == 'w' || role == 'n' ? arithmetic : promoted;
  if (!argument.isTensor()) {
    const at::Scalar number = argument.toScalar();
    if (role == 'n' && number.isFloatingPoint() && !is_float(promoted)) throw Unsupported();
    return prim::parameter(cast(to_element(number, scalar_type), arithmetic));
  }
  const at::Tensor& tensor = argument.toTensor();
  if (role == 'm') return read_mask(tensor);
  if (is_host_scalar(tensor)) return prim::parameter(cast(cast(element_of(tensor), scalar_type), arithmetic));
  Tensor value = read(tensor);
  if (value.dtype() == promoted && promoted == arithmetic) return value;
  return ops::widen(prim::cast(value, tensor.dim() == 0 ? scalar_type : promoted));
}

/// Whether `a` nests inside `b` in the result: the first operand that steps through both differently decides.
std::optional<bool> nests_inside(const Tensors& operands, const Shape& shape, int a, int b) {
  for (const at::Tensor* operand : operands) {
    const auto stride = [&](int dim) {
      const int64_t own = dim - std::ssize(shape) + operand->dim();
      return own < 0 || operand->size(own) != shape[dim] ? 0 : operand->stride(own);
    };
    if (stride(a) == 0 || stride(b) == 0) continue;
    if (stride(a) != stride(b)) return stride(a) < stride(b);
    if (shape[a] < shape[b]) return true;
  }
  return std::nullopt;
}

/// The strides that PyTorch gives the result, by which channels last and transposed tensors stay so.
c10::DimVector result_strides(const Tensors& operands, const Shape& shape) {
  if (std::ranges::all_of(operands, [](const at::Tensor* operand) { return operand->is_contiguous(); })) return {};
  Layout order = row_major(shape.size());
  for (int next = static_cast<int>(order.size()) - 2; next >= 0; --next) {
    for (size_t moving = next, inner = next + 1; inner < order.size(); ++inner) {
      const std::optional<bool> is_inside = nests_inside(operands, shape, order[moving], order[inner]);
      if (is_inside == false) break;
      if (is_inside) std::swap(order[std::exchange(moving, inner)], order[inner]);
    }
  }
  return c10::DimVector(strides_of(shape, order));
}

void run(const Elementwise& op, Call& call) {
  Operands operands{call, accept(op.takes, computable(to_dtype(promoted_type(call, op.roles))))};
  for (size_t position = 0; position < op.roles.size(); ++position) {
    if (op.roles[position] == '-' || !call.has(position)) continue;
    operands.values[position] = convert(call[position], op.roles[position], operands.promoted);
  }
  Call::Result result{op.formula(operands)};
  const DType computed = result.value.dtype();
  if (computed != DType::Bool && computed != operands.promoted)
    result.value = prim::cast(result.value, operands.promoted);
  give_elementwise(call, op.roles, std::move(result));
}

}  // namespace

at::ScalarType promoted_type(const Call& call, std::string_view roles) {
  at::native::ResultTypeState state;
  for (size_t position = 0; position < roles.size(); ++position) {
    if ((roles[position] != 'x' && roles[position] != 'w') || !call.has(position)) continue;
    state = call[position].isTensor() ? at::native::update_result_type_state(call.tensor(position), state)
                                      : at::native::update_result_type_state(call[position].toScalar(), state);
  }
  return at::native::result_type(state);
}

Tensor read_mask(const at::Tensor& mask) {
  if (mask.scalar_type() != at::kBool) throw Unsupported();
  return is_host_scalar(mask) ? prim::parameter(element_of(mask)) : read(mask);
}

void give_elementwise(Call& call, std::string_view roles, Call::Result&& result) {
  const at::Tensor* destination = call.destination();
  Tensors tensors;
  for (size_t position = 0; position < roles.size(); ++position) {
    if (roles[position] == '-' || !call.has(position) || !call[position].isTensor()) continue;
    tensors.push_back(&call.tensor(position));
    if (destination != nullptr) at::assert_no_partial_overlap(*destination, *tensors.back());
  }
  result.strides = result_strides(tensors, result.value.shape());
  result.converts = destination == tensors.front();
  call.give(std::move(result));
}

std::vector<Operators::Entry> elementwise_operators(std::initializer_list<Elementwise> table) {
  std::vector<Operators::Entry> entries;
  for (const Elementwise& op : table) entries.push_back({std::string(op.names), [op](Call& call) { run(op, call); }});
  return entries;
}

}  // namespace tenun::bridge
