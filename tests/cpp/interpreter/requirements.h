#pragma once

#include "kernel/kernel.h"

namespace tenun::test {

/// Throws Fault if the kernel asks for more than the target has, or breaks a rule that shows without running it.
void check_requirements(const kernel::Kernel& kernel, const Target& target);

}  // namespace tenun::test
