#pragma once

#include <string_view>
#include <vector>

#include "frontend/tile/mistake.h"

namespace tenun::tile {

struct Token {
  enum class Kind : uint8_t {
    Name,  ///< Begins with a capital: a tensor or a dimension.
    Word,  ///< Begins with a small letter: an index, a function or a keyword.
    Integer,
    Real,
    Symbol,
    End,
  };

  Kind kind = Kind::End;
  std::string_view spelling;
  Place place;
};

/// "'Out'", for a message.
std::string to_text(const Token& token);

/// The tokens point into `source`, which is UTF-8. The last one is an End.
std::vector<Token> tokenize(std::string_view source);

}  // namespace tenun::tile
