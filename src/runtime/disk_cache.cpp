#include "runtime/disk_cache.h"

#include <fstream>
#include <random>
#include <sstream>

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
  std::ostringstream stream;
  stream << std::ifstream(*folder_ / to_text(key), std::ios::binary).rdbuf();
  const std::string content = std::move(stream).str();
  std::string binary = content.substr(content.find('\n') + 1);
  return content.starts_with(seal(key, binary)) ? std::optional(std::move(binary)) : std::nullopt;
}

void DiskCache::put(const Digest& key, std::string_view binary) {
  if (!folder_ || !writable_) return;
  const fs::path partial = *folder_ / text("{}.{:08x}.partial", key, std::random_device()());
  std::error_code error;
  // The files are code that this process will run, so no other user may write them.
  if (fs::create_directories(*folder_, error)) fs::permissions(*folder_, fs::perms::owner_all, error);
  if (!error && !(std::ofstream(partial, std::ios::binary) << seal(key, binary) << binary << std::flush)) {
    error = {errno, std::generic_category()};
  }
  if (!error) fs::rename(partial, *folder_ / to_text(key), error);
  if (!error) return;
  writable_ = false;
  warn(text(
      "cannot keep compiled kernels in {} ({}), so each run will compile them; TENUN_CACHE_DIR chooses another folder",
      folder_->string(), error.message()));
  fs::remove(partial, error);
}

}  // namespace tenun
