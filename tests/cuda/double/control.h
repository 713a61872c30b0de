#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "device/cuda/api.h"

/// A stand-in for libcuda.so.1 that holds its caller to the documented rules. It does work as late as they allow, so
/// that a missing wait shows, and it interprets PTX.
namespace tenun::cuda {

#define TENUN_CUDA_DECLARE(name, symbol, ...) extern "C" Result symbol(__VA_ARGS__);
TENUN_CUDA_FUNCTIONS(TENUN_CUDA_DECLARE)
#undef TENUN_CUDA_DECLARE

inline constexpr Result kInvalidValue{1};
inline constexpr Result kNotInitialized{3};
inline constexpr Result kNoDevice{100};
inline constexpr Result kInvalidImage{200};
inline constexpr Result kInvalidContext{201};
inline constexpr Result kInvalidPtx{218};
inline constexpr Result kInvalidHandle{400};
inline constexpr Result kNotFound{500};
inline constexpr Result kIllegalAddress{700};

/// What a test can set and see.
struct Control {
  int capability = 90;
  int multiprocessors = 2;
  int grid_width = INT32_MAX;
  int grid_height = 65535;
  size_t memory_bytes = size_t{4} << 30;
  size_t foreign_bytes = 0;                ///< That other programs hold.
  std::map<std::string, Result> failures;  ///< By symbol: what its next call returns, having done nothing.

  /// Otherwise, a broken rule ends the process, since destructors ignore what they are told.
  bool collects_violations = false;
  std::vector<std::string> violations;
  std::map<std::string, int> calls;  ///< By symbol.
  int waits = 0;                     ///< Calls that had to wait for work.
};

Control& control();

/// The number of allocations and handles that exist.
size_t live_objects();
/// The number of contexts on the calling thread's stack.
size_t context_depth();

}  // namespace tenun::cuda
