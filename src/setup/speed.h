#pragma once

#include "device/device.h"
#include "execute/backend.h"

namespace tenun {

struct Speed {
  double operations_per_second = 0;  ///< In a product of F32 matrices.
  double bytes_per_second = 0;       ///< Read and written by a sum of two long vectors.
};

/// Times a device without tuning, in a few seconds at most beside compiling: the faster it is, the larger the operands.
Speed measure_speed(std::unique_ptr<Device> device);
Speed measure_speed(Backend& backend);

}  // namespace tenun
