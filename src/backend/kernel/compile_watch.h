#pragma once

#include <chrono>
#include <utility>

namespace tenun {

/// Notices when compiling has held a program up for so long that it could seem to hang.
class CompileWatch {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// Counts a stretch of compiling, and says whether to tell the user now. It says so only once.
  bool add(Time start, Time end) {
    constexpr std::chrono::seconds kPatience{4};
    // A program that has run for this long since the last stretch has shown that it is alive.
    constexpr std::chrono::seconds kPause{1};
    if (start - last_end_ > kPause) waited_ = {};
    waited_ += end - start;
    last_end_ = end;
    return waited_ >= kPatience && !std::exchange(has_told_, true);
  }

 private:
  Time last_end_;
  Time::duration waited_{};
  bool has_told_ = false;
};

}  // namespace tenun
