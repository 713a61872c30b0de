#include "platform/cores.h"

#ifdef _WIN32
#include <windows.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sched.h>
#endif

#include <algorithm>
#include <fstream>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "platform/cgroup.h"

namespace tenun {
namespace {

namespace fs = std::filesystem;

struct LogicalProcessor {
  std::string core;  ///< The list of its core's processors, which is the same for each of them.
  int64_t capacity = 0;
  bool has_level3 = false;
};

/// What the system does not tell makes the processor a core of its own, of unknown capacity.
LogicalProcessor read_processor(const fs::path& root, int number) {
  const fs::path folder = root / "sys/devices/system/cpu" / ("cpu" + std::to_string(number));
  LogicalProcessor processor{std::to_string(number)};
  std::ifstream(folder / "topology/thread_siblings_list") >> processor.core;
  std::ifstream(folder / "cpu_capacity") >> processor.capacity;
  for (int cache = 0, level = 0; std::ifstream(folder / "cache" / ("index" + std::to_string(cache)) / "level") >> level;
       ++cache) {
    if (level == 3) processor.has_level3 = true;
  }
  return processor;
}

/// Two threads on one core still hide each other's waits for memory. Small virtual machines are often just that.
int at_least_a_pair(int cores, int processors) { return std::max(cores, std::min(processors, 2)); }

int logical_processors() { return static_cast<int>(std::thread::hardware_concurrency()); }

#ifdef _WIN32

int allowed_cores() {
  using Record = SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX;
  DWORD bytes = 0;
  GetLogicalProcessorInformationEx(RelationProcessorCore, nullptr, &bytes);
  std::vector<char> records(bytes);
  const auto record = [&](DWORD offset) { return reinterpret_cast<Record*>(records.data() + offset); };
  if (!GetLogicalProcessorInformationEx(RelationProcessorCore, record(0), &bytes)) return logical_processors();
  int cores = 0;
  for (DWORD offset = 0; offset < bytes; offset += record(offset)->Size) ++cores;
  return at_least_a_pair(cores, logical_processors());
}

#elif defined(__APPLE__)

/// The first name leaves out Apple's efficiency cores. Older systems know only the second.
int allowed_cores() {
  for (const char* name : {"hw.perflevel0.physicalcpu", "hw.physicalcpu"}) {
    int cores = 0;
    size_t bytes = sizeof cores;
    if (sysctlbyname(name, &cores, &bytes, nullptr, 0) == 0) return at_least_a_pair(cores, logical_processors());
  }
  return logical_processors();
}

#elif defined(__linux__)

int allowed_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return logical_processors();
  std::vector<int> processors;
  for (int number = 0; number < CPU_SETSIZE; ++number) {
    if (CPU_ISSET(number, &allowed)) processors.push_back(number);
  }
  return count_cores(processors);
}

#else

int allowed_cores() { return logical_processors(); }

#endif

}  // namespace

int count_cores(std::span<const int> processors, const fs::path& root) {
  std::vector<LogicalProcessor> all;
  int64_t best_capacity = 0;
  for (const int number : processors) {
    all.push_back(read_processor(root, number));
    best_capacity = std::max(best_capacity, all.back().capacity);
  }
  const bool some_have_level3 = std::ranges::any_of(all, &LogicalProcessor::has_level3);
  std::set<std::string> cores;
  for (const LogicalProcessor& processor : all) {
    const bool is_weak = processor.capacity > 0 && processor.capacity < best_capacity / 2;
    const bool is_remote = some_have_level3 && !processor.has_level3;
    if (!is_weak && !is_remote) cores.insert(processor.core);
  }
  return at_least_a_pair(static_cast<int>(cores.size()), static_cast<int>(processors.size()));
}

int usable_cores() {
  static const std::optional<int64_t> quota = cgroup_cores();
  const int64_t cores = std::max(allowed_cores(), 1);
  return static_cast<int>(std::min(cores, quota.value_or(cores)));
}

}  // namespace tenun
