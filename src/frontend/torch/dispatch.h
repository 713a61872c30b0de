#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>

#include <functional>
#include <string>

namespace tenun::bridge {

/// Registers the tables of Operators for `aten` with PyTorch's dispatcher, and the fallback for all other operators.
void register_operators();

/// The kernel of an operator that always falls back.
void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack);

using BoxedCall = std::function<void(torch::jit::Stack&)>;

/// The tables' kernel for an operator whose place in the dispatcher a shortcut has taken.
const BoxedCall& kernel_behind_shortcut(const c10::OperatorName& name);

/// Registers those of another library, once that has defined them. Those that it lacks are left out.
void register_library(const std::string& library);

}  // namespace tenun::bridge
