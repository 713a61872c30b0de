#pragma once

#include <span>

#include "device/buffer.h"
#include "interpreter/fault.h"
#include "kernel/kernel.h"

namespace tenun::test {

/// Runs a verified kernel on buffers of HostMemory: one task after another, and the threads of each in lockstep.
/// Throws Fault.
void interpret(const kernel::Kernel& kernel, const Target& target, std::span<const BufferView> arguments);

}  // namespace tenun::test
