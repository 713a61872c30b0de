#pragma once

#include <vector>

#include "schedule/nest/nest.h"

namespace tenun {

/// The indices at which a nest loads from or stores to an array.
std::vector<Index*> accesses(Nest& nest, int array);
std::vector<const Index*> accesses(const Nest& nest, int array);

/// Takes a multiple of `alignment` elements off the front of an array that has `elements`, as many as the nest does not
/// touch, and returns how many. Steps on different parts of an array so get equal nests.
int64_t rebase(Nest& nest, int array, Size elements, int64_t alignment);

}  // namespace tenun
