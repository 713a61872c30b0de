#include "platform/process.h"

#ifdef _WIN32
#include <windows.h>
// It needs the one above.
#include <shellapi.h>
#else
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <csignal>
#include <cstring>
#include <thread>
#include <vector>

#include "platform/error.h"
#include "platform/files.h"

#ifdef __APPLE__
#include <crt_externs.h>
// A library cannot link to the variable there.
#define environ (*_NSGetEnviron())
#endif

namespace tenun {
namespace {

[[noreturn]] void refuse(const std::filesystem::path& program, int error) {
  throw Error("cannot start {}: {}", to_utf8(program), to_utf8(std::error_code(error, std::system_category())));
}

std::string timed_out(std::chrono::seconds time_limit) { return text("gave no answer for {} s", time_limit.count()); }

}  // namespace

#ifdef _WIN32

std::filesystem::path library_folder() {
  HMODULE library = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                     reinterpret_cast<const wchar_t*>(&library_folder), &library);
  std::wstring name(32768, L'\0');
  name.resize(GetModuleFileNameW(library, name.data(), static_cast<DWORD>(name.size())));
  return std::filesystem::path(name).parent_path();
}

std::optional<std::string> run_program(const std::filesystem::path& program,
                                       std::span<const std::filesystem::path> arguments,
                                       std::chrono::seconds time_limit) {
  // They are joined into one line. No name of a file holds a quotation mark.
  std::wstring line = L'"' + program.native() + L'"';
  for (const std::filesystem::path& argument : arguments) {
    const std::wstring& word = argument.native();
    line += word.empty() || word.find_first_of(L" \t") != std::wstring::npos ? L" \"" + word + L'"' : L' ' + word;
  }
  STARTUPINFOW startup{};
  startup.cb = sizeof startup;
  startup.dwFlags = STARTF_USESTDHANDLES;
  startup.hStdOutput = startup.hStdError = GetStdHandle(STD_ERROR_HANDLE);
  PROCESS_INFORMATION started{};
  // A program with windows would otherwise have a console flash up.
  const DWORD flags = GetConsoleWindow() == nullptr ? CREATE_NO_WINDOW : 0;
  if (!CreateProcessW(nullptr, line.data(), nullptr, nullptr, TRUE, flags, nullptr, nullptr, &startup, &started))
    refuse(program, static_cast<int>(GetLastError()));
  CloseHandle(started.hThread);
  const HANDLE child = started.hProcess;
  const bool has_ended = WaitForSingleObject(child, static_cast<DWORD>(1000 * time_limit.count())) == WAIT_OBJECT_0;
  DWORD status = 0;
  has_ended ? GetExitCodeProcess(child, &status) : TerminateProcess(child, 1);
  CloseHandle(child);
  if (!has_ended) return timed_out(time_limit);
  if (status != 0) return text("crashed (exit status {:#x})", status);
  return std::nullopt;
}

std::vector<std::filesystem::path> begin_helper_program(int /*count*/, char** /*arguments*/) {
  SetConsoleCtrlHandler(nullptr, TRUE);
  SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
  // Those of `main` are in the legacy code page, which may lack their letters.
  int count = 0;
  wchar_t** words = CommandLineToArgvW(GetCommandLineW(), &count);
  std::vector<std::filesystem::path> arguments(words + 1, words + count);
  LocalFree(static_cast<void*>(words));
  return arguments;
}

#else

std::filesystem::path library_folder() {
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&library_folder), &library);
  return std::filesystem::path(library.dli_fname).parent_path();
}

std::optional<std::string> run_program(const std::filesystem::path& program,
                                       std::span<const std::filesystem::path> arguments,
                                       std::chrono::seconds time_limit) {
  std::vector<std::string> words = {program};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> pointers(words.size() + 1);
  for (size_t word = 0; word < words.size(); ++word) pointers[word] = words[word].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawn(&child, program.c_str(), &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) refuse(program, error);

  const auto deadline = std::chrono::steady_clock::now() + time_limit;
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() > deadline) {
      // A process that is stuck in a driver may outlast even this, so it is not waited for.
      kill(child, SIGKILL);
      return timed_out(time_limit);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  if (WIFSIGNALED(status)) return text("crashed ({})", std::string_view(strsignal(WTERMSIG(status))));
  if (WEXITSTATUS(status) != 0) return text("crashed (exit status {})", WEXITSTATUS(status));
  return std::nullopt;
}

std::vector<std::filesystem::path> begin_helper_program(int count, char** arguments) {
  std::signal(SIGINT, SIG_IGN);
  return {arguments + 1, arguments + count};
}

#endif

}  // namespace tenun
