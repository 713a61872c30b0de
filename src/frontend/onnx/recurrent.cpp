#include "ops/recurrent.h"

#include "frontend/onnx/activations.h"
#include "frontend/onnx/operators.h"
#include "ops/indexing.h"
#include "ops/layer.h"
#include "ops/pointwise.h"

namespace tenun::onnx {
namespace {

using namespace ops;
using Kind = RecurrentCell::Kind;
using X = const Tensor&;

/// Those of all directions, one after the other.
std::vector<Activation> activations_of(const Call& call, const std::vector<std::string>& defaults, int64_t directions) {
  std::vector<std::string> names = call.strings("activations");
  if (names.empty()) {
    for (int64_t direction = 0; direction < directions; ++direction)
      names.insert(names.end(), defaults.begin(), defaults.end());
  }
  if (names.size() < defaults.size() * directions)
    throw UsageError("it needs {} activations a direction", defaults.size());
  const TakeNumber alphas = numbers_in_turn(call, "activation_alpha", call[0]);
  const TakeNumber betas = numbers_in_turn(call, "activation_beta", call[0]);
  std::vector<Activation> activations;
  activations.reserve(names.size());
  for (const std::string& name : names) activations.push_back(named_activation("activations", name, alphas, betas));
  return activations;
}

/// ONNX's order is update, reset and candidate for a GRU, and input, output, forget and candidate for an LSTM.
std::array<int, 4> places_of_gates(Kind kind) {
  return kind == Kind::Gru ? std::array{1, 0, 2, 3} : std::array{0, 2, 3, 1};
}

Values recurrent_layer(const Call& call, Kind kind) {
  std::vector<std::string> defaults{"tanh"};
  if (kind != Kind::Tanh) defaults.insert(defaults.begin(), "sigmoid");
  if (kind == Kind::Lstm) defaults.emplace_back("tanh");
  const auto reversals = call.choice<std::vector<bool>>(
      "direction", {{"forward", {false}}, {"reverse", {true}}, {"bidirectional", {false, true}}});
  const int64_t directions = std::ssize(reversals);
  const std::vector<Activation> activations = activations_of(call, defaults, directions);
  const auto time_first = [batch_first = call.flag("layout")](X x) { return batch_first ? transpose(x, 0, 1) : x; };
  const Tensor x = time_first(call.ranked(0, 3));
  const int64_t rows = call.ranked(2, 3).dim(1);
  const int64_t width = call[2].dim(2);
  if (call.integer("hidden_size", width) != width) throw UsageError("its 'hidden_size' is not that of {}", call[2]);
  expect_shape(call.name(), "bias", call.optional(3), {directions, 2 * rows});
  const Tensor lengths = call.has(4) ? check_indices(call.name(), call[4], 0, x.dim(0) + 1) : Tensor();

  std::array<std::vector<Tensor>, 3> results;
  for (int64_t direction = 0; direction < directions; ++direction) {
    const auto own = [&](X all) {
      if (all.rank() == 0 || all.dim(0) != directions) throw UsageError("{} is not for {} directions", all, directions);
      return select(all, 0, direction);
    };
    const auto state = [&](size_t input) {
      return call.has(input) ? own(time_first(call.ranked(input, 3))) : zeros(x.dtype(), {x.dim(1), width});
    };
    const Tensor bias = call.has(3) ? own(call[3]) : zeros(x.dtype(), {2 * rows});
    const auto first = activations.begin() + direction * std::ssize(defaults);
    const RecurrentCell cell{.kind = kind,
                             .places = places_of_gates(kind),
                             .activations = {first, first + std::ssize(defaults)},
                             .clip = call.has("clip") ? call.parameter("clip", 0) : Tensor(),
                             .peepholes = call.has(7) ? own(call[7]) : Tensor(),
                             .resets_state = !call.flag("linear_before_reset"),
                             .couples_gates = call.flag("input_forget")};
    const RecurrentWeights weights{own(call[1]), own(call[2]), slice(bias, 0, 0, rows), slice(bias, 0, rows, rows)};
    const RecurrentState initial{state(5), kind == Kind::Lstm ? state(6) : Tensor()};
    const RecurrentResult result = recur({cell, weights, reversals[direction], lengths}, x, initial);
    // ONNX Runtime gives an empty sequence no state at all.
    const auto last = [&](const Tensor& kept) {
      return kept && lengths ? where(reshape(is_equal_to(lengths, 0), {x.dim(1), 1}), constant(kept, 0), kept) : kept;
    };
    results[0].push_back(result.output);
    results[1].push_back(last(result.last.hidden));
    results[2].push_back(last(result.last.cell));
  }
  const Tensor output = stack(results[0], 1);
  Values outputs{call.flag("layout") ? permute(output, {2, 0, 1, 3}) : output, time_first(stack(results[1], 0))};
  if (kind == Kind::Lstm) outputs.emplace_back(time_first(stack(results[2], 0)));
  return outputs;
}

constexpr Operator kOperators[] = {
    {"RNN", 6, "activation_alpha activation_beta activations clip direction hidden_size layout",
     [](Call& call) { return recurrent_layer(call, Kind::Tanh); }},
    {"GRU", 6, "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset",
     [](Call& call) { return recurrent_layer(call, Kind::Gru); }},
    {"LSTM", 8, "activation_alpha activation_beta activations clip direction hidden_size layout input_forget",
     [](Call& call) { return recurrent_layer(call, Kind::Lstm); }},
};

}  // namespace

Operators recurrent_operators() { return kOperators; }

}  // namespace tenun::onnx
