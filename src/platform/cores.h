// Which of a machine's processors deserve a thread. The logical processors of one core (SMT) share its vector units and
// its caches, so a core counts once. An efficiency core counts too, as threads take each other's tasks, unless it is so
// slow that the others would wait for its last one.

#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

namespace tenun {

/// Such cores among these logical processors, by Linux's topology. `root` is where /sys is looked for. A core is left
/// out if it has under half the capacity of the best, or lacks the third-level cache that another has.
int count_cores(std::span<const int> processors, const std::filesystem::path& root = "/");

/// The threads to compute on: one for each such core within this process's affinity and its container's quota.
int usable_cores();

/// A fast core's share of its second-level cache.
int64_t level2_cache_bytes();

/// Whether this is an Arm processor with `sdot`, which LLVM does not find out.
bool has_arm_dot_products();

}  // namespace tenun
