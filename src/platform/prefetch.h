#pragma once

#include <cstddef>

#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>
#endif

namespace tenun {

/// Asks for an object that will soon be needed. The kernels that have run since its last use have pushed it out of the
/// caches.
template <typename T>
void prefetch(const T* object) {
  constexpr size_t kLineBytes = 64;
  for (size_t offset = 0; offset < sizeof(T); offset += kLineBytes) {
    const char* line = reinterpret_cast<const char*>(object) + offset;
#if defined(_MSC_VER) && !defined(__clang__)
    _mm_prefetch(line, _MM_HINT_T0);
#else
    __builtin_prefetch(line);
#endif
  }
}

}  // namespace tenun
