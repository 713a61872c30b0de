// Threads whose stacks are large enough for compilers, which recurse. A system's default is not: 512 KB on macOS, and
// 1 MB on Windows.

#pragma once

#include <functional>

namespace tenun {

/// Starts a thread that is never waited for. `work` must not throw. Throws std::system_error if there is no thread to
/// be had.
void start_detached_thread(std::function<void()> work);

/// Calls `work`, which must not throw, and returns when it has. That is on this thread if its stack is large, or if no
/// other can be started.
void with_large_stack(const std::function<void()>& work);

}  // namespace tenun
