#pragma once

#include <optional>
#include <span>
#include <string>

#include "device/driver.h"
#include "execute/disk_cache.h"
#include "setup/probe.h"
#include "setup/settings.h"

namespace tenun {

struct DeviceChoice {
  std::string name;    ///< For `open_backend`.
  std::string notice;  ///< For the user, unless they have chosen this device themselves.
};

using Examiner = std::function<Verdict(const std::string& name)>;

/// Takes the saved device; else, if `search`, the first hardware GPU of these drivers that is faster than the CPU; else
/// the CPU. A GPU must pass the quick self-test. `verdicts` keeps what the examiner found, for as long as the driver
/// and the code generator stay the same, except for failures that are cheap to meet again.
DeviceChoice choose_device(std::span<const Driver> drivers, const std::optional<Settings>& settings, bool search,
                           DiskCache verdicts, const Examiner& examiner);

/// The name of this process's device: TENUN_DEVICE, or else what `choose_device` makes of the user's settings, in which
/// case it gives the notice. Throws UsageError if the settings cannot be read.
std::string default_device();

}  // namespace tenun
