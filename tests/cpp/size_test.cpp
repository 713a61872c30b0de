// Whatever is computed from symbolic sizes is right wherever its guards hold.

#include <gtest/gtest.h>

#include "dice.h"
#include "graph/index.h"
#include "graph/symbol_table.h"

namespace tenun::test {
namespace {

/// A random calculation with branches. The same seed gives the same one for any arguments.
Sizes calculate(uint64_t seed, Sizes values) {
  Dice dice(seed);
  for (int step = 0; step < 8; ++step) {
    const auto any = [&] { return values[dice.between(0, std::ssize(values) - 1)]; };
    const Size a = any();
    const Size b = dice.percent(50) ? any() : Size(dice.between(-4, 9));
    const Size divisor = b == 0 ? Size(1) : b;
    switch (dice.between(0, 7)) {
      case 0: values.push_back(a + b); break;
      case 1: values.push_back(a - b); break;
      case 2: values.push_back(magnitude(a) < 1000 && magnitude(b) < 1000 ? a * b : a); break;
      case 3: values.push_back(a / divisor); break;
      case 4: values.push_back(a % divisor); break;
      case 5: values.push_back(floor_div(a, divisor)); break;
      case 6: values.push_back(ceil_div(a, divisor)); break;
      default: values.push_back(std::max(a, b));
    }
  }
  return values;
}

TEST(Sizes, AgreeWithPlainIntegersWhereTheirGuardsHold) {
  int admitted = 0;
  for (uint64_t seed = 0; seed < 400; ++seed) {
    SymbolTable table;
    const Sizes general = calculate(seed, {table.add_symbol(12, 16), table.add_symbol(5, 4)});
    for (int64_t other = 0; other < 200; ++other) {
      const std::vector<int64_t> symbols = {other / 10 + 1, other % 10 + 1};
      SymbolValues value_of(table, symbols);
      if (!value_of.satisfy_guards()) continue;
      ++admitted;
      const Sizes plain = calculate(seed, to_sizes(symbols));
      for (size_t each = 0; each < plain.size(); ++each)
        ASSERT_EQ(value_of(general[each]), plain[each].present()) << seed << ": " << to_text(general[each]);
    }
  }
  EXPECT_GT(admitted, 400 * 50);
}

TEST(Sizes, AreSpecialisedByAConversionButNotByAnEstimate) {
  SymbolTable table;
  const Size length = table.add_symbol(12, 16);
  EXPECT_EQ((3 * length).estimate(), 48);
  EXPECT_TRUE(table.guards().empty());
  EXPECT_EQ(static_cast<int64_t>(length), 12);
  EXPECT_TRUE(SymbolValues(table, std::array<int64_t, 1>{12}).satisfy_guards());
  EXPECT_FALSE(SymbolValues(table, std::array<int64_t, 1>{13}).satisfy_guards());
}

TEST(Sizes, LetAReshapeAndItsInverseCancel) {
  SymbolTable table;
  const Shape shape = {table.add_symbol(3, 4), table.add_symbol(12, 16) + 1, 64};
  const Position position = variables(shape);
  EXPECT_EQ(unflatten(flatten(position, row_major_strides(shape)), shape, row_major(3)), position);
  EXPECT_TRUE(SymbolValues(table, std::array<int64_t, 2>{70, 500}).satisfy_guards());
}

}  // namespace
}  // namespace tenun::test
