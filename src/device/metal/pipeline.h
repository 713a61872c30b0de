#pragma once

#include "device/metal/gpu.h"

namespace tenun::metal {

/// A compiled function, with the size of its threadgroups.
struct Pipeline {
  Object state;
  int64_t threads = 1;
};

/// Compiles the function `name` without fast math, on any thread. Throws DeviceError if Metal rejects it, or cannot run
/// it with so many threads.
Pipeline build_pipeline(const Gpu& gpu, const std::string& source, const std::string& name, int64_t threads);

}  // namespace tenun::metal
