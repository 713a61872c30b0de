#pragma once

#include "check/examine.h"

namespace tenun::check {

/// A job on which a device goes wrong.
struct Fault {
  Job job;
  Finding finding;
};

/// A part of the job, as small as a few dozen runs can find, on which the device still goes wrong. It ends at the first
/// node that is off, and keeps whatever has to be fused with that for the fault to show.
Fault narrow(Runner& runner, Fault fault, Sampling sampling);

}  // namespace tenun::check
