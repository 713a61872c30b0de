#pragma once

#include <string>

#include "kernel/target.h"

namespace tenun::cuda {

/// What the driver says of a GPU. The limits default to those of most.
struct Gpu {
  int capability = 0;  ///< 86 for 8.6.
  int multiprocessors = 1;
  int multiprocessor_threads = 1024;
  int level2_bytes = 0;
  int kilohertz = 0;
  int memory_kilohertz = 0;
  int memory_bus_bits = 0;
  int block_threads = 1024;
  int shared_bytes = 48 << 10;  ///< That a block can declare statically.
  int grid_width = INT32_MAX;
  int grid_height = 65535;
  size_t memory_bytes = 0;
  std::string name = {};
  int device = 0;
};

Gpu query_gpu(int ordinal);

Target target_of(const Gpu& gpu);

}  // namespace tenun::cuda
