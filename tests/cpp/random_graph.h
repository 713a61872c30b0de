#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace tenun::test {

/// A well-formed graph that the seed fixes, on whose outputs all correct devices agree within sharp `Bounds`.
Graph random_graph(uint64_t seed);

}  // namespace tenun::test
