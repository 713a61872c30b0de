#include "frontend/tile/check.h"

#include <set>

#include "frontend/tile/functions.h"

namespace tenun::tile {
namespace {

using Kind = Token::Kind;

void check_count(const Token& token, size_t count, std::string_view what) {
  if (count > kMaxDimensions) {
    throw Mistake(token.place, "{} has {} {}, and the limit is {}", token, count, what, kMaxDimensions);
  }
}

class Checker {
 public:
  void function(const syntax::Function& function) {
    std::set<std::string_view> dimensions;
    for (const auto& [name, named] : function.inputs) {
      define(name);
      for (const Token& dimension : named.value_or(std::vector<Token>())) {
        if (dimensions.insert(dimension.spelling).second) define(dimension);
      }
    }
    for (const auto& [target, definition] : function.statements) {
      if (const auto* elementwise = std::get_if<syntax::Expression>(&definition)) {
        value(*elementwise);
      } else {
        contraction(target, std::get<syntax::Contraction>(definition));
      }
      define(target);
    }
    for (const Token& output : function.outputs) {
      if (!names_.contains(output.spelling)) throw Mistake(output.place, "the output {} is never assigned", output);
    }
  }

 private:
  void define(const Token& name) {
    if (!names_.insert(name.spelling).second) {
      throw Mistake(name.place, "{} has a value already, and a name gets only one", name);
    }
  }

  void use(const Token& name) const {
    if (!names_.contains(name.spelling)) {
      throw Mistake(name.place, "{} is no input or dimension, and no earlier statement assigns it", name);
    }
  }

  void value(const syntax::Expression& expression) const {
    for (const auto& [token, operands, literal] : expression.steps) {
      if (operands > 0) {
        blaming(token.place, [&token = token, operands = operands] { find_function(token.spelling, operands); });
      } else if (token.kind == Kind::Name) {
        use(token);
      } else if (token.kind == Kind::Word) {
        throw Mistake(token.place, "the index {} has no value here. Tensors and dimensions begin with a capital",
                      token);
      }
    }
  }

  void index(const syntax::Expression& expression, std::set<std::string_view>& indices) const {
    std::vector<bool> varies;
    for (const auto& [token, operands, literal] : expression.steps) {
      const bool is_arithmetic = token.kind == Kind::Symbol && token.spelling.find_first_of("+-*/") == 0;
      if (token.kind == Kind::Real || (operands > 0 && !is_arithmetic)) {
        throw Mistake(token.place, "an index is made of integers, dimensions and + - * /, and not of {}", token);
      }
      if (token.kind == Kind::Name) use(token);
      if (token.kind == Kind::Word) indices.insert(token.spelling);
      if (operands == 0) varies.push_back(token.kind == Kind::Word);
      if (operands != 2) continue;
      const bool right = varies.back();
      varies.pop_back();
      if (right && (token.spelling == "/" || (token.spelling == "*" && varies.back()))) {
        throw Mistake(token.place, "an index must be linear: it may be multiplied or divided only by a constant");
      }
      varies.back() = varies.back() || right;
    }
  }

  void contraction(const Token& target, const syntax::Contraction& contraction) const {
    if (contraction.indices.size() != contraction.sizes.size()) {
      throw Mistake(target.place, "{} needs a size for each index, and has {} for {}", target, contraction.sizes.size(),
                    contraction.indices.size());
    }
    std::set<std::string_view> indices;
    check_count(target, contraction.sizes.size(), "dimensions");
    for (const syntax::Expression& position : contraction.indices) index(position, indices);
    for (const syntax::Expression& size : contraction.sizes) value(size);
    for (const auto& [tensor, positions] : contraction.operands) {
      use(tensor);
      check_count(tensor, positions.size(), "dimensions");
      for (const syntax::Expression& position : positions) index(position, indices);
    }
    check_count(target, contraction.constraints.size(), "constraints");
    for (const auto& [position, size] : contraction.constraints) {
      index(position, indices);
      value(size);
    }
    check_count(target, indices.size(), "indices");
    if (contraction.otherwise) use(*contraction.otherwise);
  }

  std::set<std::string_view> names_;
};

}  // namespace

void check(const syntax::Function& function) { Checker().function(function); }

}  // namespace tenun::tile
