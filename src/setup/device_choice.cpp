#include "setup/device_choice.h"

#include <algorithm>

#include "device/cpu/cpu_device.h"
#include "device/xla/client.h"
#include "emit/c_source.h"
#include "platform/error.h"
#include "platform/files.h"
#include "platform/system.h"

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
  Chooser(std::span<const Driver> drivers, DiskCache verdicts, Examiner examiner)
      : drivers_(drivers), verdicts_(std::move(verdicts)), examiner_(std::move(examiner)) {}

  std::optional<DeviceChoice> saved(const Settings& settings) {
    // The CPU's description changes with the cores that a process may use.
    if (settings.driver == "cpu") return DeviceChoice{"cpu", ""};
    const Driver* driver = find_driver(settings.driver);
    const std::vector<DeviceInfo> devices = driver == nullptr ? std::vector<DeviceInfo>() : devices_of(*driver);
    for (size_t index = 0, seen = 0; index < devices.size(); ++index) {
      if (devices[index].description != settings.description || seen++ != settings.ordinal) continue;
      const std::string name = name_of(*driver, index);
      // The user may have mended what went wrong before, and chosen this device since.
      if (driver->open != nullptr && !passes(name, devices[index], verdict_on(name, devices[index], true)))
        return std::nullopt;
      return DeviceChoice{name, ""};
    }
    remarks_ += text("The saved device, {} on {}, is not there. ", settings.description, settings.driver);
    return std::nullopt;
  }

  std::optional<DeviceChoice> first_gpu() {
    for (const Driver& driver : drivers_) {
      const std::vector<DeviceInfo> devices = devices_of(driver);
      for (size_t index = 0; index < devices.size(); ++index) {
        const std::string name = name_of(driver, index);
        if (is_worth_using(name, devices[index]))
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

  bool is_worth_using(const std::string& name, const DeviceInfo& info) {
    if (!info.is_hardware_gpu || std::ranges::count(refused_, name) > 0) return false;
    const Verdict verdict = verdict_on(name, info, false);
    if (!passes(name, info, verdict)) return false;
    if (verdict.merit >= verdict_on("cpu", list_cpu_devices().front(), false).merit) return true;
    refuse(name, info, "is slower than the CPU");
    return false;
  }

  bool passes(const std::string& name, const DeviceInfo& info, const Verdict& verdict) {
    if (verdict.kind != Verdict::Kind::Passed) refuse(name, info, verdict.problem);
    return verdict.kind == Verdict::Kind::Passed;
  }

  void refuse(const std::string& name, const DeviceInfo& info, std::string_view reason) {
    refused_.push_back(name);
    remarks_ += text("{} ({}) {}. ", name, info.description, reason);
  }

  Verdict verdict_on(const std::string& name, const DeviceInfo& info, bool retries) {
    const Digest key = digest(
        text("verdict\n{}\n{}\n{}\n{}\n{}", name, info.description, info.driver, info.target, c_source_fingerprint()));
    const std::optional<Verdict> known = parse_verdict(verdicts_.find(key).value_or(""));
    if (known && (known->kind == Verdict::Kind::Passed || !retries)) return *known;
    Verdict verdict = examiner_(name);
    if (verdict.kind != Verdict::Kind::Failed) verdicts_.put(key, to_text(verdict));
    return verdict;
  }

  std::span<const Driver> drivers_;
  DiskCache verdicts_;
  Examiner examiner_;
  std::vector<std::string> refused_;
  std::string remarks_;
};

}  // namespace

DeviceChoice choose_device(std::span<const Driver> drivers, const std::optional<Settings>& settings, bool search,
                           DiskCache verdicts, const Examiner& examiner) {
  Chooser chooser(drivers, std::move(verdicts), examiner);
  std::optional<DeviceChoice> choice = settings ? chooser.saved(*settings) : std::nullopt;
  if (!choice && search) choice = chooser.first_gpu();
  return choice ? *choice : chooser.cpu();
}

std::string default_device() {
  if (const auto name = environment_variable("TENUN_DEVICE")) return *name;
  const std::optional<std::filesystem::path> file = settings_file();
  const std::optional<Settings> settings = file ? read_settings(*file) : std::nullopt;
  // Software drivers take long to load and start threads, so none is loaded where there can be no GPU.
  const auto [name, notice] =
      choose_device(drivers(), settings, may_have_gpu(), DiskCache(DiskCache::default_folder()), probe);
  if (!notice.empty()) warn(notice);
  return name;
}

}  // namespace tenun
