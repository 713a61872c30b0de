#include "platform/files.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <random>
#include <sstream>

#include "platform/system.h"
#include "platform/text.h"

namespace tenun {

namespace fs = std::filesystem;

std::optional<std::string> read_file(const fs::path& file) {
  const std::ifstream input(file, std::ios::binary);
  if (!input) return std::nullopt;
  std::ostringstream content;
  content << input.rdbuf();
  return std::move(content).str();
}

std::error_code replace_file(const fs::path& file, std::string_view content) {
  const fs::path partial = text("{}.{:08x}.partial", file.string(), std::random_device()());
  std::error_code error;
  if (fs::create_directories(file.parent_path(), error))
    fs::permissions(file.parent_path(), fs::perms::owner_all, error);
  if (!error && !(std::ofstream(partial, std::ios::binary) << content << std::flush)) {
    error = {errno, std::generic_category()};
  }
  if (!error) fs::rename(partial, file, error);
  if (std::error_code ignored; error) fs::remove(partial, ignored);
  return error;
}

std::optional<fs::path> user_settings_folder() {
  if (const auto folder = environment_variable("XDG_CONFIG_HOME")) return *folder;
  const auto home = environment_variable("HOME");
  if (!home) return std::nullopt;
#ifdef __APPLE__
  return fs::path(*home) / "Library" / "Application Support";
#else
  return fs::path(*home) / ".config";
#endif
}

bool may_have_gpu() {
#ifdef __linux__
  // Render nodes serve the open drivers and AMD's. The rest: NVIDIA's, its Jetson's, WSL's, Arm's and Qualcomm's.
  constexpr std::array kPrefixes = {"renderD", "nvidia", "nvgpu", "nvhost", "dxg", "mali", "kgsl"};
  for (const char* folder : {"/dev", "/dev/dri"}) {
    std::error_code error;
    for (fs::directory_iterator entry(folder, error); !error && entry != end(entry); entry.increment(error)) {
      const std::string name = entry->path().filename().string();
      if (std::ranges::any_of(kPrefixes, [&](const char* prefix) { return name.starts_with(prefix); })) return true;
    }
  }
  return false;
#else
  return true;
#endif
}

}  // namespace tenun
