#pragma once

#include "frontend/onnx/call.h"
#include "ops/recurrent_step.h"

namespace tenun::onnx {

/// Gives an activation its next number, for which it passes the default.
using TakeNumber = std::function<Tensor(float fallback)>;

/// The activation that an attribute names, in any case. It takes up to two numbers.
ops::Activation named_activation(std::string_view attribute, std::string_view name, const TakeNumber& first,
                                 const TakeNumber& second);

/// Takes the numbers of an attribute in turn, as scalars of the type of `like`.
TakeNumber numbers_in_turn(const Call& call, std::string_view attribute, const Tensor& like);

}  // namespace tenun::onnx
