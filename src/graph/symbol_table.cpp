#include "graph/symbol_table.h"

#include <algorithm>

#include "platform/error.h"
#include "platform/overflow.h"

namespace tenun {
namespace {

using Kind = SizeExpression::Kind;

/// Nothing if it overflows.
template <typename AtomValue>
std::optional<int64_t> value_of(const Polynomial& polynomial, const AtomValue& atom_value) {
  int64_t sum = 0;
  for (const auto& [atoms, multiple] : polynomial) {
    int64_t product = multiple;
    for (const int atom : atoms) {
      if (multiply_overflows(product, atom_value(atom), product)) return std::nullopt;
    }
    if (add_overflows(sum, product, sum)) return std::nullopt;
  }
  return sum;
}

bool holds(SymbolTable::Guard::Kind kind, int64_t value) {
  if (kind == SymbolTable::Guard::Kind::NotNegative) return value >= 0;
  return (value == 0) == (kind == SymbolTable::Guard::Kind::Zero);
}

}  // namespace

Size SymbolTable::at(int number) const {
  Size size = expressions_[number].present;
  size.expression_ = &expressions_[number];
  return size;
}

Size SymbolTable::add(SizeExpression expression) {
  expression.table = this;
  expression.number = expression_count();
  if (expression.kind != Kind::Sum) expression.polynomial = {{{expression.number}, 1}};
  // Estimates of unrelated symbols need not fit together, but costs count on a size that is positive.
  if (expression.present > 0) expression.estimate = std::max<int64_t>(expression.estimate, 1);
  sums_.emplace(expression.polynomial, expression.number);
  expressions_.push_back(std::move(expression));
  guarded_.push_back(0);
  return at(expression_count() - 1);
}

Size SymbolTable::add_symbol(int64_t present, int64_t estimate) {
  const auto symbol = static_cast<int>(symbols_.size());
  return symbols_.emplace_back(add({.kind = Kind::Symbol, .symbol = symbol, .present = present, .estimate = estimate}));
}

Size SymbolTable::sum_of(Polynomial polynomial) {
  std::erase_if(polynomial, [](const auto& monomial) { return monomial.second == 0; });
  if (polynomial.empty()) return 0;
  if (polynomial.size() == 1 && polynomial.begin()->first.empty()) return polynomial.begin()->second;
  if (const auto found = sums_.find(polynomial); found != sums_.end()) return at(found->second);
  const auto present = value_of(polynomial, [&](int atom) { return expressions_[atom].present; });
  if (!present) throw UsageError("a size does not fit into 64 bits");
  const auto estimate = value_of(polynomial, [&](int atom) { return expressions_[atom].estimate; });
  return add({.polynomial = std::move(polynomial), .present = *present, .estimate = estimate.value_or(*present)});
}

Size SymbolTable::quotient_of(Size dividend, Size divisor) {
  std::vector<int64_t> key;
  for (const Size part : {dividend, divisor})
    key.insert(key.end(), {part.is_symbolic() ? part.expression()->number : -1, part.present()});
  const auto [entry, is_new] = quotients_.try_emplace(std::move(key), expression_count());
  if (!is_new) return at(entry->second);
  return add({.kind = Kind::Quotient,
              .dividend = dividend,
              .divisor = divisor,
              .present = floor_div(dividend.present(), divisor.present()),
              .estimate = floor_div(dividend.estimate(), divisor.estimate())});
}

void SymbolTable::add_guard(Size size, Guard::Kind kind) {
  uint8_t& kinds = guarded_[size.expression()->number];
  const unsigned bit = 1U << static_cast<unsigned>(kind);
  if ((kinds & bit) == 0) guards_.push_back({size, kind});
  kinds |= bit;
}

Size SymbolTable::import(Size size) {
  if (!size.is_symbolic()) return size;
  const SizeExpression& expression = *size.expression();
  if (expression.kind == Kind::Symbol) return symbols_.at(expression.symbol);
  if (expression.kind == Kind::Quotient) return floor_div(import(expression.dividend), import(expression.divisor));
  Size sum = 0;
  for (const auto& [atoms, multiple] : expression.polynomial) {
    Size product = multiple;
    for (const int atom : atoms) product *= import(expression.table->at(atom));
    sum += product;
  }
  return sum;
}

std::string to_text(const SymbolTable& table) {
  constexpr std::array<std::string_view, 3> kRelations = {"==", "!=", ">="};
  std::string lines;
  for (const Size symbol : table.symbols()) lines += text("{} is {}\n", symbol, symbol.present());
  for (const auto& [size, kind] : table.guards()) lines += text("{} {} 0\n", size, kRelations[static_cast<int>(kind)]);
  return lines;
}

SymbolValues::SymbolValues(const SymbolTable& table, std::span<const int64_t> values)
    : table_(table), values_(values.begin(), values.end()), known_(table.expression_count()) {}

bool SymbolValues::satisfy_guards(size_t count) {
  for (; guards_met_ < std::min(count, table_.guards().size()); ++guards_met_) {
    const auto& [size, kind] = table_.guards()[guards_met_];
    if (!holds(kind, (*this)(size)) || have_failed_) return false;
  }
  return true;
}

int64_t SymbolValues::evaluate(const SizeExpression& expression) {
  std::optional<int64_t>& known = known_[expression.number];
  if (known) return *known;
  if (expression.kind == Kind::Symbol) {
    known = values_.at(expression.symbol);
  } else if (expression.kind == Kind::Sum) {
    known = value_of(expression.polynomial, [&](int atom) { return (*this)(table_.at(atom)); });
  } else if (const int64_t divisor = (*this)(expression.divisor); divisor > 0) {
    known = floor_div((*this)(expression.dividend), divisor);
  }
  have_failed_ = have_failed_ || !known;
  return known.value_or(0);
}

}  // namespace tenun
