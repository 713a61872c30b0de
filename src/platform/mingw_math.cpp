// MinGW's own sine and cosine are wrong for large arguments, and its powers lose up to three digits. Constants are
// folded with them, so these definitions take their place, and call the C runtime of Windows.

#ifdef __MINGW32__

#include "platform/library.h"

namespace {

template <typename Function>
Function* from_windows(const char* name) {
  Function* function = nullptr;
  tenun::Library({"ucrtbase.dll"}, "Tenun needs Windows 10 or later.").find(function, name);
  return function;
}

}  // namespace

extern "C" double sin(double x) {
  static const auto function = from_windows<double(double)>("sin");
  return function(x);
}

extern "C" double cos(double x) {
  static const auto function = from_windows<double(double)>("cos");
  return function(x);
}

extern "C" double pow(double x, double y) {
  static const auto function = from_windows<double(double, double)>("pow");
  return function(x, y);
}

#endif
