#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "graph/size.h"

namespace tenun {

class SymbolTable;

/// A sum of multiples of products of atoms. Each key lists the numbers of its atoms in order, and no multiple is 0.
using Polynomial = std::map<std::vector<int>, int64_t>;

/// Symbols and rounded quotients are the atoms. Equal forms are one object.
struct SizeExpression {
  enum class Kind : uint8_t { Symbol, Quotient, Sum };

  SymbolTable* table = nullptr;
  int number = 0;  ///< In its table. Its parts have lower ones.
  Kind kind = Kind::Sum;
  Polynomial polynomial = {};  ///< An atom's is that atom alone.
  int symbol = 0;
  Size dividend = {};
  Size divisor = {};
  int64_t present = 0;
  int64_t estimate = 0;
};

/// The symbols of one plan or trace, the expressions that have been made from them, and the guards that code has added
/// by looking at those. It must outlive its sizes, and only one thread may compute with them at a time.
class SymbolTable {
 public:
  struct Guard {
    enum class Kind : uint8_t { Zero, NotZero, NotNegative };
    Size size;
    Kind kind = Kind::Zero;
  };

  SymbolTable() = default;
  SymbolTable(const SymbolTable&) = delete;
  SymbolTable& operator=(const SymbolTable&) = delete;

  Size add_symbol(int64_t present, int64_t estimate);
  std::span<const Size> symbols() const { return symbols_; }
  /// In the order of their making. A divisor is guarded to be positive before any quotient by it is.
  std::span<const Guard> guards() const { return guards_; }
  /// The same expression as one of another table, whose symbols stand in the same order.
  Size import(Size size);

  // For the arithmetic of sizes.
  Size sum_of(Polynomial polynomial);
  Size quotient_of(Size dividend, Size divisor);
  void add_guard(Size size, Guard::Kind kind);
  Size at(int number) const;
  int expression_count() const { return static_cast<int>(expressions_.size()); }

 private:
  Size add(SizeExpression expression);

  std::deque<SizeExpression> expressions_;
  std::map<Polynomial, int> sums_;
  std::map<std::vector<int64_t>, int> quotients_;
  std::vector<Size> symbols_;
  std::vector<Guard> guards_;
  std::vector<uint8_t> guarded_;  ///< By expression, a bit for each kind of guard.
};

/// A line for each guard.
std::string to_text(const SymbolTable& table);

/// Evaluates a table's sizes for other values of its symbols.
class SymbolValues {
 public:
  SymbolValues(const SymbolTable& table, std::span<const int64_t> values);

  /// Gives the next symbol its value.
  void add(int64_t value) { values_.push_back(value); }
  const std::vector<int64_t>& values() const { return values_; }
  /// Only if this holds do other sizes have a meaning. With `count`, it looks at only so many of the first guards.
  bool satisfy_guards(size_t count = SIZE_MAX);
  int64_t operator()(Size size) { return size.is_symbolic() ? evaluate(*size.expression()) : size.present(); }
  /// Whether some size so far has overflowed, or had a divisor that was not positive.
  bool have_failed() const { return have_failed_; }

 private:
  int64_t evaluate(const SizeExpression& expression);

  const SymbolTable& table_;
  std::vector<int64_t> values_;
  std::vector<std::optional<int64_t>> known_;  ///< By expression.
  size_t guards_met_ = 0;
  bool have_failed_ = false;
};

}  // namespace tenun
