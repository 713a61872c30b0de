#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "frontend/torch/call.h"

namespace tenun::bridge {

/// Reads TENUN_FALLBACK. Throws UsageError if it is neither `warn` nor `error`.
bool fallback_is_error();

/// `kernel`, except on the calls where it `is_slower` than the fallback, unless that is forbidden.
Kernel fall_back_if(std::function<bool(const Call&)> is_slower, Kernel kernel);

/// Runs an operator on PyTorch's CPU kernels, counts it, and writes back what it changed. If it throws, the stack and
/// all tensors are as they were.
void fall_back(const c10::OperatorHandle& op, torch::jit::Stack& stack);

}  // namespace tenun::bridge
