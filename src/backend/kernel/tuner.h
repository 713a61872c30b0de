#pragma once

#include <chrono>
#include <functional>
#include <span>
#include <vector>

#include "device/device.h"
#include "execute/disk_cache.h"
#include "schedule/schedule.h"

namespace tenun {

/// Picks schedules for the nests that dominate a plan by timing their candidates on the device. Each choice is kept on
/// disk, also where the time for trials ran out and the first candidate stayed, so a later process does not time again.
/// Only where a GPU's driver compiles too slowly for the candidates to be tried does the next process go on.
class Tuner {
 public:
  struct Choice {
    const Nest* nest = nullptr;
    int64_t launches = 0;  ///< In one run of the plan.
    std::vector<Schedule> candidates = {};
    size_t chosen = 0;
    std::span<const int64_t> sizes = {};  ///< Those to time it at, if it loads any at run time.
  };

  /// A program for each candidate, or null where the device cannot run it.
  using Programs = std::vector<std::shared_ptr<const Program>>;
  using Build = std::function<std::vector<Programs>(std::span<Choice* const>)>;

  /// `context` holds all beside the nest that a choice depends on. The budget is for each plan, and a CPU
  /// gets a twentieth of it.
  Tuner(Device& device, DiskCache& disk, std::string context, std::chrono::duration<double> budget);

  /// TENUN_TUNE_SECONDS, or else 5 seconds. Throws UsageError if the variable holds no such number.
  static std::chrono::duration<double> default_budget();

  void choose(std::span<Choice* const> choices, const Build& build);

 private:
  using Deadline = std::chrono::time_point<std::chrono::steady_clock, std::chrono::duration<double>>;

  Digest key_of(const Choice& choice) const;
  /// Takes the choice from the disk if it is there.
  bool recall(Choice& choice);
  size_t fastest(const Choice& choice, const Programs& programs, Deadline deadline);

  Device& device_;
  DiskCache& disk_;
  std::string context_;
  std::chrono::duration<double> budget_;
};

}  // namespace tenun
