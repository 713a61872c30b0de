#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "graph/small_vector.h"

namespace tenun {

class Size;
struct SizeExpression;

template <typename A, typename B>
concept SizeOperands = (std::same_as<A, Size> && (std::same_as<B, Size> || std::integral<B>)) ||
                       (std::integral<A> && std::same_as<B, Size>);

/// An extent, a stride or an offset: a plain integer, or an expression in the symbols of a `SymbolTable`.
///
/// A symbolic size has a present value too, and code computes with it as with any integer. Whatever code learns of that
/// value becomes a guard in the table: the outcome of a comparison, or the whole value if it is converted to an
/// integer. So what is built from sizes is right wherever the guards hold. Code that is careless only makes them
/// narrower.
class Size {
 public:
  constexpr Size() = default;
  template <std::integral T>
  constexpr Size(T value) : value_(static_cast<int64_t>(value)) {}  // NOLINT(google-explicit-constructor)

  /// Specialises a symbolic size: from here on, it is guarded to have its present value.
  operator int64_t() const { return is_symbolic() ? specialize() : value_; }  // NOLINT(google-explicit-constructor)

  bool is_symbolic() const { return expression_ != nullptr; }
  const SizeExpression* expression() const { return expression_; }
  /// Adds no guard, so it must not shape anything that is used for other values.
  int64_t present() const { return value_; }
  /// A typical value, for a choice that affects only speed. It adds no guard, and is the same for nearby values.
  int64_t estimate() const { return is_symbolic() ? symbolic_estimate() : value_; }

  static Size sum(Size a, Size b) { return are_plain(a, b) ? Size(a.value_ + b.value_) : symbolic_sum(a, b); }
  static Size product(Size a, Size b) { return are_plain(a, b) ? Size(a.value_ * b.value_) : symbolic_product(a, b); }
  /// Rounds toward zero.
  static Size quotient(Size a, Size b) { return are_plain(a, b) ? Size(a.value_ / b.value_) : symbolic_quotient(a, b); }
  static bool equal(Size a, Size b) { return are_plain(a, b) ? a.value_ == b.value_ : symbolic_equal(a, b); }
  static bool less(Size a, Size b) { return are_plain(a, b) ? a.value_ < b.value_ : symbolic_less(a, b); }

  Size operator-() const { return product(*this, -1); }
  Size& operator+=(Size other) { return *this = sum(*this, other); }
  Size& operator-=(Size other) { return *this = sum(*this, -other); }
  Size& operator*=(Size other) { return *this = product(*this, other); }
  Size& operator/=(Size other) { return *this = quotient(*this, other); }
  Size& operator++() { return *this += 1; }
  Size& operator--() { return *this -= 1; }

  /// "64*s0+1". Found only through its argument, as any integer converts to a size.
  friend std::string to_text(Size size);

 private:
  friend class SymbolTable;

  static bool are_plain(Size a, Size b) { return !a.is_symbolic() && !b.is_symbolic(); }
  static Size symbolic_sum(Size a, Size b);
  static Size symbolic_product(Size a, Size b);
  static Size symbolic_quotient(Size a, Size b);
  static bool symbolic_equal(Size a, Size b);
  static bool symbolic_less(Size a, Size b);
  int64_t specialize() const;
  int64_t symbolic_estimate() const;

  int64_t value_ = 0;
  const SizeExpression* expression_ = nullptr;
};

using Sizes = SmallVector<Size, 4>;

/// "[2,3]"
std::string to_text(const Sizes& sizes);

/// "+2" or "-2"
std::string signed_text(Size size);

inline Sizes to_sizes(const auto& integers) { return {integers.begin(), integers.end()}; }
/// Specialises them.
inline std::vector<int64_t> to_integers(const Sizes& sizes) { return {sizes.begin(), sizes.end()}; }

// clang-format off
template <typename A, typename B> requires SizeOperands<A, B> Size operator+(A a, B b) { return Size::sum(a, b); }
template <typename A, typename B> requires SizeOperands<A, B> Size operator-(A a, B b) { return Size(a) -= b; }
template <typename A, typename B> requires SizeOperands<A, B> Size operator*(A a, B b) { return Size::product(a, b); }
template <typename A, typename B> requires SizeOperands<A, B> Size operator/(A a, B b) { return Size::quotient(a, b); }
template <typename A, typename B> requires SizeOperands<A, B> Size operator%(A a, B b) { return a - a / b * b; }
template <typename A, typename B> requires SizeOperands<A, B> bool operator==(A a, B b) { return Size::equal(a, b); }
template <typename A, typename B> requires SizeOperands<A, B> bool operator!=(A a, B b) { return !Size::equal(a, b); }
template <typename A, typename B> requires SizeOperands<A, B> bool operator<(A a, B b) { return Size::less(a, b); }
template <typename A, typename B> requires SizeOperands<A, B> bool operator>(A a, B b) { return Size::less(b, a); }
template <typename A, typename B> requires SizeOperands<A, B> bool operator<=(A a, B b) { return !Size::less(b, a); }
template <typename A, typename B> requires SizeOperands<A, B> bool operator>=(A a, B b) { return !Size::less(a, b); }
// clang-format on

/// For a comparison that is made only for the guard that it adds.
inline void guard(bool /*outcome*/) {}

inline Size magnitude(Size size) { return size < 0 ? -size : size; }

constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return -floor_div(-a, b); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

Size floor_quotient(Size a, Size b);

template <typename A, typename B>
  requires SizeOperands<A, B>
Size floor_div(A a, B b) {
  return floor_quotient(a, b);
}
template <typename A, typename B>
  requires SizeOperands<A, B>
Size ceil_div(A a, B b) {
  return b > 0 && (Size(a).is_symbolic() || Size(b).is_symbolic()) ? floor_div(a + b - 1, b) : -floor_div(-a, b);
}
template <typename A, typename B>
  requires SizeOperands<A, B>
Size round_up(A a, B multiple) {
  return ceil_div(a, multiple) * multiple;
}

// These hold for all values of the symbols, and so add no guard. Where sizes only happen to be related, they say no.

inline bool is_identical(Size a, Size b) {
  return a.expression() == b.expression() && (a.is_symbolic() || a.present() == b.present());
}
/// An order for keys. Plain sizes have their usual one.
std::strong_ordering compare_forms(Size a, Size b);
/// `a / b`, if nothing remains.
std::optional<Size> exact_quotient(Size a, Size b);
/// A common divisor, which for plain sizes is the greatest. It may be negative if it is symbolic.
Size common_divisor(Size a, Size b);
/// A positive number that divides the size, unless that is 0.
int64_t constant_factor(Size size);

}  // namespace tenun
