#include "platform/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "platform/text.h"

namespace tenun {

Digest digest(std::span<const std::byte> bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

std::string to_text(const Digest& value) { return text("{:016x}{:016x}", value.high, value.low); }

}  // namespace tenun
