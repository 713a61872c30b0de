#include "setup/device_choice.h"

#include <algorithm>

#include "device/xla/client.h"
#include "execute/stats.h"
#include "platform/error.h"
#include "platform/files.h"
#include "platform/system.h"
#include "setup/self_test.h"

namespace tenun {
namespace {

/// Empty if the driver is absent.
std::vector<DeviceInfo> devices_of(const Driver& driver) {
  try {
    return driver.list();
  } catch (const Error&) {
    return {};
  }
}

class Chooser {
 public:
  Chooser(std::span<const Driver> drivers, DiskCache passes) : drivers_(drivers), passes_(std::move(passes)) {}

  std::optional<DeviceChoice> saved(const Settings& settings) {
    // The CPU's description changes with the cores that a process may use.
    if (settings.driver == "cpu") return DeviceChoice{"cpu", ""};
    const Driver* driver = find_driver(settings.driver);
    const std::vector<DeviceInfo> devices = driver == nullptr ? std::vector<DeviceInfo>() : devices_of(*driver);
    for (size_t index = 0, seen = 0; index < devices.size(); ++index) {
      if (devices[index].description != settings.description || seen++ != settings.ordinal) continue;
      if (driver->open != nullptr && !is_proved(*driver, index, devices[index])) return std::nullopt;
      return DeviceChoice{name_of(*driver, index), ""};
    }
    remarks_ += text("The saved device, {} on {}, is not there. ", settings.description, settings.driver);
    return std::nullopt;
  }

  std::optional<DeviceChoice> first_gpu() {
    for (const Driver& driver : drivers_) {
      const std::vector<DeviceInfo> devices = devices_of(driver);
      for (size_t index = 0; index < devices.size(); ++index) {
        if (!devices[index].is_hardware_gpu || !is_proved(driver, index, devices[index])) continue;
        const std::string name = name_of(driver, index);
        return with_notice(name, text("{} ({})", name, devices[index].description));
      }
    }
    return std::nullopt;
  }

  DeviceChoice cpu() const { return with_notice("cpu", refused_.empty() ? "the CPU, having found no GPU" : "the CPU"); }

 private:
  const Driver* find_driver(std::string_view name) const {
    // It takes no quick self-test, which XLA would compile for seconds.
    static constexpr Driver kXla{xla::kName, [] { return xla::provider().list(); }, nullptr};
    const auto driver = std::ranges::find(drivers_, name, &Driver::name);
    if (driver != drivers_.end()) return &*driver;
    return name == kXla.name ? &kXla : nullptr;
  }

  static std::string name_of(const Driver& driver, size_t index) { return text("{}:{}", driver.name, index); }

  DeviceChoice with_notice(const std::string& name, std::string_view label) const {
    return {name, text("using {}. {}`tenun setup` tests all devices and saves a choice.", label, remarks_)};
  }

  bool is_proved(const Driver& driver, size_t index, const DeviceInfo& info) {
    const std::string name = name_of(driver, index);
    if (std::ranges::count(refused_, name) > 0) return false;
    const std::optional<std::string> problem = find_problem(driver, index);
    if (!problem) return true;
    refused_.push_back(name);
    remarks_ += text("{} ({}) {}. ", name, info.description, *problem);
    return false;
  }

  std::optional<std::string> find_problem(const Driver& driver, size_t index) {
    try {
      std::unique_ptr<Device> device = driver.open(index);
      const Digest key = digest(text("quick self-test\n{}\n{}", device->fingerprint(), device->target()));
      if (passes_.find(key)) return std::nullopt;
      const std::vector<SelfTestFailure> failures = self_test(std::move(device), SelfTestDepth::Quick);
      if (!failures.empty()) return text("fails the self-test of {}: {}", failures[0].operation, failures[0].problem);
      passes_.put(key, "passed");
      return std::nullopt;
    } catch (const Error& error) {
      return text("cannot be opened: {}", error.what());
    }
  }

  std::span<const Driver> drivers_;
  DiskCache passes_;
  std::vector<std::string> refused_;
  std::string remarks_;
};

}  // namespace

DeviceChoice choose_device(std::span<const Driver> drivers, const std::optional<Settings>& settings, bool search,
                           DiskCache passes) {
  Chooser chooser(drivers, std::move(passes));
  std::optional<DeviceChoice> choice = settings ? chooser.saved(*settings) : std::nullopt;
  if (!choice && search) choice = chooser.first_gpu();
  return choice ? *choice : chooser.cpu();
}

std::string default_device() {
  if (const auto name = environment_variable("TENUN_DEVICE")) return *name;
  const std::optional<std::filesystem::path> file = settings_file();
  const std::optional<Settings> settings = file ? read_settings(*file) : std::nullopt;
  // The counters are of the user's own work.
  const std::array counters = {&stats().kernels_compiled, &stats().kernels_launched, &stats().kernels_on_host};
  const std::array before = {counters[0]->load(), counters[1]->load(), counters[2]->load()};
  // Software drivers take long to load and start threads, so none is loaded where there can be no GPU.
  const auto [name, notice] =
      choose_device(drivers(), settings, may_have_gpu(), DiskCache(DiskCache::default_folder()));
  for (size_t counter = 0; counter < counters.size(); ++counter) *counters[counter] = before[counter];
  if (!notice.empty()) warn(notice);
  return name;
}

}  // namespace tenun
