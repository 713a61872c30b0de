#pragma once

// Mesa's software driver counts the passes of a thread through all its loops, and past a limit it runs each loop once,
// without a word.

#include "device/device.h"

namespace tenun::vulkan {

/// Finds the device's `Target::max_iterations` by running a long loop.
int64_t probe_iterations(Device& device);

/// What the argument that `with_alarm` adds must hold at first. The kernel changes it only to raise the alarm.
inline constexpr std::array<int32_t, 2> kQuietAlarm = {0, 2};

/// The kernel with one more argument, and a last short loop that shows whether the limit was reached. Schedules keep
/// under it, but cannot know the counts that depend on data.
kernel::Kernel with_alarm(kernel::Kernel kernel);

}  // namespace tenun::vulkan
