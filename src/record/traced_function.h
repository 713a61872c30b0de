#pragma once

#include <atomic>
#include <functional>

#include "record/trace.h"

namespace tenun {

/// Runs a program that is written over `ops`, and remembers its traces: a call whose arguments have the types of an
/// earlier one, and the same elements wherever those were consulted, goes straight to that one's plan. Calls may come
/// from any thread, and take turns. They work in a child that was forked during another thread's call too.
class TracedFunction {
 public:
  using Body = std::function<std::vector<Tensor>(std::span<const Tensor> arguments)>;

  TracedFunction();
  ~TracedFunction();
  TracedFunction(const TracedFunction&) = delete;
  TracedFunction& operator=(const TracedFunction&) = delete;

  /// All calls with one `variant` must have bodies that do the same. The results own their elements.
  std::vector<HostArray> call(std::vector<int64_t> variant, std::span<const HostArray> arguments, const Body& body);

 private:
  class Cache;

  std::atomic<Cache*> cache_;
};

}  // namespace tenun
