#pragma once

#include <atomic>
#include <chrono>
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
  std::atomic<int64_t> kernels_on_host = 0;        ///< Moved off a device that lacks a type.
  std::atomic<int64_t> nanoseconds_compiling = 0;  ///< Planning, tuning, and compiling or loading kernels.
  std::string device;                              ///< Its name, set once, when the recorder has opened it.

  std::mutex fallbacks_mutex;
  std::map<std::string, int64_t> fallbacks;  ///< By operator, the calls that ran on a framework's own kernels.
};

Stats& stats();

/// Counts the time for which it lives as spent compiling.
class CompilingScope {
 public:
  CompilingScope() = default;
  CompilingScope(const CompilingScope&) = delete;
  CompilingScope& operator=(const CompilingScope&) = delete;
  ~CompilingScope() {
    stats().nanoseconds_compiling += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace tenun
