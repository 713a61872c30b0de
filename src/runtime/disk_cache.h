#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "platform/hash.h"

namespace tenun {

/// Binaries by key, one file each, shared between processes. A file appears whole or not at all, and one that is
/// damaged counts as missing. A folder that cannot be written costs one warning.
class DiskCache {
 public:
  /// With no folder, nothing is kept.
  explicit DiskCache(std::optional<std::filesystem::path> folder) : folder_(std::move(folder)) {}

  /// TENUN_CACHE_DIR, or else `tenun` in the user's cache folder.
  static std::optional<std::filesystem::path> default_folder();

  std::optional<std::string> find(const Digest& key) const;
  void put(const Digest& key, std::string_view binary);

 private:
  std::optional<std::filesystem::path> folder_;
  bool writable_ = true;
};

}  // namespace tenun
