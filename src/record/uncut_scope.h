#pragma once

namespace tenun {

/// While one lives, this thread's recording does not cut the pending graph for being full. A cut stores all values that
/// are held, and those within a composite's definition may be far larger than its arguments and results.
class UncutScope {
 public:
  UncutScope() { ++depth(); }
  ~UncutScope() { --depth(); }
  UncutScope(const UncutScope&) = delete;
  UncutScope& operator=(const UncutScope&) = delete;

  static bool is_open() { return depth() > 0; }

 private:
  static int& depth() {
    thread_local int open = 0;
    return open;
  }
};

}  // namespace tenun
