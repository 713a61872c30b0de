#include "platform/library.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include <system_error>

#include "platform/error.h"

namespace tenun {
namespace {

#ifdef _WIN32
void* load(const char* name) { return LoadLibraryExA(name, nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS); }
std::string load_failure(const char* name) {
  const std::string message = std::system_category().message(static_cast<int>(GetLastError()));
  return text("{}: {}", name, message.substr(0, message.find_last_not_of(".\r\n") + 1));
}
void* look_up(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}
#else
void* load(const char* name) { return dlopen(name, RTLD_NOW | RTLD_LOCAL); }
std::string load_failure(const char* /*name*/) { return dlerror(); }
void* look_up(void* library, const char* name) { return dlsym(library, name); }
#endif

bool is_of_this_system(std::string_view name) {
#if defined(_WIN32)
  return name.ends_with(".dll");
#elif defined(__APPLE__)
  return name.ends_with(".dylib") || name.find(".framework/") != std::string_view::npos;
#else
  return name.find(".so") != std::string_view::npos;
#endif
}

}  // namespace

Library::Library(std::initializer_list<const char*> names, const std::string& remedy) {
  std::string reason;
  for (const char* name : names) {
    name_ = name;
    handle_ = load(name);
    if (handle_ != nullptr) return;
    if (reason.empty() && is_of_this_system(name)) reason = load_failure(name);
  }
  throw DeviceError("{}. {}", reason.empty() ? "this system has no such driver" : reason, remedy);
}

void* Library::address(const char* name) const {
  void* found = look_up(handle_, name);
  if (found == nullptr) throw DeviceError("{} lacks {}. Install a newer driver.", name_, name);
  return found;
}

}  // namespace tenun
