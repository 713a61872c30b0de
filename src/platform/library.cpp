#include "platform/library.h"

#include <dlfcn.h>

#include "platform/error.h"

namespace tenun {

Library::Library(std::initializer_list<const char*> names, const std::string& remedy) {
  std::string reason;
  for (const char* name : names) {
    name_ = name;
    handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    if (reason.empty()) reason = dlerror();
  }
  throw DeviceError("{}. {}", reason, remedy);
}

void* Library::address(const char* name) const {
  void* found = dlsym(handle_, name);
  if (found == nullptr) throw DeviceError("{} lacks {}. Install a newer driver.", name_, name);
  return found;
}

}  // namespace tenun
