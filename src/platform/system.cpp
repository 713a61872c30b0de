#include "platform/system.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <new>

#include "platform/cgroup.h"
#include "platform/files.h"

namespace tenun {

constexpr std::align_val_t kAlignment{64};

std::optional<std::string> environment_variable(const char* name) {
#ifdef _WIN32
  // The C runtime's copy is in the legacy code page, and misses what another runtime in the process has set.
  const std::filesystem::path wide_name = name;
  std::wstring value(GetEnvironmentVariableW(wide_name.c_str(), nullptr, 0), L'\0');
  value.resize(GetEnvironmentVariableW(wide_name.c_str(), value.data(), static_cast<DWORD>(value.size())));
  if (value.empty()) return std::nullopt;
  return to_utf8(value);
#else
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
#endif
}

void warn(std::string_view message) { std::cerr << "tenun: " << message << '\n'; }

#ifdef _WIN32

size_t physical_memory() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof status;
  GlobalMemoryStatusEx(&status);
  return status.ullTotalPhys;
}

void* allocate_memory(size_t bytes) { return operator new(bytes, kAlignment, std::nothrow); }
void free_memory(void* memory, size_t /*bytes*/) { operator delete(memory, kAlignment); }

void at_fork(void (* /*before*/)(), void (* /*in_parent*/)(), void (* /*in_child*/)()) {}

#else

namespace {

constexpr size_t kHugePage = size_t{2} << 20;

size_t whole_huge_pages(size_t bytes) { return (bytes + kHugePage - 1) / kHugePage * kHugePage; }

}  // namespace

size_t physical_memory() {
  const size_t installed = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  static const std::optional<int64_t> allowed = cgroup_memory_bytes();
  return allowed ? std::min(installed, static_cast<size_t>(*allowed)) : installed;
}

void* allocate_memory(size_t bytes) {
  if (bytes < kHugePage) return operator new(bytes, kAlignment, std::nothrow);
  // Mapped rather than taken from the heap, so that freeing it returns it to the system.
  void* memory = mmap(nullptr, whole_huge_pages(bytes), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
#ifdef MADV_HUGEPAGE
  madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

void free_memory(void* memory, size_t bytes) {
  if (bytes < kHugePage) {
    operator delete(memory, kAlignment);
  } else {
    munmap(memory, whole_huge_pages(bytes));
  }
}

void at_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) { pthread_atfork(before, in_parent, in_child); }

#endif

bool may_have_gpu() {
#ifdef __linux__
  // Render nodes serve the open drivers and AMD's. The rest: NVIDIA's, its Jetson's, WSL's, Arm's and Qualcomm's.
  constexpr std::array kPrefixes = {"renderD", "nvidia", "nvgpu", "nvhost", "dxg", "mali", "kgsl"};
  for (const char* folder : {"/dev", "/dev/dri"}) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error); !error && entry != end(entry);
         entry.increment(error)) {
      const std::string name = entry->path().filename().string();
      if (std::ranges::any_of(kPrefixes, [&](const char* prefix) { return name.starts_with(prefix); })) return true;
    }
  }
  return false;
#else
  return true;
#endif
}

int fork_count() {
  static int count = [] {
    at_fork(nullptr, nullptr, [] { ++count; });
    return 0;
  }();
  return count;
}

}  // namespace tenun
