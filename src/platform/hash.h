#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace tenun {

/// A 128-bit hash: wide enough to stand for its content in a cache.
struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;

  auto operator<=>(const Digest&) const = default;
};

Digest digest(std::span<const std::byte> bytes);
inline Digest digest(std::string_view content) { return digest(std::as_bytes(std::span(content))); }

/// 32 hexadecimal digits.
std::string to_text(const Digest& value);

}  // namespace tenun
