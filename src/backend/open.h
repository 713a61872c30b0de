#pragma once

#include <memory>
#include <string_view>

#include "execute/backend.h"

namespace tenun {

/// Opens a device by a name such as "cpu" or "reference:0". Throws UsageError if there is none.
std::unique_ptr<Backend> open_backend(std::string_view name);

}  // namespace tenun
