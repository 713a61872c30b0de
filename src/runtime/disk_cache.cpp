#include "runtime/disk_cache.h"

#include "platform/files.h"
#include "platform/system.h"
#include "platform/text.h"

namespace tenun {
namespace {

namespace fs = std::filesystem;

/// A file's first line, which ties the binary after it to its key.
std::string seal(const Digest& key, std::string_view binary) { return text("{} {}\n", key, digest(binary)); }

}  // namespace

std::optional<fs::path> DiskCache::default_folder() {
  if (const auto chosen = environment_variable("TENUN_CACHE_DIR")) return fs::absolute(*chosen);
  const std::optional<fs::path> caches = user_cache_folder();
  return caches ? std::optional(*caches / "tenun") : std::nullopt;
}

std::optional<std::string> DiskCache::find(const Digest& key) const {
  if (!folder_) return std::nullopt;
  const std::string content = read_file(*folder_ / to_text(key)).value_or("");
  std::string binary = content.substr(content.find('\n') + 1);
  return content.starts_with(seal(key, binary)) ? std::optional(std::move(binary)) : std::nullopt;
}

void DiskCache::put(const Digest& key, std::string_view binary) {
  if (!folder_ || !writable_) return;
  const std::error_code error = replace_file(*folder_ / to_text(key), seal(key, binary).append(binary));
  if (!error) return;
  writable_ = false;
  warn(text(
      "cannot keep compiled kernels in {} ({}), so each run will compile them; TENUN_CACHE_DIR chooses another folder",
      folder_->string(), error.message()));
}

}  // namespace tenun
