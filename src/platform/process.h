#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

namespace tenun {

/// The folder of Tenun's core library.
std::filesystem::path library_folder();

/// Runs a program without a shell, and waits for it. Gives how it went wrong, if it did, such as "crashed (Aborted)".
/// Its output goes to this process's standard error. Throws Error if it cannot be started.
std::optional<std::string> run_program(const std::filesystem::path& program,
                                       std::span<const std::filesystem::path> arguments,
                                       std::chrono::seconds time_limit);

}  // namespace tenun
