#pragma once

#include <string>
#include <string_view>

#include "platform/error.h"

namespace tenun::tile {

/// A point of the source, which must outlive it.
struct Place {
  std::string_view line;
  int line_number = 1;
  size_t offset = 0;  ///< In the line. All that can stand before a place is ASCII, so this counts characters too.
};

/// "line 2, column 10"
std::string to_text(const Place& place);
/// The line, or the stretch of a long one that is around the place, over a second line with a pointer to the place.
std::string excerpt(const Place& place);

/// What is wrong with a program, or with the arguments that it was given.
class Mistake : public UsageError {
 public:
  template <typename... Args>
  Mistake(const Place& place, std::string_view pattern, const Args&... arguments)
      : UsageError("{}: {}\n{}", place, text(pattern, arguments...), excerpt(place)) {}
};

/// Runs `body`, and lays what it refuses at `place`.
template <typename Body>
auto blaming(const Place& place, const Body& body) {
  try {
    return body();
  } catch (const Mistake&) {
    throw;
  } catch (const IndexError& error) {
    throw IndexError("{}", Mistake(place, "{}", error.what()).what());
  } catch (const UsageError& error) {
    throw Mistake(place, "{}", error.what());
  }
}

constexpr bool continues_a_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

}  // namespace tenun::tile
