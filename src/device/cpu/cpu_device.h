#pragma once

#include "device/device.h"

namespace tenun {

/// The host's processor, on all the cores that the process may use. A launch is done when it returns.
std::unique_ptr<Device> make_cpu_device();

}  // namespace tenun
