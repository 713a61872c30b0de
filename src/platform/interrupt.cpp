#include "platform/interrupt.h"

#include <atomic>
#include <chrono>
#include <utility>

namespace tenun {
namespace {

/// The test may have to wait some milliseconds for the language's own lock.
constexpr std::chrono::milliseconds kInterval(250);

std::atomic<bool (*)()> interrupt_test = nullptr;
thread_local const std::function<bool()>* cancellation_test = nullptr;

}  // namespace

const char* Interrupted::what() const noexcept { return "interrupted"; }

bool is_interrupted() {
  thread_local std::chrono::steady_clock::time_point next_test;
  const auto test = interrupt_test.load();
  const auto now = std::chrono::steady_clock::now();
  if (now < next_test) return false;
  if (test != nullptr && test()) return true;
  if (cancellation_test != nullptr && (*cancellation_test)()) return true;
  next_test = now + kInterval;
  return false;
}

void set_interrupt_test(bool (*test)()) { interrupt_test = test; }

CancellationScope::CancellationScope(const std::function<bool()>& test)
    : outer_(std::exchange(cancellation_test, test ? &test : nullptr)) {}

CancellationScope::~CancellationScope() { cancellation_test = outer_; }

}  // namespace tenun
