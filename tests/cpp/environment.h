#pragma once

#include <cstdlib>
#include <string>

#include "platform/files.h"

namespace tenun::test {

inline void set_variable(const char* name, const std::string& value) {
#ifdef _WIN32
  _wputenv_s(path_from_utf8(name).c_str(), path_from_utf8(value).c_str());
#else
  setenv(name, value.c_str(), 1);
#endif
}

}  // namespace tenun::test
