#pragma once

#include <memory>

#include "device/device.h"

namespace tenun::test {

/// A device with any abilities, which proves a schedule without its hardware. It interprets the kernel IR, and a launch
/// throws InternalError, naming the instruction, if a kernel breaks a rule of kernel/kernel.h or a limit of `target`:
///  - an access outside its buffer or Shared array, or less aligned than promised;
///  - a race between threads or tasks, or an Output that overlaps another argument;
///  - a load of a Shared element that the task has not written;
///  - a barrier, an Exchange or an instruction on tiles that only some of its threads reach;
///  - a case that `Builder::raw` leaves undefined, even if nothing comes of the result.
std::unique_ptr<Device> make_interpreter_device(const Target& target);

}  // namespace tenun::test
