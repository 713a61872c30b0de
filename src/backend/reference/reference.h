#pragma once

#include "execute/backend.h"

namespace tenun {

/// The oracle for all other devices: it interprets a graph node by node and element by element, with no pass, and
/// aggregates floats in double precision.
std::unique_ptr<Backend> make_reference_backend();

}  // namespace tenun
