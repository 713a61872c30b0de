#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace tenun {

/// What this process has done so far.
struct Stats {
  std::atomic<int64_t> plans_built = 0;
  std::atomic<int64_t> kernels_compiled = 0;  ///< Not counting those found in the disk cache.
  std::atomic<int64_t> kernels_launched = 0;
  std::atomic<int64_t> kernels_on_host = 0;  ///< Moved off a device that lacks a type.

  std::mutex fallbacks_mutex;
  std::map<std::string, int64_t> fallbacks;  ///< By operator, the calls that ran on a framework's own kernels.
};

Stats& stats();

}  // namespace tenun
