#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "backend/kernel/compile_watch.h"
#include "backend/kernel/kernel_options.h"
#include "backend/kernel/tuner.h"
#include "execute/compiled_kernel.h"

namespace tenun {

/// Turns nests into programs, and compiles no kernel twice: a program is shared for as long as some plan holds it, and
/// its binary is kept on disk.
class KernelCache {
 public:
  KernelCache(Device& device, const KernelOptions& options);

  const Target& target() const { return target_; }
  DiskCache& disk() { return disk_; }

  /// An entry for each nest. Those that are missing are compiled in parallel.
  /// `sizes` has, for each nest, the table of sizes at which it is tuned.
  std::vector<KernelHandle> get(std::span<const Nest* const> nests,
                                std::span<const std::span<const int64_t>> sizes = {});
  /// The programs of each choice's candidates, likewise.
  std::vector<Tuner::Programs> build_candidates(std::span<Tuner::Choice* const> choices);

 private:
  using Entries = std::map<Digest, std::weak_ptr<const CompiledKernel>>;

  struct Job {
    const Nest* nest = nullptr;
    const Schedule* schedule = nullptr;
    kernel::Kernel kernel = {};
    Digest key = {};
    std::string binary = {};
    bool compiled = false;
    std::optional<std::string> rejection = {};  ///< What the driver said, if it does not take the kernel.
  };

  void choose_schedules(std::span<Tuner::Choice* const> choices);
  void write_kernel(Job& job) const;
  /// Where the driver rejects a chosen schedule, another is taken. Throws DeviceError if it rejects them all.
  std::vector<KernelHandle> build_chosen(std::span<Tuner::Choice* const> choices);
  /// Null for the kernels that the driver rejects.
  std::vector<KernelHandle> build(std::span<Job> jobs);
  void compile(Job& job) const;
  KernelHandle load(Job& job);
  void report_rejection();
  void forget_unused();

  Device& device_;
  Target target_;
  std::optional<size_t> candidate_;
  DiskCache disk_;
  std::string fingerprint_;
  Tuner tuner_;
  CompileWatch watch_;
  Entries by_nest_;
  Entries by_kernel_;
  size_t forget_at_ = 0;
  std::string last_rejection_;
  bool has_reported_ = false;
};

}  // namespace tenun
