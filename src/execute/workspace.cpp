#include "execute/workspace.h"

#include <algorithm>
#include <utility>

namespace tenun {

void Workspace::reserve(std::span<const size_t> bytes) {
  constexpr int kPatience = 256;
  arenas_.resize(std::max(arenas_.size(), bytes.size()));
  for (size_t number = 0; number < arenas_.size(); ++number) {
    auto& [buffer, roomy_runs] = arenas_[number];
    const size_t needed = number < bytes.size() ? bytes[number] : 0;
    const size_t held = buffer ? buffer->bytes() : 0;
    roomy_runs = 2 * needed < held ? roomy_runs + 1 : 0;
    if (needed <= held && roomy_runs <= kPatience) continue;
    if (buffer) std::exchange(buffer, nullptr)->retire();
    const size_t spare = needed < memory_.capacity() / 4 ? needed / 4 : 0;
    if (needed > 0) buffer = memory_.allocate(needed + spare);
  }
}

}  // namespace tenun
