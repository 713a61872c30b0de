#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "platform/hash.h"

namespace tenun {

/// Binaries by key, one file each, shared between processes. A file appears whole or not at all, and one that is
/// damaged counts as missing. A folder that cannot be written, or that other users can write, costs one warning.
class DiskCache {
 public:
  struct Usage {
    int64_t entries = 0;
    int64_t bytes = 0;
  };

  /// With no folder, nothing is kept.
  explicit DiskCache(std::optional<std::filesystem::path> folder, int64_t max_bytes = default_max_bytes());

  /// By TENUN_CACHE_MB. Throws UsageError if that is no number.
  static int64_t default_max_bytes();
  /// TENUN_CACHE_DIR, or else `tenun` in the user's cache folder.
  static std::optional<std::filesystem::path> default_folder();

  std::optional<std::string> find(const Digest& key) const;
  void put(const Digest& key, std::string_view binary);

  /// Removes the entries that were used longest ago until the rest take at most `bytes`. Other files are left alone.
  Usage shrink(int64_t bytes) const;

 private:
  std::optional<std::filesystem::path> folder_;
  int64_t max_bytes_;
  bool writable_ = true;
};

}  // namespace tenun
