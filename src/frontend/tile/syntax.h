#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "frontend/tile/lexer.h"
#include "graph/op.h"

/// A program as it was written. It points into its source.
namespace tenun::tile::syntax {

/// A step without operands gives a literal, a name's value or an index. Any other applies an operator or a function to
/// the latest values that have been given.
struct Step {
  Token token;
  size_t operands = 0;
  Scalar literal = {};  ///< I64 or F64.
};

/// In postfix order, so that nothing recurses over a long one.
struct Expression {
  Place place;
  std::vector<Step> steps;
};

struct Access {
  Token tensor;
  std::vector<Expression> indices;
};

struct Constraint {
  Expression index;
  Expression size;
};

/// `A`, `A * B`, `A + B`, `A == B`, and `A == B ? C`.
enum class Body : uint8_t { Single, Product, Sum, Equality, Condition };

struct Contraction {
  std::vector<Expression> indices;
  std::vector<Expression> sizes;
  Aggregate aggregate = Aggregate::Sum;
  Body body = Body::Single;
  std::vector<Access> operands;
  std::vector<Constraint> constraints;
  std::optional<Token> otherwise;  ///< What follows `default`.
};

struct Statement {
  Token target;
  std::variant<Expression, Contraction> definition;
};

struct Input {
  Token name;
  std::optional<std::vector<Token>> dimensions;
};

struct Function {
  Place place;
  std::vector<Input> inputs;
  std::vector<Token> outputs;
  std::vector<Statement> statements;
};

}  // namespace tenun::tile::syntax
