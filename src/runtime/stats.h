#pragma once

#include <atomic>
#include <cstdint>

namespace tenun {

/// What this process has done so far.
struct Stats {
  std::atomic<int64_t> plans_built = 0;
  std::atomic<int64_t> kernels_compiled = 0;  ///< Not counting those found in the disk cache.
  std::atomic<int64_t> kernels_launched = 0;
  std::atomic<int64_t> kernels_on_host = 0;  ///< Moved off a device that lacks a type.
};

Stats& stats();

}  // namespace tenun
