#pragma once

#include <string>

namespace tenun::bridge {

/// Registers the tables of Operators for `aten` with PyTorch's dispatcher, and the fallback for all other operators.
void register_operators();

/// The same for those of another library, once that has defined them. Those that it lacks are left out.
void register_library(const std::string& library);

}  // namespace tenun::bridge
