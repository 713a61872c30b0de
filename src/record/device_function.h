#pragma once

#include "record/traced_function.h"

namespace tenun {

/// A `TracedFunction` whose arguments and results may lie on the device, so that what one call gives feeds the next
/// with no transfer. No call writes to an argument.
class DeviceFunction {
 public:
  using Body = TracedFunction::Body;
  enum class Destination : uint8_t { Host, Device };

  DeviceFunction();
  ~DeviceFunction();
  DeviceFunction(const DeviceFunction&) = delete;
  DeviceFunction& operator=(const DeviceFunction&) = delete;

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
