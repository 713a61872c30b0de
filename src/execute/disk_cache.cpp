#include "execute/disk_cache.h"

#include <algorithm>
#include <charconv>
#include <mutex>
#include <set>
#include <tuple>
#include <vector>

#include "platform/error.h"
#include "platform/files.h"
#include "platform/system.h"
#include "platform/text.h"

namespace tenun {
namespace {

namespace fs = std::filesystem;

/// A file's first line, which ties the binary after it to its key.
std::string seal(const Digest& key, std::string_view binary) { return text("{} {}\n", key, digest(binary)); }

/// An entry is named by its key. One whose writer was killed has a further ending.
bool is_entry(const fs::path& file) {
  const std::string name = to_utf8(file.filename());
  const size_t digits = std::min(name.find_first_not_of("0123456789abcdef"), name.size());
  return digits == to_text(Digest()).size() && (digits == name.size() || name.ends_with(".partial"));
}

void warn_once(const fs::path& folder, std::string_view reason) {
  static std::mutex mutex;
  static std::set<fs::path> warned;
  if (const std::scoped_lock lock(mutex); !warned.insert(folder).second) return;
  warn(text(
      "cannot keep compiled kernels in {} ({}), so each run will compile them; TENUN_CACHE_DIR chooses another folder",
      to_utf8(folder), reason));
}

}  // namespace

DiskCache::DiskCache(std::optional<fs::path> folder, int64_t max_bytes)
    : folder_(std::move(folder)), max_bytes_(max_bytes) {
  if (!folder_ || claim_folder(*folder_)) return;
  warn_once(*folder_, "other users can write to it");
  folder_.reset();
}

int64_t DiskCache::default_max_bytes() {
  const std::string given = environment_variable("TENUN_CACHE_MB").value_or("1000");
  uint32_t megabytes = 0;
  const auto [end, error] = std::from_chars(given.data(), given.data() + given.size(), megabytes);
  if (error != std::errc() || *end != '\0') throw UsageError("TENUN_CACHE_MB is '{}', not a whole number", given);
  return int64_t{1'000'000} * megabytes;
}

std::optional<fs::path> DiskCache::default_folder() {
  if (const auto chosen = environment_variable("TENUN_CACHE_DIR")) return fs::absolute(path_from_utf8(*chosen));
  const std::optional<fs::path> caches = user_cache_folder();
  return caches ? std::optional(*caches / "tenun") : std::nullopt;
}

std::optional<std::string> DiskCache::find(const Digest& key) const {
  if (!folder_) return std::nullopt;
  const fs::path file = *folder_ / to_text(key);
  const std::string content = read_file(file).value_or("");
  std::string binary = content.substr(content.find('\n') + 1);
  if (!content.starts_with(seal(key, binary))) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(file, fs::file_time_type::clock::now(), ignored);
  return binary;
}

void DiskCache::put(const Digest& key, std::string_view binary) {
  if (!folder_ || !writable_) return;
  const std::string content = seal(key, binary).append(binary);
  if (const std::error_code error = replace_file(*folder_ / to_text(key), content)) {
    writable_ = false;
    return warn_once(*folder_, to_utf8(error));
  }
  // Keys are random, so between them all processes list the folder about once for each `interval` bytes written.
  const int64_t interval = max_bytes_ / 64 + 1;
  if (key.low % interval < content.size()) shrink(max_bytes_ - 8 * (interval - 1));
}

DiskCache::Usage DiskCache::shrink(int64_t bytes) const {
  if (!folder_) return {};
  std::vector<std::tuple<fs::file_time_type, int64_t, fs::path>> entries;
  Usage usage;
  std::error_code error;
  for (fs::directory_iterator file(*folder_, error); !error && file != end(file); file.increment(error)) {
    std::error_code gone;
    const auto size = static_cast<int64_t>(file->file_size(gone));
    if (gone || !is_entry(*file)) continue;
    entries.emplace_back(file->last_write_time(gone), size, *file);
    usage = {usage.entries + 1, usage.bytes + size};
  }
  std::ranges::sort(entries);
  for (const auto& [used, size, file] : entries) {
    if (usage.bytes <= bytes && bytes > 0) break;
    fs::remove(file, error);
    if (!error) usage = {usage.entries - 1, usage.bytes - size};
  }
  return usage;
}

}  // namespace tenun
