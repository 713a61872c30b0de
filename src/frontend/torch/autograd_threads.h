// An operator is only recorded, which takes less time than handing a backward pass to a thread of the device's own. So
// each pass runs on the thread that begins it, and autograd starts no thread for the device. Had it started one, no
// forked child could run a backward pass, even on the CPU.

#pragma once

#include <c10/core/Device.h>

namespace tenun::bridge {

/// The count that PyTorch is to be told: 1, but for 0 while autograd asks how many threads it needs.
c10::DeviceIndex reported_device_count();

/// Has autograd start the threads that it would start without Tenun. It does so once, for its first backward pass.
void start_autograd_threads();

/// Keeps the backward passes that TorchScript begins on their thread. `tenun.torch` sees to those that Python begins.
void keep_scripted_passes_on_their_thread();

}  // namespace tenun::bridge
