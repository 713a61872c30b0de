#pragma once

#include <utility>

namespace tenun::ops {

/// While one lives, it says whether the float32 products that this thread records allow TF32. Otherwise none does.
class Tf32Scope {
 public:
  explicit Tf32Scope(bool allows) : outer_(std::exchange(current(), allows)) {}
  ~Tf32Scope() { current() = outer_; }
  Tf32Scope(const Tf32Scope&) = delete;
  Tf32Scope& operator=(const Tf32Scope&) = delete;

  static bool allows() { return current(); }

 private:
  static bool& current();

  bool outer_;
};

}  // namespace tenun::ops
