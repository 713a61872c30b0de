#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

namespace tenun {

/// Tenun's text is UTF-8. On Windows, a path's own conversions would take it for the user's legacy code page.
std::string to_utf8(const std::filesystem::path& path);
std::filesystem::path path_from_utf8(std::string_view text);
/// The same goes for `message()`, which is in the user's language there.
std::string to_utf8(std::error_code error);

/// All of a file, unless it cannot be opened.
std::optional<std::string> read_file(const std::filesystem::path& file);

/// Writes a file so that other processes see all of it or none. A missing folder is made for this user alone, since
/// the files may be code that the process will run.
[[nodiscard]] std::error_code replace_file(const std::filesystem::path& file, std::string_view content);

/// Takes all rights to the files in a folder from other users, so that the files stay private when they are moved.
[[nodiscard]] std::error_code make_files_private(const std::filesystem::path& folder);

/// Makes the folder for this user alone if it is missing. False if it is there and some other user can write to it.
bool claim_folder(const std::filesystem::path& folder);

/// Makes a folder that no other user can open, among the system's temporary files. Its name begins with `prefix`.
std::filesystem::path make_temporary_folder(std::string_view prefix, std::error_code& error);

/// The system's folders for a user's settings and caches, if the user has them.
std::optional<std::filesystem::path> user_settings_folder();
std::optional<std::filesystem::path> user_cache_folder();

}  // namespace tenun
