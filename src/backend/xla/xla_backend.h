#pragma once

#include <optional>

#include "device/xla/client.h"
#include "execute/backend.h"

namespace tenun {

/// Hands whole graphs to XLA as StableHLO. `types` stands in for the device's own, for tests.
std::unique_ptr<Backend> make_xla_backend(std::unique_ptr<xla::Client> client,
                                          const std::optional<Target>& types = std::nullopt);

/// The position in the provider's list if the name is "xla" or "xla:N". Throws as `open_device` if there is none.
std::optional<size_t> find_xla_device(std::string_view name);

}  // namespace tenun
