#include "backend/kernel/trial.h"

#include <algorithm>
#include <random>

namespace tenun {
namespace {

using Clock = std::chrono::steady_clock;

/// Short launches are timed in a burst that lasts about this long.
constexpr Trial::Seconds kBurstTime{500e-6};
constexpr int64_t kLongestBurst = 32;
constexpr int kRounds = 4;
constexpr double kHopeless = 1.5;

constexpr size_t kSeedBytes = 1 << 16;

/// Zeros are safe as data and as indices. Some floats are ones, so that a schedule which skips zeros skips as many as
/// after a ReLU.
std::vector<std::byte> seed_for(DType dtype) {
  constexpr double kOnes = 0.5;
  std::vector<float> numbers(kSeedBytes / sizeof(float));
  std::minstd_rand engine;
  if (dtype == DType::F32) std::ranges::generate(numbers, [&] { return std::bernoulli_distribution(kOnes)(engine); });
  const auto bytes = std::as_bytes(std::span(numbers));
  return {bytes.begin(), bytes.end()};
}

std::shared_ptr<Buffer> filled(Device& device, DType dtype, int64_t elements) {
  const size_t bytes = elements * size_of(dtype);
  std::shared_ptr<Buffer> buffer = device.memory().allocate(bytes);
  std::vector<std::byte> seed = seed_for(dtype);
  seed.resize(std::min(bytes, kSeedBytes));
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
    buffers_.push_back(filled(device, nest.arrays[array].dtype, elements[array]));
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
  Seconds all = least * launches;
  for (int round = 0; round < kRounds && Clock::now() - begun + all < budget; ++round) all = std::min(all, run(*burst));
  if (launches == 1) return all;
  // Both times include one submission and one wait, and their difference does not. Noise may not make it too small.
  return std::max((all - least) / (launches - 1), all / launches / 2);
}

}  // namespace tenun
