#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tenun {

/// The folder of Tenun's core library.
std::filesystem::path library_folder();

/// Runs a program without a shell, and waits for it. Gives how it went wrong, if it did, such as "crashed (Aborted)".
/// Its output goes to this process's standard error. On Windows, ".exe" may be left out. Throws Error if it cannot be
/// started.
std::optional<std::string> run_program(const std::filesystem::path& program,
                                       std::span<const std::filesystem::path> arguments,
                                       std::chrono::seconds time_limit);

/// For the `main` of a program that `run_program` starts: gives the arguments after the program's name. From then on,
/// Ctrl-C is left to the parent, which would take this process's end for a crash, and a crash opens no dialog.
std::vector<std::filesystem::path> begin_helper_program(int count, char** arguments);

}  // namespace tenun
