#pragma once

#include <functional>
#include <list>

#include "platform/mutex.h"
#include "runtime/trace.h"

namespace tenun {

/// Runs a program that is written over `ops`, and remembers its traces: a call whose arguments have the types of an
/// earlier one, and the same elements wherever those were consulted, goes straight to that one's plan. Calls may come
/// from any thread, and take turns.
class TracedFunction {
 public:
  using Body = std::function<std::vector<Tensor>(std::span<const Tensor> arguments)>;

  /// All calls with one `variant` must have bodies that do the same. The results own their elements.
  std::vector<HostArray> call(std::vector<int64_t> variant, std::span<const HostArray> arguments, const Body& body);

 private:
  struct Replay {
    std::vector<int64_t> key;
    /// Arguments, by number, with the elements that they must have.
    std::vector<std::pair<int, HostArray>> guards;
    /// The last gives the results.
    std::vector<Trace::Step> steps;
    std::set<std::shared_ptr<Known>> constants;
  };

  std::vector<HostArray> trace(std::vector<int64_t> key, std::span<const HostArray> arguments, const Body& body);

  Mutex mutex_;
  std::list<Replay> replays_;  ///< The latest first.
  Trace::Folded folded_;
  /// Those of the latest trace, which its successor is likely to need even if it cannot be replayed.
  std::set<std::shared_ptr<Known>> constants_;
};

}  // namespace tenun
