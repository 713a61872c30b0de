#include "platform/cgroup.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace tenun {
namespace {

namespace fs = std::filesystem;

bool lists(const std::string& commas, const std::string& word) {
  return ("," + commas + ",").find("," + word + ",") != std::string::npos;
}

/// The table of mounts spells a space or a backslash as a backslash and three octal digits.
fs::path unescaped(std::string path) {
  for (size_t at = 0; (at = path.find('\\', at)) != std::string::npos; ++at) {
    const auto character = static_cast<char>(std::strtol(path.substr(at + 1, 3).c_str(), nullptr, 8));
    path.replace(at, 4, 1, character);
  }
  return path;
}

struct Mount {
  fs::path group;   ///< The topmost group that it shows. A container sees no higher.
  fs::path folder;  ///< Where that group's files are.
};

/// The mounts of version 1's hierarchy with this controller, or of version 2's one hierarchy if none is named.
std::vector<Mount> mounts_of(const fs::path& root, const std::string& controller) {
  std::vector<Mount> mounts;
  std::ifstream table(root / "proc/self/mountinfo");
  for (std::string line; std::getline(table, line);) {
    const size_t separator = line.find(" - ");
    if (separator == std::string::npos) continue;
    std::string unused, group, folder, type, options;
    std::istringstream(line) >> unused >> unused >> unused >> group >> folder;
    std::istringstream(line.substr(separator)) >> unused >> type >> unused >> options;
    const bool is_wanted = controller.empty() ? type == "cgroup2" : type == "cgroup" && lists(options, controller);
    if (is_wanted) mounts.push_back({unescaped(group), root / unescaped(folder).relative_path()});
  }
  return mounts;
}

/// The folders of this process's group for a controller, and of the groups around it.
std::vector<fs::path> group_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream table(root / "proc/self/cgroup");
  std::string hierarchy, controllers, group;
  while (std::getline(table, hierarchy, ':') && std::getline(table, controllers, ':') && std::getline(table, group)) {
    const bool is_version2 = controllers.empty();
    if (!is_version2 && !lists(controllers, controller)) continue;
    for (const Mount& mount : mounts_of(root, is_version2 ? "" : controller)) {
      const fs::path inside = fs::path(group).lexically_relative(mount.group);
      if (inside.empty() || *inside.begin() == "..") continue;
      folders.push_back(mount.folder);
      for (const fs::path& name : inside) folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

/// Where there is no limit, version 2 has the word "max" and version 1 has -1 or a huge number.
std::optional<int64_t> cores_in(const fs::path& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return (quota + period - 1) / period;
}

std::optional<int64_t> memory_bytes_in(const fs::path& folder) {
  for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
    if (int64_t bytes = 0; std::ifstream(folder / file) >> bytes && bytes > 0) return bytes;
  }
  return std::nullopt;
}

std::optional<int64_t> least(const std::vector<fs::path>& folders, std::optional<int64_t> (*read)(const fs::path&)) {
  std::optional<int64_t> result;
  for (const fs::path& folder : folders) {
    if (const std::optional<int64_t> limit = read(folder)) result = std::min(*limit, result.value_or(*limit));
  }
  return result;
}

}  // namespace

std::optional<int64_t> cgroup_cores(const fs::path& root) { return least(group_folders(root, "cpu"), cores_in); }

std::optional<int64_t> cgroup_memory_bytes(const fs::path& root) {
  return least(group_folders(root, "memory"), memory_bytes_in);
}

}  // namespace tenun
