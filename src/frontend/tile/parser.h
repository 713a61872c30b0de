#pragma once

#include <string_view>

#include "frontend/tile/syntax.h"

namespace tenun::tile {

/// Throws Mistake for what the grammar does not allow, and for a source that is too long or nested too deeply.
syntax::Function parse(std::string_view source);

}  // namespace tenun::tile
