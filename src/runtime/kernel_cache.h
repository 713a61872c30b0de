#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "device/device.h"
#include "runtime/disk_cache.h"
#include "schedule/nest.h"

namespace tenun {

/// Turns nests into programs, and compiles no kernel twice: a program is shared for as long as some plan holds it, and
/// its binary is kept on disk.
class KernelCache {
 public:
  struct Entry {
    Digest key;
    std::unique_ptr<Program> program;
    std::optional<DType> missing_type = std::nullopt;  ///< Why there is no program.
  };
  using Handle = std::shared_ptr<const Entry>;

  KernelCache(Device& device, const Target& target, DiskCache disk);

  /// An entry for each nest. Those that are missing are compiled in parallel.
  std::vector<Handle> get(std::span<const Nest* const> nests);

 private:
  using Entries = std::map<Digest, std::weak_ptr<const Entry>>;
  struct Job;

  void schedule(Job& job) const;
  void forget_unused();

  Device& device_;
  Target target_;
  DiskCache disk_;
  std::string fingerprint_;
  Entries by_nest_;
  Entries by_kernel_;
  size_t forget_at_ = 0;
};

}  // namespace tenun
