#pragma once

namespace tenun::bridge {

/// Has the operators of `torch.distributed` take tensors on the device, by way of the group's back end for the CPU.
void register_collectives();

}  // namespace tenun::bridge
