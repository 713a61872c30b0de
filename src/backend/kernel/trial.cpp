#include "backend/kernel/trial.h"

#include <algorithm>

namespace tenun {
namespace {

using Clock = std::chrono::steady_clock;

/// Short launches are timed in a burst that lasts about this long, so that the wait for the device counts for little.
constexpr Trial::Seconds kBurstTime{500e-6};
constexpr int64_t kLongestBurst = 32;
constexpr int kRounds = 4;
constexpr double kHopeless = 1.5;

/// Zeros are safe as data and as indices.
std::shared_ptr<Buffer> zeros(Device& device, size_t bytes) {
  std::shared_ptr<Buffer> buffer = device.memory().allocate(bytes);
  const std::vector<std::byte> seed(std::min<size_t>(bytes, 1 << 16));
  device.memory().upload({buffer.get()}, seed);
  for (size_t done = seed.size(); done < bytes; done *= 2) {
    device.copy({buffer.get(), done}, {buffer.get()}, std::min(done, bytes - done));
  }
  return buffer;
}

}  // namespace

Trial::Trial(Device& device, const Nest& nest, std::span<const int64_t> sizes) : device_(device) {
  std::vector<int64_t> elements(nest.arrays.size(), 1);
  const auto reach = [&](int array, const Index& index) {
    elements[array] = std::max<int64_t>({elements[array], index.range().second + 1, nest.arrays[array].elements});
  };
  for (const Term& term : nest.terms) {
    if (term.kind == Term::Kind::Load) reach(term.source, term.index);
  }
  for (const Store& store : nest.stores) reach(store.array, store.index);
  for (size_t array = 0; array < elements.size(); ++array) {
    buffers_.push_back(zeros(device, elements[array] * size_of(nest.arrays[array].dtype)));
  }
  if (!nest.has_runtime_sizes) return;
  device.memory().upload({buffers_.back().get()}, std::as_bytes(sizes).first(buffers_.back()->bytes()));
}

Trial::Seconds Trial::time(const Program& program, Seconds rival, Seconds budget) {
  const Clock::time_point begun = Clock::now();
  std::vector<BufferView> arguments;
  const auto record = [&](int64_t launches) {
    arguments.clear();
    for (int64_t launch = 0; launch < launches; ++launch) {
      for (const std::shared_ptr<Buffer>& buffer : buffers_) arguments.push_back({buffer.get()});
    }
    return device_.record(std::vector(launches, &program));
  };
  const auto run = [&](Sequence& sequence) {
    device_.wait();
    const Clock::time_point start = Clock::now();
    sequence.launch(arguments);
    device_.wait();
    return Seconds(Clock::now() - start);
  };
  // A driver may finish compiling in the first launch, so that one counts only where there is no time for more.
  const std::unique_ptr<Sequence> once = record(1);
  Seconds least = run(*once);
  if (Clock::now() - begun + least > budget) return least;
  least = std::min(least, run(*once));
  const int64_t launches = std::clamp(static_cast<int64_t>(kBurstTime / std::max(least, kBurstTime / kLongestBurst)),
                                      int64_t{1}, kLongestBurst);
  if (launches == 1 && least > kHopeless * rival) return least;
  const std::unique_ptr<Sequence> burst = record(launches);
  for (int round = 0; round < kRounds && Clock::now() - begun + least * launches < budget; ++round) {
    least = std::min(least, run(*burst) / launches);
  }
  return least;
}

}  // namespace tenun
