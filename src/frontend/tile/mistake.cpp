#include "frontend/tile/mistake.h"

#include <algorithm>

namespace tenun::tile {

std::string to_text(const Place& place) { return text("line {}, column {}", place.line_number, place.offset + 1); }

std::string excerpt(const Place& place) {
  constexpr size_t kMaxShown = 240;
  const std::string_view line = place.line;
  const size_t start = line.size() <= kMaxShown ? 0 : place.offset - std::min(place.offset, kMaxShown / 2);
  size_t end = std::min(line.size(), start + kMaxShown);
  while (end < line.size() && continues_a_character(line[end])) --end;

  std::string shown = text("  {}{}", start > 0 ? "..." : "", line.substr(start, end - start));
  std::ranges::replace_if(shown, [](unsigned char byte) { return byte < ' ' && byte != '\t'; }, ' ');
  std::string margin = shown.substr(0, shown.size() - (end - place.offset));
  std::ranges::replace_if(margin, [](char byte) { return byte != '\t'; }, ' ');
  return text("{}{}\n{}^", shown, end < line.size() ? "..." : "", margin);
}

}  // namespace tenun::tile
