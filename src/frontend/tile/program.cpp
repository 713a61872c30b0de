#include "frontend/tile/program.h"

#include "frontend/tile/check.h"
#include "frontend/tile/parser.h"
#include "frontend/tile/scope.h"
#include "record/recorder.h"

namespace tenun::tile {
namespace {

/// Records the function again for each derivative. The passes drop what that does not need, and find what the pending
/// graph has already.
std::vector<Value> differentiate(const syntax::Function& function, std::vector<Operand> arguments,
                                 std::span<const Derivative> derivatives, Tape& tape) {
  if (derivatives.empty()) return record(function, arguments);
  const auto& [of, by] = derivatives.back();
  std::vector<Value> given;
  for (size_t position = arguments.size() - of.size(); given.size() < of.size(); ++position) {
    given.push_back(value_of(arguments.at(position)));
  }
  arguments.resize(arguments.size() - of.size());
  std::vector<Value> watched;
  for (const int64_t position : by)
    arguments[position] = watched.emplace_back(tape.watch(value_of(arguments.at(position))));
  const std::vector<Value> all =
      differentiate(function, std::move(arguments), derivatives.first(derivatives.size() - 1), tape);
  std::vector<Value> results;
  for (const int64_t position : of) results.push_back(all.at(position));
  return blaming(function.place, [&] { return tape.gradients(watched, results, given); });
}

}  // namespace

std::vector<Derivative> paired(const std::vector<std::vector<int64_t>>& positions) {
  std::vector<Derivative> derivatives;
  for (size_t list = 0; list < positions.size(); list += 2)
    derivatives.push_back({positions[list], positions.at(list + 1)});
  return derivatives;
}

struct Program::Parsed {
  explicit Parsed(std::string text) : source(std::move(text)), function(parse(source)) { check(function); }

  std::string source;
  syntax::Function function;
};

Program::Program(std::string source) : parsed_(std::make_shared<Parsed>(std::move(source))) {}

std::vector<Tensor> Program::operator()(std::span<const Argument> arguments,
                                        std::span<const Derivative> derivatives) const {
  Recorder::instance();  // A device that cannot be opened is no statement's fault.
  std::vector<Operand> operands;
  for (const Argument& argument : arguments) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    operands.push_back(tensor != nullptr ? Operand(Value{*tensor}) : Number{std::get<Scalar>(argument), true});
  }
  Tape tape;
  std::vector<Tensor> results;
  for (const Value& result : differentiate(parsed_->function, std::move(operands), derivatives, tape)) {
    results.push_back(result.tensor);
  }
  return results;
}

}  // namespace tenun::tile
