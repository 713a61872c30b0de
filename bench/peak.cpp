// Prints the float32 operations a second that `peak THREADS` reaches with nothing but fused multiply-adds.

#include <chrono>
#include <cstdint>
#include <iostream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace {

// Enough independent chains to hide the instruction's latency, and few enough to stay in registers.
#if defined(__AVX512F__)
constexpr int kLanes = 16;
constexpr int kChains = 24;
#elif defined(__AVX__)
constexpr int kLanes = 8;
constexpr int kChains = 14;
#elif defined(__aarch64__)
constexpr int kLanes = 4;
constexpr int kChains = 24;
#else
constexpr int kLanes = 4;
constexpr int kChains = 14;
#endif
constexpr int64_t kRounds = 100'000'000;

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

/// The arguments are the chains. Volatile values keep the compiler from knowing or dropping any of the work.
void multiply_add(auto... sums) {
  const volatile float tiny = 1e-12F;
  const Vector factor = Vector{} + tiny;
  for (int64_t round = 0; round < kRounds; ++round) ((sums += sums * factor), ...);
  [[maybe_unused]] const volatile Vector total = (sums + ...);
}

template <int... Chain>
void run_chains(std::integer_sequence<int, Chain...> /*chains*/) {
  const volatile float one = 1;
  multiply_add((Vector{} + (one + Chain))...);
}

}  // namespace

int main(int count, char** arguments) {
  std::vector<std::thread> threads(count > 1 ? std::stoi(arguments[1]) : 1);
  const auto start = std::chrono::steady_clock::now();
  for (std::thread& thread : threads)
    thread = std::thread([] { run_chains(std::make_integer_sequence<int, kChains>{}); });
  for (std::thread& thread : threads) thread.join();
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::cout << 2.0 * kLanes * kChains * kRounds * static_cast<double>(threads.size()) / seconds.count() << '\n';
}
