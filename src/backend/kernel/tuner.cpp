#include "backend/kernel/tuner.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "backend/kernel/trial.h"
#include "platform/error.h"
#include "platform/system.h"
#include "platform/thread_pool.h"

namespace tenun {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// A nest is worth tuning from this much work on, and from this share of all the new nests' work.
constexpr double kMinWork = 1e7;
constexpr double kMinShare = 0.002;
/// A CPU's first candidate is seldom far from the best, so it gets a share of the budget and tunes only larger nests.
constexpr double kCpuShare = 0.05;
/// A GPU's driver compiles slowly. That has an allowance of its own, of so many budgets.
constexpr double kGpuBuildShare = 2;
/// A later candidate must win by this factor, which the noise of timing rarely gives it.
constexpr double kMargin = 1.02;

double share_for(const Device& device) { return device.target().is_gpu() ? 1 : kCpuShare; }

/// In multiply-adds of a matmul. A point of any other nest moves about one element.
double work_of(const Tuner::Choice& choice, const Target& target) {
  const bool is_matmul = !choice.nest->axes_with(Role::Column).empty();
  auto work = static_cast<double>(choice.launches * (is_matmul ? 1 : target.element_fmas));
  for (const Axis& axis : choice.nest->axes) work *= static_cast<double>(axis.extent);
  return work;
}

}  // namespace

Tuner::Tuner(Device& device, DiskCache& disk, std::string context, Seconds budget)
    : device_(device), disk_(disk), context_(std::move(context)), budget_(share_for(device) * budget) {}

Seconds Tuner::default_budget() {
  const std::string setting = environment_variable("TENUN_TUNE_SECONDS").value_or("5");
  std::istringstream stream(setting);
  double seconds = 0;
  if (!(stream >> seconds) || !stream.eof() || seconds < 0) {
    throw UsageError("TENUN_TUNE_SECONDS must be a number of seconds, or 0 for no tuning, not '{}'", setting);
  }
  return Seconds(seconds);
}

void Tuner::choose(std::span<Choice* const> choices, const Build& build) {
  if (budget_.count() == 0) return;
  Deadline deadline = Clock::now() + budget_;
  Seconds building(0);
  const auto work = [&](const Choice* choice) { return work_of(*choice, device_.target()); };
  const double min_work = kMinWork / share_for(device_);
  double all_work = 0;
  std::vector<Choice*> open;
  for (Choice* choice : choices) {
    all_work += work(choice);
    if (choice->candidates.size() > 1 && work(choice) >= min_work && !recall(*choice)) open.push_back(choice);
  }
  std::ranges::stable_sort(open, std::greater(), work);
  for (std::span<Choice* const> left = open; !left.empty();) {
    // Enough candidates are compiled together to occupy every core.
    size_t count = 0;
    for (int64_t kernels = 0; count < left.size() && kernels < int64_t{2} * thread_count(); ++count) {
      kernels += std::ssize(left[count]->candidates);
    }
    const bool timed = work(left[0]) >= kMinShare * all_work && Clock::now() < deadline;
    // What is left stays open for a later process.
    if (timed && building > kGpuBuildShare * budget_) return;
    const Clock::time_point start = Clock::now();
    const std::vector<Programs> programs = timed ? build(left.first(count)) : std::vector<Programs>();
    if (device_.target().is_gpu()) {
      const Seconds spent = Clock::now() - start;
      building += spent;
      deadline += spent;
    }
    for (size_t each = 0; each < count; ++each) {
      try {
        if (timed) left[each]->chosen = fastest(*left[each], programs[each], deadline);
        disk_.put(key_of(*left[each]), to_text(left[each]->candidates[left[each]->chosen]));
      } catch (const OutOfMemoryError&) {
        continue;  // The plan itself may still fit, and a later process may have the room to tune.
      }
    }
    left = left.subspan(count);
  }
}

Digest Tuner::key_of(const Choice& choice) const {
  return digest(text("choice\n{}\n{}\n{}", context_, budget_.count(), *choice.nest));
}

bool Tuner::recall(Choice& choice) {
  const std::optional<std::string> stored = disk_.find(key_of(choice));
  const auto known = std::ranges::find(choice.candidates, stored, [](const Schedule& each) { return to_text(each); });
  if (known == choice.candidates.end()) return false;
  choice.chosen = known - choice.candidates.begin();
  return true;
}

size_t Tuner::fastest(const Choice& choice, const Programs& programs, Deadline deadline) {
  const bool has_program = std::ranges::any_of(programs, [](const auto& program) { return program != nullptr; });
  if (!has_program || Clock::now() >= deadline) return 0;
  Trial trial(device_, *choice.nest, choice.sizes);
  size_t best = 0;
  Seconds best_time(HUGE_VAL);
  for (size_t candidate = 0; candidate < programs.size() && Clock::now() < deadline; ++candidate) {
    if (!programs[candidate]) continue;
    const Seconds time = trial.time(*programs[candidate], best_time, deadline - Clock::now());
    if (time * kMargin < best_time) std::tie(best, best_time) = std::pair(candidate, time);
  }
  return best;
}

}  // namespace tenun
