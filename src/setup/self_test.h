#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "device/device.h"
#include "execute/backend.h"

namespace tenun {

/// An operation that a device gets wrong.
struct SelfTestFailure {
  std::string operation;
  std::string problem;
};

enum class SelfTestDepth : uint8_t {
  Quick,  ///< The operations that most programs use. It stops at the first failure.
  Full,
};

/// Runs small graphs on a device and on `reference`, and gives the operations on which they differ or the device
/// throws. It leaves out the types that the device lacks. `announce` is told of each operation as it begins, for the
/// case that the driver crashes or hangs.
std::vector<SelfTestFailure> self_test(std::unique_ptr<Device> device, SelfTestDepth depth,
                                       const std::function<void(std::string_view)>& announce = nullptr);

/// The full test's graphs, for a device that is no `Device`. `target` tells its types.
std::vector<SelfTestFailure> self_test(Backend& backend, const Target& target,
                                       const std::function<void(std::string_view)>& announce);

}  // namespace tenun
