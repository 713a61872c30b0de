#pragma once

#include <ATen/core/operator_name.h>
#include <ATen/core/stack.h>

#include <functional>
#include <string>

namespace tenun::bridge {

/// Registers the tables of Operators for `aten` with PyTorch's dispatcher, and the fallback for all other operators.
void register_operators();

using BoxedCall = std::function<void(torch::jit::Stack&)>;

/// The tables' kernel for an operator whose place in the dispatcher a shortcut has taken.
const BoxedCall& kernel_behind_shortcut(const c10::OperatorName& name);

/// Registers those of another library, once that has defined them. Those that it lacks are left out.
void register_library(const std::string& library);

}  // namespace tenun::bridge
