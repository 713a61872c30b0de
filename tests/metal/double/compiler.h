#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "include/host.h"

namespace tenun::metal {

inline constexpr size_t kBufferSlots = 31;

/// A parameter with the attribute `buffer`.
struct Slot {
  size_t index = 0;
  size_t element_bytes = 1;
  bool is_constant = false;
  bool is_written = false;
};

struct CompiledFunction {
  std::string name;
  uint64_t max_threads = 0;  ///< From its attribute, if it has one.
  std::vector<Slot> slots;
  bool has_matrices = false;
  bool synchronises = false;  ///< Whether its threads ever wait for each other.

  std::shared_ptr<void> library;
  metal_double::Entry* entry = nullptr;
  std::span<std::byte> shared;  ///< Its threadgroup variables.
};

/// Compiles a source with one kernel function against include/metal_stdlib, or finds it on disk. Signed overflow, a bad
/// shift and other undefined operations are then caught as it runs. Null if the source is rejected.
std::shared_ptr<const CompiledFunction> compile_function(const std::string& source, int version,
                                                         std::string& diagnostics);

}  // namespace tenun::metal
