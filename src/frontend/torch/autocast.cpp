// `torch.autocast("tenun")`, with the lists of operators that PyTorch keeps for all accelerators.

#include <ATen/autocast_mode.h>

#include <span>

#include "frontend/torch/boxed.h"

namespace tenun::bridge {
namespace {

enum class Policy : uint8_t {
  Lower,         ///< Arguments become the low-precision type.
  Single,        ///< Arguments become float32.
  SingleResult,  ///< The last argument, `dtype`, becomes float32 unless it is given.
  Widest,        ///< Arguments become float32 if one of them is, and otherwise the low-precision type.
};

void cast_and_call(Policy policy, const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastPrivateUse1);
  const std::span arguments = std::span(stack).last(op.schema().arguments().size());
  if (policy == Policy::SingleResult) {
    const bool is_eligible = at::autocast::is_eligible(arguments.front().toTensor(), c10::kPrivateUse1);
    if (is_eligible && arguments.back().isNone()) arguments.back() = at::kFloat;
    return op.callBoxed(stack);
  }
  const auto is_single = [](const c10::IValue& argument) {
    return argument.isTensor() && argument.toTensor().defined() && argument.toTensor().scalar_type() == at::kFloat;
  };
  const bool widens =
      policy == Policy::Single || (policy == Policy::Widest && std::ranges::any_of(arguments, is_single));
  const at::ScalarType type = widens ? at::kFloat : at::autocast::get_autocast_dtype(c10::kPrivateUse1);
  for (c10::IValue& argument : arguments) {
    argument = map_tensors(argument,
                           [&](const at::Tensor& x) { return at::autocast::cached_cast(type, x, c10::kPrivateUse1); });
  }
  op.callBoxed(stack);
}

template <Policy policy>
void kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  cast_and_call(policy, op, *stack);
}

template <Policy policy>
void register_all(torch::Library& library, std::initializer_list<const char*> names) {
  for (const char* name : names) library.impl(name, torch::CppFunction::makeFromBoxedFunction<kernel<policy>>());
}

}  // namespace

#define TENUN_NAME(name, ...) #name __VA_OPT__("." #__VA_ARGS__),

// NOLINTBEGIN(bugprone-suspicious-missing-comma): an overload's name is joined to its operator's.
TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, library) {
  register_all<Policy::Lower>(library, {AT_FORALL_LOWER_PRECISION_FP(TENUN_NAME)});
  // As cuDNN's layers are.
  register_all<Policy::Lower>(library, {"lstm.input", "lstm.data", "gru.input", "gru.data", "rnn_tanh.input",
                                        "rnn_tanh.data", "rnn_relu.input", "rnn_relu.data"});
  register_all<Policy::Single>(
      library, {"norm.Scalar", "norm.ScalarOpt_dim", "binary_cross_entropy", AT_FORALL_FP32(TENUN_NAME)});
  register_all<Policy::SingleResult>(library, {AT_FORALL_FP32_SET_OPT_DTYPE(TENUN_NAME)});
  register_all<Policy::Widest>(library, {AT_FORALL_PROMOTE(TENUN_NAME)});
}
// NOLINTEND(bugprone-suspicious-missing-comma)

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) { library.fallback(torch::CppFunction::makeFallthrough()); }

}  // namespace tenun::bridge
