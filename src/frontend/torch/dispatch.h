#pragma once

namespace tenun::bridge {

/// Registers every table of Operators with PyTorch's dispatcher, and the fallback for all other operators.
void register_operators();

}  // namespace tenun::bridge
