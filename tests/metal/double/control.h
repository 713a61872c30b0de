#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <type_traits>
#include <vector>

#include "device/metal/api.h"

/// A stand-in for Metal, Foundation and the Objective-C runtime that holds its caller to their documented rules. It
/// does work as late as they allow, so that a missing wait shows, and it compiles kernels as C++.
namespace tenun::metal {

struct FakeGpu {
  std::string name;
  bool is_apple_silicon = false;
  bool has_unified_memory = false;
  uint64_t simd_width = 32;
};

/// What a test can set and see.
struct Control {
  std::vector<FakeGpu> gpus = {{"AMD Radeon Pro (double)", false, false, 64}, {"Apple M1 (double)", true, true}};
  bool lists_gpus = true;  ///< Otherwise there is only the default one.
  int64_t macos = 15;
  size_t memory_bytes = size_t{4} << 30;
  size_t foreign_bytes = 0;        ///< That other programs hold.
  uint64_t pipeline_threads = 0;   ///< Unless zero, no pipeline allows more.
  bool fails_next_commit = false;  ///< That command buffer then does nothing, and later ones run.
  std::set<std::string> refusals;  ///< Selectors whose next call gives nil.

  /// Otherwise, a broken rule ends the process.
  bool collects_violations = false;
  std::vector<std::string> violations;
  std::map<std::string, int> calls;  ///< By selector.
  int waits = 0;                     ///< Calls that had to wait for work.
};

Control& control();

/// The classes of the objects that exist, with their numbers.
std::map<std::string, int> live_objects();
/// Of the buffers that exist.
size_t allocated_bytes();

/// Objective-C's code for a type.
template <typename T>
std::string encoding() {
  if constexpr (std::is_void_v<T>) return "v";
  if constexpr (std::is_same_v<T, bool>) return "B";
  if constexpr (std::is_same_v<T, int64_t>) return "q";
  if constexpr (std::is_same_v<T, uint64_t>) return "Q";
  if constexpr (std::is_same_v<T, Id>) return "@";
  if constexpr (std::is_same_v<T, Id*>) return "^@";
  if constexpr (std::is_same_v<T, Selector>) return ":";
  if constexpr (std::is_same_v<T, const char*>) return "r*";
  if constexpr (std::is_same_v<T, void*>) return "^v";
  if constexpr (std::is_same_v<T, const void*>) return "r^v";
  if constexpr (std::is_same_v<T, Extent>) return "{QQQ}";
  if constexpr (std::is_same_v<T, SystemVersion>) return "{qqq}";
  return "?";
}

/// The codes of a method's result and arguments.
template <typename Result, typename... Arguments>
std::string encoding(Result (* /*method*/)(Arguments...)) {
  return (encoding<Result>() + ... + encoding<Arguments>());
}

/// The `encoding` of each method that the double has, by selector.
std::map<std::string, std::string> method_types();

}  // namespace tenun::metal
