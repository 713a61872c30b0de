#include "platform/cores.h"

#ifdef _WIN32
#include <windows.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sched.h>
#include <sys/auxv.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <bit>
#include <fstream>
#include <optional>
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

int count_deserving(const std::vector<LogicalProcessor>& all) {
  int64_t best_capacity = 0;
  for (const LogicalProcessor& processor : all) best_capacity = std::max(best_capacity, processor.capacity);
  const bool some_have_level3 = std::ranges::any_of(all, &LogicalProcessor::has_level3);
  std::set<std::string> cores;
  for (const LogicalProcessor& processor : all) {
    const bool is_weak = processor.capacity > 0 && processor.capacity < best_capacity / 2;
    const bool is_remote = some_have_level3 && !processor.has_level3;
    if (!is_weak && !is_remote) cores.insert(processor.core);
  }
  return at_least_a_pair(static_cast<int>(cores.size()), static_cast<int>(all.size()));
}

// For each system, the two functions that follow give zero where it does not tell.

#ifdef _WIN32

using Record = SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX;

void for_each_record(LOGICAL_PROCESSOR_RELATIONSHIP kind, const auto& visit) {
  DWORD bytes = 0;
  GetLogicalProcessorInformationEx(kind, nullptr, &bytes);
  std::vector<char> records(bytes);
  const auto record = [&](DWORD offset) { return reinterpret_cast<Record*>(records.data() + offset); };
  if (!GetLogicalProcessorInformationEx(kind, record(0), &bytes)) return;
  for (DWORD offset = 0; offset < bytes; offset += record(offset)->Size) visit(*record(offset));
}

/// The cache of this level that serves a core.
std::optional<CACHE_RELATIONSHIP> cache_of(const GROUP_AFFINITY& core, int level) {
  std::optional<CACHE_RELATIONSHIP> found;
  for_each_record(RelationCache, [&](const Record& record) {
    const GROUP_AFFINITY& served = record.Cache.GroupMask;
    if (record.Cache.Level == level && served.Group == core.Group && (served.Mask & core.Mask) != 0)
      found = record.Cache;
  });
  return found;
}

int allowed_cores() {
  DWORD_PTR allowed = 0;
  DWORD_PTR present = 0;
  // Only a process within one group of up to 64 processors has a mask.
  const bool has_mask =
      GetActiveProcessorGroupCount() == 1 && GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present);
  std::vector<LogicalProcessor> all;
  for_each_record(RelationProcessorCore, [&](const Record& record) {
    const GROUP_AFFINITY& core = record.Processor.GroupMask[0];
    const LogicalProcessor processor{.core = std::to_string(all.size()), .has_level3 = cache_of(core, 3).has_value()};
    all.insert(all.end(), std::popcount(has_mask ? core.Mask & allowed : core.Mask), processor);
  });
  return count_deserving(all);
}

/// Higher for a faster core. It follows the flags, where older headers have no name for it.
BYTE efficiency_class(const PROCESSOR_RELATIONSHIP& core) { return reinterpret_cast<const BYTE*>(&core)[1]; }

int64_t level2_share() {
  std::optional<PROCESSOR_RELATIONSHIP> fastest;
  for_each_record(RelationProcessorCore, [&](const Record& record) {
    if (!fastest || efficiency_class(record.Processor) > efficiency_class(*fastest)) fastest = record.Processor;
  });
  const std::optional<CACHE_RELATIONSHIP> cache = fastest ? cache_of(fastest->GroupMask[0], 2) : std::nullopt;
  if (!cache) return 0;
  return int64_t{cache->CacheSize} * std::popcount(fastest->GroupMask[0].Mask) / std::popcount(cache->GroupMask.Mask);
}

#elif defined(__APPLE__)

/// Some have 32 bits and some 64, which on a little-endian machine comes to the same.
int64_t system_number(const std::string& name) {
  int64_t number = 0;
  size_t bytes = sizeof number;
  return sysctlbyname(name.c_str(), &number, &bytes, nullptr, 0) == 0 ? number : 0;
}

/// Apple's efficiency cores have about a third of the others' speed. An Intel Mac may know no levels.
int allowed_cores() {
  int64_t cores = 0;
  for (int64_t level = 0; level < system_number("hw.nperflevels"); ++level) {
    const std::string prefix = "hw.perflevel" + std::to_string(level);
    std::string kind(32, '\0');
    size_t bytes = kind.size();
    sysctlbyname((prefix + ".name").c_str(), kind.data(), &bytes, nullptr, 0);
    if (level == 0 || (kind[0] != '\0' && !kind.starts_with("Efficiency")))
      cores += system_number(prefix + ".physicalcpu");
  }
  if (cores == 0) cores = system_number("hw.physicalcpu");
  return at_least_a_pair(static_cast<int>(cores), static_cast<int>(system_number("hw.logicalcpu")));
}

/// On Apple silicon a cluster of cores shares the cache, and the plain name gives that of the efficiency cores.
int64_t level2_share() {
#ifdef __aarch64__
  return system_number("hw.perflevel0.l2cachesize") / std::max<int64_t>(system_number("hw.perflevel0.cpusperl2"), 1);
#else
  return system_number("hw.l2cachesize");
#endif
}

#else

int allowed_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 0;
  std::vector<int> processors;
  for (int number = 0; number < CPU_SETSIZE; ++number) {
    if (CPU_ISSET(number, &allowed)) processors.push_back(number);
  }
  return count_cores(processors);
}

int64_t level2_share() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  if (const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) return bytes;
#endif
  // The C library knows it only on x86. The first two caches are those of the first level.
  int64_t kilobytes = 0;
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index2/size") >> kilobytes;
  return kilobytes << 10;
}

#endif

}  // namespace

int count_cores(std::span<const int> processors, const fs::path& root) {
  std::vector<LogicalProcessor> all;
  for (const int number : processors) all.push_back(read_processor(root, number));
  return count_deserving(all);
}

int usable_cores() {
  static const std::optional<int64_t> quota = cgroup_cores();
  const int allowed = allowed_cores();
  const int64_t cores = allowed > 0 ? allowed : std::max<int64_t>(std::thread::hardware_concurrency(), 1);
  return static_cast<int>(std::min(cores, quota.value_or(cores)));
}

int64_t level2_cache_bytes() {
  const int64_t bytes = level2_share();
  return bytes > 0 ? bytes : int64_t{512} << 10;
}

bool has_arm_dot_products() {
#if defined(__aarch64__) && defined(__linux__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(__aarch64__) && defined(__APPLE__)
  return true;
#else
  return false;
#endif
}

}  // namespace tenun
