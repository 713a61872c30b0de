#pragma once

#include <initializer_list>
#include <string>

namespace tenun {

/// A shared library that is loaded at run time, and never unloaded: drivers leave threads behind.
class Library {
 public:
  /// Loads the first of these files that can be. They may be those of all systems. Throws DeviceError with the loader's
  /// reason and `remedy`.
  Library(std::initializer_list<const char*> names, const std::string& remedy);

  /// Throws DeviceError if the library has no such function.
  template <typename Function>
  void find(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(address(name));
  }

 private:
  void* address(const char* name) const;

  void* handle_ = nullptr;
  std::string name_;
};

}  // namespace tenun
