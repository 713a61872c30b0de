#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace tenun {

/// What `tenun setup` saves. A device is known by its description, since its number may change.
struct Settings {
  std::string driver;
  std::string description;
  size_t ordinal = 0;  ///< Among the driver's devices with this description.

  bool operator==(const Settings&) const = default;
};

/// `tenun/settings.ini` in the user's folder for settings, if there is such a folder.
std::optional<std::filesystem::path> settings_file();

/// Nothing if there is no such file. Throws UsageError, naming the file, if it is damaged or has a newer format.
std::optional<Settings> read_settings(const std::filesystem::path& file);

/// Replaces the file at one stroke. Throws UsageError if it cannot.
void write_settings(const std::filesystem::path& file, const Settings& settings);

}  // namespace tenun
