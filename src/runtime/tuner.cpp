#include "runtime/tuner.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "platform/error.h"
#include "platform/system.h"

namespace tenun {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// A nest is worth tuning from this many points on, and from this share of all the new nests' points.
constexpr double kLeastPoints = 1e7;
constexpr double kLeastShare = 0.005;
/// Launches that are timed together, so that the wait for the device counts for little.
constexpr int kBurst = 4;
constexpr int kRounds = 3;
/// A later candidate must win by this factor, which the noise of timing rarely gives it.
constexpr double kMargin = 1.03;
constexpr double kHopeless = 1.5;

double points_of(const Tuner::Choice& choice) {
  auto points = static_cast<double>(choice.launches);
  for (const Axis& axis : choice.nest->axes) points *= static_cast<double>(axis.extent);
  return points;
}

/// Arguments that the nest can run on. Zeros are safe as data and as indices.
std::vector<std::shared_ptr<Buffer>> zeroed_arguments(const Nest& nest, Memory& memory) {
  std::vector<int64_t> elements(nest.arrays.size(), 1);
  const auto reach = [&](int array, const Index& index) {
    elements[array] = std::max(elements[array], index.range().second + 1);
  };
  for (const Term& term : nest.terms) {
    if (term.kind == Term::Kind::Load) reach(term.source, term.index);
  }
  for (const Store& store : nest.stores) reach(store.array, store.index);
  const std::vector<std::byte> zeros(size_t{1} << 20);
  std::vector<std::shared_ptr<Buffer>> buffers;
  for (size_t array = 0; array < elements.size(); ++array) {
    const size_t bytes = elements[array] * size_of(nest.arrays[array].dtype);
    buffers.push_back(memory.allocate(bytes));
    for (size_t done = 0; done < bytes; done += zeros.size()) {
      memory.upload({buffers.back().get(), done}, std::span(zeros).first(std::min(zeros.size(), bytes - done)));
    }
  }
  return buffers;
}

}  // namespace

Tuner::Tuner(Device& device, DiskCache& disk, std::string context, Seconds budget)
    : device_(device), disk_(disk), context_(std::move(context)), budget_(budget) {}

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
  const Deadline deadline = Clock::now() + budget_;
  std::vector<Choice*> largest_first(choices.begin(), choices.end());
  std::ranges::stable_sort(largest_first, std::greater(), [](const Choice* choice) { return points_of(*choice); });
  double all_points = 0;
  for (const Choice* choice : choices) all_points += points_of(*choice);
  for (Choice* choice : largest_first) {
    if (choice->candidates.size() < 2 || points_of(*choice) < kLeastPoints) continue;
    const Digest key = digest(text("choice\n{}\n{}\n{}", context_, budget_.count(), *choice->nest));
    const std::optional<std::string> stored = disk_.find(key);
    const auto known =
        std::ranges::find(choice->candidates, stored, [](const Schedule& each) { return to_text(each); });
    if (known != choice->candidates.end()) {
      choice->chosen = known - choice->candidates.begin();
      continue;
    }
    try {
      if (points_of(*choice) >= kLeastShare * all_points && Clock::now() < deadline) {
        choice->chosen = fastest(*choice, build, deadline);
      }
    } catch (const OutOfMemoryError&) {
      continue;  // The plan itself may still fit, and a later process may have the room to tune.
    }
    disk_.put(key, to_text(choice->candidates[choice->chosen]));
  }
}

size_t Tuner::fastest(const Choice& choice, const Build& build, Deadline deadline) {
  const std::vector<std::shared_ptr<const Program>> programs = build(choice);
  if (!programs[0]) return 0;
  const std::vector<std::shared_ptr<Buffer>> buffers = zeroed_arguments(*choice.nest, device_.memory());
  std::vector<BufferView> arguments;
  arguments.reserve(buffers.size());
  for (const std::shared_ptr<Buffer>& buffer : buffers) arguments.push_back({buffer.get()});

  size_t best = 0;
  double best_time = HUGE_VAL;
  for (size_t candidate = 0; candidate < programs.size() && Clock::now() < deadline; ++candidate) {
    if (!programs[candidate]) continue;
    const std::unique_ptr<Sequence> sequence = device_.record(std::array{programs[candidate].get()});
    const auto time = [&](int launches) {
      device_.wait();
      const Clock::time_point start = Clock::now();
      for (int launch = 0; launch < launches; ++launch) sequence->launch(arguments);
      device_.wait();
      return Seconds(Clock::now() - start).count() / launches;
    };
    // A driver may finish compiling in the first launch, so that one counts only where there is no time for more.
    double least = time(1);
    const int launches = least * kBurst * kRounds < budget_.count() / 100 ? kBurst : 1;
    for (int round = 0; round < kRounds && Clock::now() + Seconds(least * launches) < deadline; ++round) {
      least = std::min(least, time(launches));
      if (least > kHopeless * best_time) break;
    }
    if (least * kMargin < best_time) std::tie(best, best_time) = std::pair(candidate, least);
  }
  return best;
}

}  // namespace tenun
