#include "platform/thread.h"

#ifdef _WIN32
#include <process.h>
#include <windows.h>
#else
#include <pthread.h>
#endif

#include <cerrno>
#include <memory>
#include <system_error>
#include <tuple>

namespace tenun {
namespace {

/// What Linux gives by default. Only the pages in use take memory.
constexpr size_t kLargeStack = size_t{8} << 20;

using Work = std::function<void()>;

void run_and_delete(void* work) { (*std::unique_ptr<Work>(static_cast<Work*>(work)))(); }

#ifdef _WIN32

using Handle = HANDLE;

/// Gives zero or an `errno`.
int start(Handle& thread, Work* work) {
  const auto enter = [](void* argument) -> unsigned { return run_and_delete(argument), 0; };
  const uintptr_t started =
      _beginthreadex(nullptr, kLargeStack, enter, work, STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr);
  thread = reinterpret_cast<Handle>(started);
  return started == 0 ? errno : 0;
}

void detach(Handle thread) { CloseHandle(thread); }

void join(Handle thread) {
  WaitForSingleObject(thread, INFINITE);
  CloseHandle(thread);
}

size_t stack_bytes() {
  ULONG_PTR low = 0;
  ULONG_PTR high = 0;
  GetCurrentThreadStackLimits(&low, &high);
  return high - low;
}

#else

using Handle = pthread_t;

int start(Handle& thread, Work* work) {
  const auto enter = [](void* argument) -> void* { return run_and_delete(argument), nullptr; };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kLargeStack);
  const int error = pthread_create(&thread, &attributes, enter, work);
  pthread_attr_destroy(&attributes);
  return error;
}

void detach(Handle thread) {
#ifdef __linux__
  pthread_setname_np(thread, "tenun");
#endif
  pthread_detach(thread);
}

void join(Handle thread) { pthread_join(thread, nullptr); }

size_t stack_bytes() {
#ifdef __APPLE__
  return pthread_get_stacksize_np(pthread_self());
#else
  size_t bytes = 0;
  if (pthread_attr_t attributes; pthread_getattr_np(pthread_self(), &attributes) == 0) {
    pthread_attr_getstacksize(&attributes, &bytes);
    pthread_attr_destroy(&attributes);
  }
  return bytes;
#endif
}

#endif

Handle start_thread(Work work) {
  auto owned = std::make_unique<Work>(std::move(work));
  Handle thread{};
  if (const int error = start(thread, owned.get())) throw std::system_error(error, std::generic_category());
  std::ignore = owned.release();  // It is the thread's now.
  return thread;
}

}  // namespace

void start_detached_thread(std::function<void()> work) { detach(start_thread(std::move(work))); }

void with_large_stack(const std::function<void()>& work) {
  thread_local const bool is_large = stack_bytes() >= kLargeStack / 2;
  if (is_large) return work();
  try {
    join(start_thread(work));
  } catch (const std::system_error&) {
    work();
  }
}

}  // namespace tenun
