#include "platform/library.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include <system_error>

#include "platform/error.h"
#include "platform/files.h"

namespace tenun {
namespace {

#ifdef _WIN32
void* load(const char* name) { return LoadLibraryExA(name, nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS); }
std::string load_failure(const char* name) {
  return text("{}: {}", name, to_utf8(std::error_code(static_cast<int>(GetLastError()), std::system_category())));
}
void* look_up(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}
#else
void* load(const char* name) { return dlopen(name, RTLD_NOW | RTLD_LOCAL); }
std::string load_failure(const char* /*name*/) { return dlerror(); }
void* look_up(void* library, const char* name) { return dlsym(library, name); }
#endif

/// Another system's name could lead to a folder that strangers can write to. So could a bare one on macOS, whose loader
/// also looks in the current folder.
bool is_of_this_system(std::string_view name) {
#if defined(_WIN32)
  return name.ends_with(".dll");
#elif defined(__APPLE__)
  return name.starts_with('/');
#else
  return name.find(".so") != std::string_view::npos;
#endif
}

}  // namespace

Library::Library(std::initializer_list<const char*> names, const std::string& remedy) {
  std::string reason;
  for (const char* name : names) {
    if (!is_of_this_system(name)) continue;
    name_ = name;
    handle_ = load(name);
    if (handle_ != nullptr) return;
    if (reason.empty()) reason = load_failure(name);
  }
  throw DeviceError("{}. {}", reason.empty() ? "this system has no such driver" : reason, remedy);
}

void* Library::address(const char* name) const {
  void* found = look_up(handle_, name);
  if (found == nullptr) throw DeviceError("{} lacks {}. Install a newer driver.", name_, name);
  return found;
}

}  // namespace tenun
