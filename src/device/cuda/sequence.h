#pragma once

#include "device/cuda/context.h"
#include "device/device.h"

namespace tenun::cuda {

/// A sequence of GpuPrograms. Its first run launches them one by one, since many plans never run again. Later runs
/// launch one CUDA graph, after updating the nodes whose arguments have moved.
std::unique_ptr<Sequence> make_sequence(Context& context, std::span<const Program* const> programs,
                                        const Dependencies& dependencies);

}  // namespace tenun::cuda
