#pragma once

#include <memory>

#include "device/device.h"

namespace tenun::test {

/// The `cpu` device with the objects that it makes on a Mac. Linux can run them, as both pass a kernel's arguments in
/// the same registers.
std::unique_ptr<Device> make_mach_o_device();

}  // namespace tenun::test
