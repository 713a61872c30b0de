// LSTMs, GRUs and plain recurrent networks as whole layers.

#include "ops/recurrent.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/gru_cell.h>
#include <ATen/ops/gru_native.h>
#include <ATen/ops/lstm_cell.h>
#include <ATen/ops/lstm_native.h>
#include <ATen/ops/rnn_relu_cell.h>
#include <ATen/ops/rnn_relu_native.h>
#include <ATen/ops/rnn_tanh_cell.h>
#include <ATen/ops/rnn_tanh_native.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/where.h>
#include <torch/library.h>

#include "frontend/torch/call.h"
#include "frontend/torch/scope.h"
#include "frontend/torch/whole_layers.h"
#include "ops/primitives.h"

namespace tenun::bridge {
namespace {

using Kind = ops::RecurrentCell::Kind;

/// One layer in one direction. Gives the output, the last hidden state, and an LSTM's last cell state.
struct LayerFunction : torch::autograd::Function<LayerFunction> {
  /// The places of the tensors among the arguments.
  enum Argument : uint8_t { Input, Hidden, Cell, InputWeight, HiddenWeight, InputBias, HiddenBias, Lengths, Count };

  static ops::RecurrentLayer layer_of(const Tensors& x, Kind kind, bool reverse) {
    return {{kind},
            {read(x[InputWeight]), read(x[HiddenWeight]), read(x[InputBias]), read(x[HiddenBias])},
            reverse,
            read(x[Lengths])};
  }

  /// Gives the results, and then the history if it is kept.
  static Tensors compute(const Tensors& x, Kind kind, bool reverse, bool keeps_history) {
    const OperatorScope scope(kind == Kind::Lstm ? "lstm" : kind == Kind::Gru ? "gru" : "rnn");
    ops::RecurrentLayer layer = layer_of(x, kind, reverse);
    layer.cell.is_trained = keeps_history;
    const auto [output, last, history] = ops::recur(layer, read(x[Input]), {read(x[Hidden]), read(x[Cell])});
    Tensors results = last.cell ? wrap_all({output, last.hidden, last.cell}) : wrap_all({output, last.hidden});
    for (const Tensor& part : history) results.push_back(wrap(part));
    return results;
  }

  static Tensors call(const Tensors& x, Kind kind, bool reverse) {
    const auto needs_gradient = [](const at::Tensor& each) { return each.defined() && each.requires_grad(); };
    if (!at::GradMode::is_enabled() || std::ranges::none_of(x, needs_gradient))
      return compute(x, kind, reverse, /*keeps_history=*/false);
    return apply(x[Input], x[Hidden], if_defined(x[Cell]), x[InputWeight], x[HiddenWeight], if_defined(x[InputBias]),
                 if_defined(x[HiddenBias]), if_defined(x[Lengths]), kind, reverse);
  }

  static Tensors forward(AutogradContext* context, const at::Tensor& input, const at::Tensor& hidden,
                         const OptionalTensor& cell, const at::Tensor& input_weight, const at::Tensor& hidden_weight,
                         const OptionalTensor& input_bias, const OptionalTensor& hidden_bias,
                         const OptionalTensor& lengths, Kind kind, bool reverse) {
    const auto given = [](const OptionalTensor& x) { return x.value_or(at::Tensor()); };
    Tensors saved{
        input, hidden, given(cell), input_weight, hidden_weight, given(input_bias), given(hidden_bias), given(lengths)};
    Tensors results = compute(saved, kind, reverse, /*keeps_history=*/true);
    const auto history = results.begin() + (cell ? 3 : 2);
    saved.insert(saved.end(), history, results.end());
    results.erase(history, results.end());
    context->save_for_backward(std::move(saved));
    context->saved_data["kind"] = static_cast<int64_t>(kind);
    context->saved_data["reverse"] = reverse;
    return results;
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    const Tensors saved = context->get_saved_variables();
    const auto kind = static_cast<Kind>(context->saved_data["kind"].toInt());
    const bool reverse = context->saved_data["reverse"].toBool();
    const auto stepwise = [&](const Tensors& x) { return pieces(x, kind, reverse); };
    Tensors found = needs_pieces(gradients) ? differentiate(stepwise, {saved.begin(), saved.begin() + Count}, gradients)
                                            : whole_backward(saved, gradients, kind, reverse);
    constexpr int kOptions = 2;
    found.resize(Count + kOptions);
    return found;
  }

  static Tensors whole_backward(const Tensors& saved, const Tensors& gradients, Kind kind, bool reverse) {
    const OperatorScope scope(kind == Kind::Lstm  ? "lstm_backward"
                              : kind == Kind::Gru ? "gru_backward"
                                                  : "rnn_backward");
    std::vector<Tensor> history;
    for (const at::Tensor& part : std::span(saved).subspan(Count)) history.push_back(read(part));
    const ops::RecurrentState last{read(gradients[1]), kind == Kind::Lstm ? read(gradients[2]) : Tensor()};
    const auto [input, state, weights] =
        ops::recur_backward(layer_of(saved, kind, reverse), read(saved[Input]),
                            {read(saved[Hidden]), read(saved[Cell])}, history, read(gradients[0]), last);
    return wrap_all(
        {input, state.hidden, state.cell, weights.input, weights.hidden, weights.input_bias, weights.hidden_bias});
  }

  static Tensors step(const Tensors& x, Kind kind, const at::Tensor& input, const Tensors& state) {
    const auto take = [&](const auto& cell, const auto& before) {
      return cell(input, before, x[InputWeight], x[HiddenWeight], if_defined(x[InputBias]), if_defined(x[HiddenBias]));
    };
    if (kind == Kind::Gru) return {take(at::gru_cell, state[0])};
    if (kind != Kind::Lstm) return {take(kind == Kind::Relu ? at::rnn_relu_cell : at::rnn_tanh_cell, state[0])};
    const auto [hidden, cell] = take(at::lstm_cell, state);
    return {hidden, cell};
  }

  static Tensors pieces(const Tensors& x, Kind kind, bool reverse) {
    const Tensors inputs = x[Input].unbind();
    const int64_t steps = std::ssize(inputs);
    Tensors state = kind == Kind::Lstm ? Tensors{x[Hidden], x[Cell]} : Tensors{x[Hidden]};
    Tensors outputs(steps);
    for (int64_t taken = 0; taken < steps; ++taken) {
      const int64_t position = reverse ? steps - 1 - taken : taken;
      const auto unless_ended = [&](const at::Tensor& inside, const auto& outside) {
        return x[Lengths].defined() ? at::where(x[Lengths].unsqueeze(1).gt(position), inside, outside) : inside;
      };
      const Tensors next = step(x, kind, inputs[position], state);
      outputs[position] = unless_ended(next[0], 0);
      for (size_t part = 0; part < state.size(); ++part) state[part] = unless_ended(next[part], state[part]);
    }
    state.insert(state.begin(), at::stack(outputs));
    return state;
  }
};

/// The arguments that all of PyTorch's recurrent operators have.
struct Network {
  Kind kind;
  at::TensorList state;
  at::TensorList parameters;
  bool biased;
  int64_t layers;
  double dropout;
  bool training;
  bool bidirectional;

  int64_t directions() const { return bidirectional ? 2 : 1; }
  /// An LSTM with projections has one more.
  int64_t parameters_per_pass() const { return biased ? 4 : 2; }

  /// PyTorch's pieces take all else, and report its mistakes.
  bool takes(const at::Tensor& input) const {
    const int64_t passes = layers * directions();
    const auto has_all_passes = [&](const at::Tensor& x) { return x.dim() == 3 && x.size(0) == passes; };
    Tensors all{input};
    all.insert(all.end(), state.begin(), state.end());
    all.insert(all.end(), parameters.begin(), parameters.end());
    return are_ordinary_floats(all) && layers >= 1 && std::ssize(parameters) == passes * parameters_per_pass() &&
           state.size() == (kind == Kind::Lstm ? 2 : 1) && std::ranges::all_of(state, has_all_passes);
  }

  /// For [steps, batch, features], gives the output and then the last state.
  Tensors run(at::Tensor sequence, const at::Tensor& lengths) const {
    std::vector<Tensors> last(state.size());
    for (int64_t layer = 0; layer < layers; ++layer) {
      if (layer > 0) sequence = at::dropout(sequence, dropout, training);
      Tensors outputs;
      for (int64_t direction = 0; direction < directions(); ++direction) {
        const int64_t pass = layer * directions() + direction;
        const at::TensorList own = parameters.slice(pass * parameters_per_pass(), parameters_per_pass());
        const auto bias = [&](int position) { return biased ? own[position] : at::Tensor(); };
        const at::Tensor cell = kind == Kind::Lstm ? state[1][pass] : at::Tensor();
        const Tensors arguments{sequence, state[0][pass], cell, own[0], own[1], bias(2), bias(3), lengths};
        const Tensors results = LayerFunction::call(arguments, kind, /*reverse=*/direction == 1);
        outputs.push_back(results[0]);
        for (size_t part = 0; part < last.size(); ++part) last[part].push_back(results[1 + part]);
      }
      sequence = bidirectional ? at::cat(outputs, 2) : outputs[0];
    }
    Tensors results{sequence};
    for (const Tensors& parts : last) results.push_back(at::stack(parts));
    return results;
  }

  /// Gives nothing for a call that it does not take.
  Tensors run_padded(const at::Tensor& input, bool batch_first) const {
    if (!takes(input) || input.dim() != 3 || input.size(batch_first ? 1 : 0) == 0) return {};
    const auto swapped = [&](const at::Tensor& x) { return batch_first ? x.transpose(0, 1) : x; };
    Tensors results = run(swapped(input), at::Tensor());
    results[0] = swapped(results[0]);
    return results;
  }

  /// Likewise. The rows are padded to a whole grid, so the plans do not depend on each sample's length.
  Tensors run_packed(const at::Tensor& rows, const at::Tensor& batch_sizes) const {
    const bool is_list = batch_sizes.is_cpu() && batch_sizes.scalar_type() == at::kLong && batch_sizes.dim() == 1;
    if (!takes(rows) || rows.dim() != 2 || !is_list || batch_sizes.numel() == 0) return {};
    const int64_t steps = batch_sizes.numel();
    const int64_t batch = state[0].size(1);
    std::vector<int64_t> lengths(batch);
    std::vector<int64_t> row_at(steps * batch);
    std::vector<int64_t> place_of;
    const auto sizes = batch_sizes.accessor<int64_t, 1>();
    for (int64_t step = 0; step < steps; ++step) {
      const bool fits = step == 0 ? sizes[step] == batch : sizes[step] <= sizes[step - 1];
      if (!fits || sizes[step] < 1) return {};
      for (int64_t sample = 0; sample < sizes[step]; ++sample) {
        row_at[step * batch + sample] = std::ssize(place_of);
        place_of.push_back(step * batch + sample);
        ++lengths[sample];
      }
    }
    if (std::ssize(place_of) != rows.size(0)) return {};
    const auto on_device = [&](const std::vector<int64_t>& list) {
      return at::tensor(list, at::kLong).to(rows.device());
    };
    const at::Tensor grid = rows.index_select(0, on_device(row_at)).unflatten(0, {steps, batch});
    Tensors results = run(grid, on_device(lengths));
    results[0] = results[0].flatten(0, 1).index_select(0, on_device(place_of));
    return results;
  }
};

/// PyTorch's two operators for one kind of network. `State` is a list for an LSTM, and otherwise one tensor.
template <Kind kKind, typename State, typename Results>
struct NetworkOperators {
  template <typename... Arguments>
  static Results by_pieces(const Arguments&... arguments) {
    if constexpr (kKind == Kind::Lstm) {
      return at::native::lstm(arguments...);
    } else if constexpr (kKind == Kind::Gru) {
      return at::native::gru(arguments...);
    } else {
      return kKind == Kind::Relu ? at::native::rnn_relu(arguments...) : at::native::rnn_tanh(arguments...);
    }
  }

  static Results as_tuple(const Tensors& list) {
    if constexpr (kKind == Kind::Lstm) {
      return {list[0], list[1], list[2]};
    } else {
      return {list[0], list[1]};
    }
  }

  static Results padded(const at::Tensor& input, State state, at::TensorList parameters, bool biased, int64_t layers,
                        double dropout, bool training, bool bidirectional, bool batch_first) {
    const Network network{kKind, state, parameters, biased, layers, dropout, training, bidirectional};
    if (const Tensors results = network.run_padded(input, batch_first); !results.empty()) return as_tuple(results);
    return by_pieces(input, state, parameters, biased, layers, dropout, training, bidirectional, batch_first);
  }

  static Results packed(const at::Tensor& rows, const at::Tensor& batch_sizes, State state, at::TensorList parameters,
                        bool biased, int64_t layers, double dropout, bool training, bool bidirectional) {
    const Network network{kKind, state, parameters, biased, layers, dropout, training, bidirectional};
    if (const Tensors results = network.run_packed(rows, batch_sizes); !results.empty()) return as_tuple(results);
    return by_pieces(rows, batch_sizes, state, parameters, biased, layers, dropout, training, bidirectional);
  }

  static void register_in(torch::Library& library, const std::string& name) {
    library.impl((name + ".input").c_str(), TORCH_FN(padded));
    library.impl((name + ".data").c_str(), TORCH_FN(packed));
  }
};

void register_layers(torch::Library& library) {
  using Pair = std::tuple<at::Tensor, at::Tensor>;
  using Triple = std::tuple<at::Tensor, at::Tensor, at::Tensor>;
  NetworkOperators<Kind::Lstm, at::TensorList, Triple>::register_in(library, "lstm");
  NetworkOperators<Kind::Gru, const at::Tensor&, Pair>::register_in(library, "gru");
  NetworkOperators<Kind::Tanh, const at::Tensor&, Pair>::register_in(library, "rnn_tanh");
  NetworkOperators<Kind::Relu, const at::Tensor&, Pair>::register_in(library, "rnn_relu");
}

// Inference mode skips the first key.
TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) { register_layers(library); }
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) { register_layers(library); }

}  // namespace
}  // namespace tenun::bridge
