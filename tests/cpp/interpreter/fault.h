#pragma once

#include "platform/error.h"

namespace tenun::test {

/// A rule that a kernel breaks. Each caller on the way out adds what it knows of the place.
class Fault : public Error {
  using Error::Error;
};

}  // namespace tenun::test
