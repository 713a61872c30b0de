#include "platform/files.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <sys/stat.h>
#include <unistd.h>
#endif

#include <chrono>
#include <fstream>
#include <random>
#include <sstream>
#include <thread>

#include "platform/system.h"
#include "platform/text.h"

namespace tenun {
namespace {

namespace fs = std::filesystem;

std::error_code make_private_folder(const fs::path& folder) {
  std::error_code error;
  if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
  return error;
}

/// The variable that names a folder on Windows, and its places in the home folder elsewhere.
struct Places {
  const char* windows;
  const char* mac;
  const char* other;
};

std::optional<fs::path> user_folder(const char* variable, const Places& places) {
  if (const auto folder = environment_variable(variable)) return path_from_utf8(*folder);
#ifdef _WIN32
  if (const auto folder = environment_variable(places.windows)) return path_from_utf8(*folder);
#endif
  const auto home = environment_variable("HOME");
  if (!home) return std::nullopt;
#ifdef __APPLE__
  return path_from_utf8(*home) / places.mac;
#else
  return path_from_utf8(*home) / places.other;
#endif
}

std::error_code rename_over(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
#ifdef _WIN32
  // Windows refuses while either is open, as it briefly is for a reader or a virus scanner. The pauses add up to 2 s.
  using std::chrono::milliseconds;
  for (milliseconds pause(1); error == std::errc::permission_denied && pause <= milliseconds(1024); pause *= 2) {
    std::this_thread::sleep_for(pause);
    fs::rename(from, to, error);
  }
#endif
  return error;
}

}  // namespace

std::string to_utf8(const fs::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

fs::path path_from_utf8(std::string_view text) { return std::u8string(text.begin(), text.end()); }

std::string to_utf8(std::error_code error) {
#ifdef _WIN32
  if (error.category() == std::system_category()) {
    constexpr DWORD kOneLine =
        FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
    std::wstring message(1024, L'\0');
    message.resize(FormatMessageW(kOneLine, nullptr, error.value(), 0, message.data(),
                                  static_cast<DWORD>(message.size()), nullptr));
    message.resize(message.find_last_not_of(L". ") + 1);
    return message.empty() ? text("error {}", error.value()) : to_utf8(fs::path(message));
  }
#endif
  return error.message();
}

std::optional<std::string> read_file(const fs::path& file) {
  const std::ifstream input(file, std::ios::binary);
  if (!input) return std::nullopt;
  std::ostringstream content;
  content << input.rdbuf();
  return std::move(content).str();
}

std::error_code replace_file(const fs::path& file, std::string_view content) {
  const fs::path partial = fs::path(file).concat(text(".{:08x}.partial", std::random_device()()));
  std::error_code error = make_private_folder(file.parent_path());
  if (!error && !(std::ofstream(partial, std::ios::binary) << content << std::flush)) {
    error = {errno, std::generic_category()};
  }
  if (!error) error = rename_over(partial, file);
  if (std::error_code ignored; error) fs::remove(partial, ignored);
  return error;
}

std::error_code make_files_private(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != end(entry); entry.increment(error)) {
    fs::permissions(entry->path(), fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove, error);
    if (error) break;
  }
  return error;
}

bool claim_folder(const fs::path& folder) {
#ifdef _WIN32
  make_private_folder(folder);  // It inherits its parent's rights, and the default one is its user's alone.
  return true;
#else
  struct stat status{};
  if (make_private_folder(folder) || stat(folder.c_str(), &status) != 0) return true;
  // Many systems give each user a group of their own, and let it write.
  const mode_t strangers = S_IWOTH | (status.st_gid == getegid() ? 0 : S_IWGRP);
  return (status.st_uid == geteuid() || status.st_uid == 0) && (status.st_mode & strangers) == 0;
#endif
}

fs::path make_temporary_folder(std::string_view prefix, std::error_code& error) {
  const fs::path parent = fs::temp_directory_path(error);
  if (error) return {};
  fs::path folder = fs::absolute(parent / text("{}{:08x}", prefix, std::random_device()()), error);
  if (error) return {};
#ifdef _WIN32
  error = make_private_folder(folder);
#else
  // A folder that is there already may be a stranger's, and is an error too.
  if (mkdir(folder.c_str(), S_IRWXU) != 0) error = {errno, std::generic_category()};
#endif
  return folder;
}

std::optional<fs::path> user_settings_folder() {
  return user_folder("XDG_CONFIG_HOME",
                     {.windows = "APPDATA", .mac = "Library/Application Support", .other = ".config"});
}

std::optional<fs::path> user_cache_folder() {
  return user_folder("XDG_CACHE_HOME", {.windows = "LOCALAPPDATA", .mac = "Library/Caches", .other = ".cache"});
}

}  // namespace tenun
