#pragma once

#include <stdexcept>

#include "platform/text.h"

namespace tenun {

/// Anything that Tenun throws. The constructor formats like `text`.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(std::string_view pattern, const Args&... arguments)
      : std::runtime_error(text(pattern, arguments...)) {}
};

/// A caller's mistake: a wrong shape, type, option or setting.
class UsageError : public Error {
  using Error::Error;
};

/// An index that lies outside its tensor.
class IndexError : public UsageError {
  using UsageError::UsageError;
};

class OutOfMemoryError : public Error {
  using Error::Error;
};

/// A driver is missing, refuses a request, or has lost its device.
class DeviceError : public Error {
  using Error::Error;
};

/// A broken invariant, which is a fault in Tenun itself.
class InternalError : public Error {
 public:
  template <typename... Args>
  explicit InternalError(std::string_view pattern, const Args&... arguments)
      : Error("internal error in Tenun, please report it: {}", text(pattern, arguments...)) {}
};

}  // namespace tenun
