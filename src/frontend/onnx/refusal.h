#pragma once

#include "platform/error.h"

namespace tenun::onnx {

/// A model that Tenun cannot run, and another runtime may: it uses something unsupported, or a node cannot be traced.
/// A malformed file, a feed that does not fit and a failure of the device are other errors.
class Refusal : public UsageError {
  using UsageError::UsageError;
};

}  // namespace tenun::onnx
