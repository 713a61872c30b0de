#pragma once

#include <nanobind/nanobind.h>

namespace tenun {

/// Adds what the `tenun` command needs: the lists of devices, their self-test and timing, and the settings.
void bind_devices(nanobind::module_& core);

}  // namespace tenun
