// The limits that Linux's control groups, of either version, set on this process. The limit of a group also holds for
// all groups inside it, so the least on the way up counts. Other systems have none.

#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace tenun {

/// The quota of processor time, in cores and rounded up. `root` is where /proc and the mounts are looked for.
std::optional<int64_t> cgroup_cores(const std::filesystem::path& root = "/");

std::optional<int64_t> cgroup_memory_bytes(const std::filesystem::path& root = "/");

}  // namespace tenun
