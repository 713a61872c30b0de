#include "frontend/tile/lexer.h"

#include <algorithm>
#include <array>

namespace tenun::tile {
namespace {

constexpr size_t kMaxSourceBytes = size_t{1} << 20;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kSpaces = " \t\f\v";
constexpr std::string_view kSymbols = "()[]{},;:?=<>+-*/&|^~";
constexpr std::array<std::string_view, 7> kPairs = {"->", "==", "!=", "<=", ">=", "<<", ">>"};

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_capital(char c) { return c >= 'A' && c <= 'Z'; }
constexpr bool is_letter(char c) { return is_capital(c) || (c >= 'a' && c <= 'z'); }
constexpr bool continues_a_name(char c) { return is_letter(c) || is_digit(c) || c == '_'; }

/// The token that begins at a place.
class Scanner {
 public:
  explicit Scanner(const Place& place) : place_(place), rest_(place.line.substr(place.offset)) {}

  Token token() && {
    const Token::Kind kind = is_letter(at(0)) ? name() : is_digit(at(at(0) == '.' ? 1 : 0)) ? number() : symbol();
    return {kind, rest_.substr(0, length_), place_};
  }

 private:
  char at(size_t position) const { return position < rest_.size() ? rest_[position] : '\0'; }

  void take_while(bool (*belongs)(char)) {
    while (belongs(at(length_))) ++length_;
  }

  Token::Kind name() {
    take_while(continues_a_name);
    if (at(length_) == '\'') ++length_;
    return is_capital(at(0)) ? Token::Kind::Name : Token::Kind::Word;
  }

  Token::Kind number() {
    take_while(is_digit);
    const size_t whole = length_;
    if (at(length_) == '.') ++length_;
    take_while(is_digit);
    const size_t exponent = length_ + (at(length_ + 1) == '+' || at(length_ + 1) == '-' ? 2 : 1);
    if ((at(length_) == 'e' || at(length_) == 'E') && is_digit(at(exponent))) length_ = exponent;
    take_while(is_digit);
    return length_ == whole ? Token::Kind::Integer : Token::Kind::Real;
  }

  Token::Kind symbol() {
    length_ = std::ranges::count(kPairs, rest_.substr(0, 2)) > 0 ? 2 : 1;
    if (length_ == 2 || kSymbols.find(at(0)) != std::string_view::npos) return Token::Kind::Symbol;
    if (static_cast<unsigned char>(at(0)) < ' ') throw Mistake(place_, "Tile has no control character {}", +at(0));
    take_while(continues_a_character);
    throw Mistake(place_, "Tile has no character '{}'{}", rest_.substr(0, length_),
                  at(0) == '#' ? ". A comment begins with //" : "");
  }

  Place place_;
  std::string_view rest_;
  size_t length_ = 0;
};

}  // namespace

std::string to_text(const Token& token) {
  return token.kind == Token::Kind::End ? "the end of the source" : text("'{}'", token.spelling);
}

std::vector<Token> tokenize(std::string_view source) {
  const size_t bytes = source.size();
  if (source.starts_with(kByteOrderMark)) source.remove_prefix(kByteOrderMark.size());
  std::vector<Token> tokens;
  Place end;
  for (int line_number = 1; !source.empty(); ++line_number) {
    Place place{source.substr(0, source.find_first_of("\r\n")), line_number};
    if (bytes > kMaxSourceBytes) {
      throw Mistake(place, "the source has {} bytes, and the limit is {}", bytes, kMaxSourceBytes);
    }
    while ((place.offset = place.line.find_first_not_of(kSpaces, place.offset)) != std::string_view::npos &&
           !place.line.substr(place.offset).starts_with("//")) {
      place.offset += tokens.emplace_back(Scanner(place).token()).spelling.size();
      end = place;
    }
    source.remove_prefix(place.line.size());
    source.remove_prefix(source.starts_with("\r\n") ? 2 : std::min<size_t>(source.size(), 1));
  }
  tokens.push_back({Token::Kind::End, {}, end});
  return tokens;
}

}  // namespace tenun::tile
