#include "frontend/tile/parser.h"

#include <array>
#include <charconv>
#include <locale>
#include <sstream>
#include <utility>

namespace tenun::tile {
namespace {

using Kind = Token::Kind;
using syntax::Body;

constexpr int kMaxNesting = 200;

/// How tightly an operator binds. The order is PlaidML's, in which `^` is weaker than `|`.
enum Level : uint8_t { kChoice, kXor, kOr, kAnd, kEquality, kOrder, kShift, kSum, kProduct, kUnary };

template <typename Meaning, size_t kSize>
using Table = std::array<std::pair<std::string_view, Meaning>, kSize>;

// clang-format off
constexpr Table<Level, 16> kLevels = {{
    {"?", kChoice}, {"^", kXor}, {"|", kOr}, {"&", kAnd}, {"==", kEquality}, {"!=", kEquality},
    {"<", kOrder}, {"<=", kOrder}, {">", kOrder}, {">=", kOrder}, {"<<", kShift}, {">>", kShift},
    {"+", kSum}, {"-", kSum}, {"*", kProduct}, {"/", kProduct}}};
constexpr Table<Aggregate, 5> kAggregates = {{
    {"+", Aggregate::Sum}, {"*", Aggregate::Product}, {">", Aggregate::Max}, {"<", Aggregate::Min},
    {"=", Aggregate::Assign}}};
constexpr Table<Body, 3> kBodies = {{{"*", Body::Product}, {"+", Body::Sum}, {"==", Body::Equality}}};
// clang-format on

template <typename Meaning, size_t kSize>
std::optional<Meaning> look_up(const Table<Meaning, kSize>& table, const Token& token) {
  for (const auto& [spelling, meaning] : table) {
    if (spelling == token.spelling) return meaning;
  }
  return std::nullopt;
}

Scalar literal_of(const Token& token) {
  const std::string_view digits = token.spelling;
  if (token.kind == Kind::Integer) {
    int64_t integer = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), integer);
    if (error == std::errc()) return Scalar::from_integer(DType::I64, integer);
  } else {
    std::istringstream stream{std::string(digits)};
    stream.imbue(std::locale::classic());
    if (double real = 0; stream >> real) return Scalar::from_double(DType::F64, real);
  }
  throw Mistake(token.place, "this number does not fit 64 bits");
}

class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(tokenize(source)) {}

  syntax::Function function() && {
    syntax::Function function;
    function.place = expect("function").place;
    expect("(");
    function.inputs = list(")", [&] { return input(); });
    expect("->");
    expect("(");
    if (next().spelling == ")") fail("the name of an output");
    function.outputs = list(")", [&] { return name("an output"); });
    expect("{");
    while (!accept("}")) {
      if (!accept(";")) function.statements.push_back(statement());
    }
    if (next().kind != Kind::End) fail("nothing after the function");
    return function;
  }

 private:
  const Token& next() const { return tokens_[position_]; }
  const Token& take() { return tokens_[position_++]; }

  [[noreturn]] void fail(std::string_view expected) const {
    throw Mistake(next().place, "expected {}, but found {}", expected, next());
  }

  bool accept(std::string_view spelling) {
    if (next().spelling != spelling) return false;
    take();
    return true;
  }

  const Token& expect(std::string_view spelling) {
    if (next().spelling != spelling) fail(text("'{}'", spelling));
    return take();
  }

  Token name(std::string_view role) {
    if (next().kind != Kind::Name) fail(text("the name of {}, which begins with a capital", role));
    return take();
  }

  /// Items apart by commas, and the `end` that follows them.
  template <typename Item>
  std::vector<std::invoke_result_t<Item>> list(std::string_view end, const Item& item) {
    std::vector<std::invoke_result_t<Item>> items;
    while (!accept(end)) {
      if (!items.empty() && !accept(",")) fail(text("',' or '{}'", end));
      items.push_back(item());
    }
    return items;
  }

  syntax::Input input() {
    syntax::Input input{name("an input"), std::nullopt};
    if (accept("[")) input.dimensions = list("]", [&] { return name("a dimension"); });
    return input;
  }

  void skip_attributes() {
    const auto word = [&] {
      if (next().kind == Kind::Symbol || next().kind == Kind::End) fail("a name");
      return take();
    };
    while (accept("[")) {
      expect("[");
      word();
      if (accept("(")) list(")", word);
      expect("]");
      expect("]");
    }
  }

  syntax::Statement statement() {
    skip_attributes();
    if (next().kind == Kind::End) fail("'}'");
    syntax::Statement statement{name("a tensor"), {}};
    if (accept("[")) {
      statement.definition = contraction();
    } else {
      expect("=");
      statement.definition = expression(kChoice);
    }
    expect(";");
    return statement;
  }

  syntax::Contraction contraction() {
    syntax::Contraction contraction;
    if (!accept("]")) {
      contraction.indices = list(":", [&] { return expression(kSum); });
      contraction.sizes = list("]", [&] { return expression(kChoice); });
    }
    contraction.aggregate = aggregate();
    expect("(");
    contraction.operands.push_back(access());
    if (look_up(kBodies, next())) {
      contraction.body = *look_up(kBodies, take());
      contraction.operands.push_back(access());
    }
    if (contraction.body == Body::Equality && accept("?")) {
      contraction.body = Body::Condition;
      contraction.operands.push_back(access());
    }
    if (!accept(")")) fail("')' after a body such as A[i], A[i] * B[i], A[i] + B[i] or A[i] == B[i] ? C[i]");
    while (accept(",")) {
      syntax::Expression index = expression(kSum);
      if (!accept("<")) fail("a constraint of the form 'index < size'");
      contraction.constraints.push_back({std::move(index), expression(kShift)});
    }
    accept("no_defract");
    if (accept("default")) contraction.otherwise = name("a tensor");
    accept("no_defract");
    return contraction;
  }

  Aggregate aggregate() {
    if (accept("==")) return Aggregate::Assign;
    expect("=");
    if (!look_up(kAggregates, next())) fail("one of the aggregations + * > < and =");
    return *look_up(kAggregates, take());
  }

  syntax::Access access() {
    const Token tensor = name("a tensor");
    expect("[");
    return {tensor, list("]", [&] { return expression(kSum); })};
  }

  syntax::Expression expression(int least) {
    const Place place = next().place;
    operation(least);
    return {place, std::exchange(steps_, {})};
  }

  /// Appends the steps of operands that are joined by operators of at least this level.
  void operation(int least) {
    operand();
    while (look_up(kLevels, next()) >= least) {
      const Level level = *look_up(kLevels, next());
      const Token& symbol = take();
      if (level == kChoice) {
        nested(kChoice);
        expect(":");
        nested(kChoice);
      } else {
        operation(level + 1);
      }
      steps_.push_back({symbol, level == kChoice ? 3U : 2U});
      if (look_up(kLevels, next()) == level && (level == kEquality || level == kOrder)) {
        throw Mistake(next().place, "comparisons do not chain. Write (A < B) & (B < C)");
      }
    }
  }

  void nested(int least) {
    if (++depth_ > kMaxNesting) throw Mistake(next().place, "the limit is {} levels of nesting", kMaxNesting);
    operation(least);
    --depth_;
  }

  void operand() {
    if (accept("(")) {
      nested(kChoice);
      expect(")");
    } else if (next().spelling == "-" || next().spelling == "~") {
      const Token& symbol = take();
      nested(kUnary);
      steps_.push_back({symbol, 1});
    } else if (next().kind == Kind::Integer || next().kind == Kind::Real) {
      number();
    } else if (next().kind == Kind::Name || next().kind == Kind::Word) {
      name_or_call();
    } else {
      fail("a name, a number or '('");
    }
  }

  void number() {
    const Token& token = take();
    steps_.push_back({token, 0, literal_of(token)});
    if (token.kind == Kind::Integer && next().kind == Kind::Word && next().spelling != "default" &&
        next().spelling != "no_defract") {
      steps_.push_back({take()});
      steps_.push_back({{Kind::Symbol, "*", token.place}, 2});
    }
  }

  void name_or_call() {
    syntax::Step step{take()};
    if (next().spelling == "[") {
      throw Mistake(next().place, "{} can take indices only in a contraction, such as O[i : N] = +(A[i, k])",
                    step.token);
    }
    if (accept("(")) {
      do {
        nested(kChoice);
        ++step.operands;
      } while (accept(","));
      expect(")");
    }
    steps_.push_back(step);
  }

  std::vector<Token> tokens_;
  size_t position_ = 0;
  std::vector<syntax::Step> steps_;  ///< Of the expression that is being read.
  int depth_ = 0;
};

}  // namespace

syntax::Function parse(std::string_view source) { return Parser(source).function(); }

}  // namespace tenun::tile
