#include "frontend/tile/scope.h"

#include <algorithm>
#include <map>

#include "frontend/tile/check.h"
#include "frontend/tile/contraction.h"
#include "frontend/tile/functions.h"

namespace tenun::tile {
namespace {

using Kind = Token::Kind;

Shape shape_of(const Operand& operand) {
  return std::holds_alternative<Value>(operand) ? std::get<Value>(operand).shape() : Shape();
}

void check_rank(const Place& place, const Operand& operand) {
  if (const size_t rank = shape_of(operand).size(); rank > kMaxDimensions) {
    throw Mistake(place, "this tensor has {} dimensions, and the limit is {}", rank, kMaxDimensions);
  }
}

/// In the order in which they first appear.
std::vector<std::string_view> indices_of(const syntax::Contraction& contraction) {
  std::vector<std::string_view> indices;
  const auto collect = [&](const syntax::Expression& expression) {
    for (const syntax::Step& step : expression.steps) {
      const std::string_view name = step.token.spelling;
      if (step.token.kind == Kind::Word && std::ranges::count(indices, name) == 0) indices.push_back(name);
    }
  };
  std::ranges::for_each(contraction.indices, collect);
  for (const syntax::Access& access : contraction.operands) std::ranges::for_each(access.indices, collect);
  for (const syntax::Constraint& constraint : contraction.constraints) collect(constraint.index);
  return indices;
}

/// Part of an index. One without indices in it is an integer, and its quotients are rounded down.
struct Part {
  Linear linear;
  bool has_index = false;

  int64_t integer() const { return linear.numerator.offset; }
};

Part combine(std::string_view symbol, Part a, const Part& b) {
  if (symbol == "/" && b.integer() == 0) throw UsageError("this divides an index by zero");
  if (symbol == "*") {
    a.linear = a.has_index ? scaled(a.linear, b.integer()) : scaled(b.linear, a.integer());
  } else if (symbol != "/") {
    a.linear = a.linear + scaled(b.linear, symbol == "+" ? 1 : -1);
  } else if (a.has_index) {
    a.linear = scaled(a.linear, 1, b.integer());
  } else {
    a.linear.numerator.offset = floor_div(a.integer(), b.integer());
  }
  return {std::move(a.linear), a.has_index || b.has_index};
}

/// What the names stand for in one call.
class Scope {
 public:
  const Operand& operator[](const Token& name) const { return values_.at(name.spelling); }

  void bind(const syntax::Input& input, const Operand& argument) {
    values_.emplace(input.name.spelling, argument);
    check_rank(input.name.place, argument);
    if (common_type({&argument, 1}) == DType::F64) widest_float_ = DType::F64;
    if (!input.dimensions) return;
    const Shape shape = shape_of(argument);
    if (shape.size() != input.dimensions->size()) {
      throw Mistake(input.name.place, "{} is declared with rank {}, but was given the shape {}", input.name,
                    input.dimensions->size(), shape);
    }
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      const Token& name = (*input.dimensions)[dim];
      values_.emplace(name.spelling, Number{Scalar::from_integer(DType::I64, shape[dim])});
      const int64_t earlier = std::get<Number>((*this)[name]).value.to_integer();
      if (earlier != shape[dim]) {
        throw Mistake(name.place, "the dimension {} is {} here, since {} has the shape {}, but it was {} before", name,
                      shape[dim], input.name, shape, earlier);
      }
    }
  }

  void run(const syntax::Statement& statement) {
    const Token& target = statement.target;
    if (const auto* expression = std::get_if<syntax::Expression>(&statement.definition)) {
      values_.emplace(target.spelling, evaluate(*expression));
    } else {
      const BoundContraction contraction = bound(target, std::get<syntax::Contraction>(statement.definition));
      values_.emplace(target.spelling, blaming(target.place, [&] { return lower(contraction); }));
    }
  }

 private:
  Operand evaluate(const syntax::Expression& expression) const {
    std::vector<Operand> stack;
    for (const syntax::Step& step : expression.steps) {
      const Token& token = step.token;
      if (step.operands == 0) {
        stack.push_back(token.kind == Kind::Name ? (*this)[token] : Number{step.literal});
        continue;
      }
      const Call call{std::span(stack).last(step.operands), token.place, widest_float_};
      Operand result = blaming(token.place, [&] { return find_function(token.spelling, step.operands).apply(call); });
      check_rank(token.place, result);
      stack.resize(stack.size() - step.operands);
      stack.push_back(std::move(result));
    }
    return stack.back();
  }

  int64_t size(const syntax::Expression& expression) const {
    return blaming(expression.place, [&] { return times(integer_of(evaluate(expression), "a size"), 1); });
  }

  Part leaf(const syntax::Step& step, const std::vector<std::string_view>& indices) const {
    const Token& token = step.token;
    Part part{{{Sizes(indices.size())}}, token.kind == Kind::Word};
    auto& [coefficients, offset] = part.linear.numerator;
    if (part.has_index) {
      coefficients[std::ranges::find(indices, token.spelling) - indices.begin()] = 1;
    } else {
      offset =
          times(integer_of(token.kind == Kind::Name ? (*this)[token] : Number{step.literal}, "an index's constant"), 1);
    }
    return part;
  }

  Linear index(const syntax::Expression& expression, const std::vector<std::string_view>& indices) const {
    std::vector<Part> stack;
    for (const syntax::Step& step : expression.steps) {
      blaming(step.token.place, [&] {
        if (step.operands == 0) return stack.push_back(leaf(step, indices));
        const Part last = std::move(stack.back());
        stack.pop_back();
        if (step.operands == 1) return stack.push_back({scaled(last.linear, -1), last.has_index});
        stack.back() = combine(step.token.spelling, std::move(stack.back()), last);
      });
    }
    return stack.back().linear;
  }

  BoundContraction bound(const Token& target, const syntax::Contraction& written) const {
    BoundContraction contraction{
        target.spelling, written.aggregate, written.body, {indices_of(written), {}, {}}, {}, {}};
    auto& [indices, result, accesses, constraints] = contraction.domain;
    for (size_t dim = 0; dim < written.indices.size(); ++dim) {
      result.push_back({index(written.indices[dim], indices), size(written.sizes[dim])});
    }
    blaming(target.place, [&] { element_count(tile::shape_of(contraction.domain.result)); });
    for (const auto& [tensor, positions] : written.operands) {
      const Shape shape = shape_of(contraction.operands.emplace_back((*this)[tensor]));
      if (shape.size() != positions.size()) {
        throw Mistake(tensor.place, "{} has the shape {}, and so needs {} {}, not {}", tensor, shape, shape.size(),
                      shape.size() == 1 ? "index" : "indices", positions.size());
      }
      Access& access = accesses.emplace_back();
      for (size_t dim = 0; dim < shape.size(); ++dim) access.push_back({index(positions[dim], indices), shape[dim]});
    }
    for (const auto& [position, limit] : written.constraints)
      constraints.push_back({index(position, indices), size(limit)});
    if (written.otherwise) contraction.otherwise = (*this)[*written.otherwise];
    return contraction;
  }

  std::map<std::string_view, Operand> values_;
  DType widest_float_ = DType::F32;
};

}  // namespace

std::vector<Value> record(const syntax::Function& function, std::span<const Operand> arguments) {
  if (arguments.size() != function.inputs.size()) {
    throw Mistake(function.place, "the function takes {} argument{}, but was given {}", function.inputs.size(),
                  function.inputs.size() == 1 ? "" : "s", arguments.size());
  }
  Scope scope;
  for (size_t input = 0; input < arguments.size(); ++input) scope.bind(function.inputs[input], arguments[input]);
  for (const syntax::Statement& statement : function.statements) scope.run(statement);
  std::vector<Value> outputs;
  for (const Token& output : function.outputs) outputs.push_back(value_of(scope[output]));
  return outputs;
}

}  // namespace tenun::tile
