#pragma once

#include <vector>

#include "device/driver.h"
#include "device/metal/api.h"

namespace tenun::metal {

/// What Metal tells of a GPU.
struct Traits {
  std::string name;
  bool is_apple_silicon = false;  ///< An M1 or later. The others are Intel's, AMD's, or those of virtual machines.
  bool has_bfloat = false;        ///< It takes version 3.1 of the language.
  bool has_unified_memory = false;
  int64_t shared_bytes = 0;
  int64_t max_buffer_bytes = 0;
};

Target target_of(const Traits& traits);

/// A device that can be opened.
struct Gpu {
  Object device;
  Traits traits;
  DeviceInfo info;
};

/// The fastest kinds first. Throws DeviceError if there is none.
std::vector<Gpu> find_gpus();

}  // namespace tenun::metal
