#pragma once

#include <compare>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "graph/shape.h"

namespace tenun {

/// An integer expression over bounded variables: a constant plus multiples of variables and of quotients, rounded down,
/// of other such expressions by constants. It is kept in a normal form, so a reshape and its inverse cancel. A
/// remainder is written `e - k * (e / k)`.
class Index {
 public:
  /// A variable in 0 .. bound - 1, or the quotient `*dividend / bound`.
  struct Atom {
    int variable = -1;
    Size bound = 0;
    std::shared_ptr<const Index> dividend = nullptr;

    std::strong_ordering operator<=>(const Atom& other) const;
    bool operator==(const Atom& other) const { return (*this <=> other) == 0; }
  };

  struct Summand {
    Atom atom;
    Size coefficient = 0;

    std::strong_ordering operator<=>(const Summand& other) const;
    bool operator==(const Summand& other) const { return (*this <=> other) == 0; }
  };

  Index(Size constant = 0) : constant_(constant) {}            // NOLINT(google-explicit-constructor)
  Index(std::integral auto constant) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  static Index variable(int id, Size extent);

  Size constant() const { return constant_; }
  /// Variables in order, then quotients.
  const std::vector<Summand>& summands() const { return summands_; }

  /// The multiple of the variable that stands outside all quotients.
  Size coefficient(int variable) const;
  bool depends_on(int variable) const { return coefficient(variable) != 0 || divides(variable); }
  /// Whether the variable stands inside a quotient.
  bool divides(int variable) const;
  /// Bounds that the value cannot pass, though it may not reach them.
  std::pair<Size, Size> range() const;

  /// Replaces each variable by what `value` gives for it.
  Index substitute(const std::function<Index(const Atom&)>& value) const;

  friend Index operator+(const Index& a, const Index& b);
  friend Index operator*(const Index& a, Size factor);
  /// The divisor is positive.
  friend Index operator/(const Index& a, Size divisor);
  friend Index operator-(const Index& a, const Index& b) { return a + b * -1; }
  friend Index operator%(const Index& a, Size divisor) { return a - a / divisor * divisor; }
  /// Compares forms. Indices whose symbolic sizes only happen to be equal differ.
  std::strong_ordering operator<=>(const Index& other) const;
  bool operator==(const Index& other) const { return (*this <=> other) == 0; }

  /// "4*i0+((i1)/2)-1". Found only through its argument, as any integer converts to an index.
  friend std::string to_text(const Index& index);

 private:
  static Index of(const Atom& atom, Size coefficient);
  Index quotient(Size divisor) const;

  Size constant_;
  std::vector<Summand> summands_;
};

/// An element of a value: an index for each dimension.
using Position = std::vector<Index>;

/// Variable `d` for dimension `d`.
Position variables(const Shape& shape);
/// Replaces variable `d` by `position[d]`, and keeps the variables past its end.
Index substitute(const Index& index, const Position& position);
Index flatten(const Position& position, const Strides& strides);
/// The position of the element at `offset` in a dense value that is not empty.
Position unflatten(const Index& offset, const Shape& shape, const Layout& layout);

}  // namespace tenun
