#pragma once

#include <cstddef>

namespace tenun {

/// Asks for an object that will soon be needed. The kernels that have run since its last use have pushed it out of the
/// caches.
template <typename T>
void prefetch(const T* object) {
  constexpr size_t kLineBytes = 64;
  for (size_t offset = 0; offset < sizeof(T); offset += kLineBytes)
    __builtin_prefetch(reinterpret_cast<const char*>(object) + offset);
}

}  // namespace tenun
