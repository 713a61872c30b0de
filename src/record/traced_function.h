#pragma once

#include <atomic>
#include <functional>

#include "record/trace.h"

namespace tenun {

/// Runs a program that is written over `ops`, and remembers its traces. A call goes straight to an earlier one's graphs
/// if it has the same types, sizes that meet that trace's guards, and the same elements wherever it specialised on
/// those. Calls may come from any thread, and take turns. They work in a child that was forked during another thread's
/// call.
///
/// Arguments and results may lie on the device, so that what one call gives feeds the next with no transfer. No call
/// writes to an argument.
class TracedFunction {
 public:
  using Body = std::function<std::vector<Tensor>(std::span<const Tensor> arguments)>;
  enum class Destination : uint8_t { Host, Device };

  TracedFunction();
  ~TracedFunction();
  TracedFunction(const TracedFunction&) = delete;
  TracedFunction& operator=(const TracedFunction&) = delete;

  /// All calls with one `variant` must have bodies that do the same. The results own their elements.
  /// `is_open` marks, among the dimensions of all arguments in turn, those that are traced as symbols.
  /// An argument on the device is downloaded only if its elements choose the path.
  std::vector<ConcreteValue> call(std::vector<int64_t> variant, std::span<ConcreteValue> arguments, const Body& body,
                                  const std::vector<bool>& is_open, Destination destination);

 private:
  class Cache;

  std::atomic<Cache*> cache_;
};

/// A copy on the device alone.
ConcreteValue upload(const HostArray& array);

}  // namespace tenun
