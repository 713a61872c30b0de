#include <algorithm>
#include <utility>

#include "frontend/onnx/operators.h"
#include "frontend/onnx/scope.h"
#include "frontend/onnx/trip_count.h"
#include "ops/loop.h"

// The host takes each branch, and records only the operations on that path. A loop's body is recorded once if it can
// be, and otherwise the host takes each turn too.
namespace tenun::onnx {
namespace {

using namespace ops;

const Tensor& tensor_of(const Value& value) {
  if (!value.tensor || value.narrow != nullptr) throw UsageError("its graph gives something other than a plain tensor");
  return value.tensor;
}

bool is_true(const Value& condition) { return read_scalar(tensor_of(condition)).to_double() != 0; }

Values branch(Call& call) {
  return call.scope().evaluate_inner(call.graph(is_true(call[0]) ? "then_branch" : "else_branch"), {});
}

/// The turns of a loop, whose body's outputs are what it carries on and then what it collects.
class Turns {
 public:
  Turns(const Call& call, Values carried) : call_(call), body_(call.graph("body")), carried_(std::move(carried)) {
    if (body_.outputs.size() < carried_.size()) throw UsageError("its body has too few outputs");
    collected_.resize(body_.outputs.size() - carried_.size());
  }

  const ModelGraph& body() const { return body_; }
  Values& carried() { return carried_; }
  size_t lists() const { return collected_.size(); }

  /// The body takes what is carried between these two.
  void take(Values before, const Values& after) {
    std::ranges::move(carried_, std::back_inserter(before));
    before.insert(before.end(), after.begin(), after.end());
    Values outputs = call_.scope().evaluate_inner(body_, std::move(before));
    std::move(outputs.begin(), outputs.begin() + std::ssize(carried_), carried_.begin());
    for (size_t list = 0; list < lists(); ++list) {
      if (collected_[list].size() == kMaxItems) throw UsageError("it collects more than {} turns", kMaxItems);
      collected_[list].push_back(tensor_of(outputs[carried_.size() + list]));
    }
  }

  Tensor joined(size_t list) {
    std::vector<Tensor>& parts = collected_[list];
    if (!parts.empty()) return stack(std::move(parts), 0);
    const auto& [info, element] = body_.outputs[carried_.size() + list];
    if (element == nullptr) throw UsageError("it takes no turn, and {} has no declared type", in_quotes(info.name));
    Shape shape{0};
    for (const Dimension& dimension : info.shape.value_or(std::vector<Dimension>()))
      shape.push_back(dimension.size.value_or(0));
    return zeros(element->dtype, std::move(shape));
  }

 private:
  const Call& call_;
  const ModelGraph& body_;
  Values carried_;
  std::vector<std::vector<Tensor>> collected_;
};

/// Gives the outputs of a body for tensors that stand for the states and the slices of any turn.
using Turn = std::function<Values(Values states, const std::vector<Tensor>& slices)>;

/// Records all turns as one loop. Gives nothing where the host must take them: if the body reads what differs between
/// turns, changes a state's shape, carries anything but plain tensors, or draws random numbers. The same goes for a
/// mistake in the body, which the first turn then reports.
std::optional<LoopValues> as_one_loop(const Call& call, Size turns, std::span<const Value> initial,
                                      const std::vector<Tensor>& sequences, const Turn& turn) {
  if (turns <= 1) return std::nullopt;
  RandomStream& random = call.scope().run().random;
  const RandomStream unmoved = random;
  const auto trip = [&](const std::vector<Tensor>& states, const std::vector<Tensor>& slices) {
    const Values outputs = turn(Values(states.begin(), states.end()), slices);
    if (random.counter != unmoved.counter) throw UsageError("its body draws random numbers");
    LoopValues given;
    for (const Value& output : outputs)
      (given.carried.size() < states.size() ? given.carried : given.stacked).push_back(tensor_of(output));
    return given;
  };
  try {
    std::vector<Tensor> states;
    states.reserve(initial.size());
    for (const Value& state : initial) states.push_back(tensor_of(state));
    return ops::loop(turns, states, sequences, /*reverse=*/false, trip);
  } catch (const UsageError&) {
    random = unmoved;
    return std::nullopt;
  }
}

/// One element as a scalar, or as a vector if the body declares its input so.
Tensor as_declared(const Tensor& x, const ModelGraph& body, size_t input) {
  const bool is_vector =
      input < body.inputs.size() && body.inputs[input].info.shape && body.inputs[input].info.shape->size() == 1;
  return reshape(x, is_vector ? Shape{1} : Shape{});
}

/// A `Loop` whose number of turns is known before the first: its condition stays true, or depends only on a counter.
/// `carried` begins with that condition, and the loop carries the turn's number in its place.
std::optional<Values> counted_loop(const Call& call, Size most, Values carried) {
  const ModelGraph& body = call.graph("body");
  const std::optional<Size> counted = trip_count(body, call.scope(), carried);
  const Size turns = counted ? std::min(most, *counted) : most;
  // A loop that is to end by its condition has no limit, or one that it cannot reach.
  if (turns >= kMaxElements) return std::nullopt;
  const Value condition = std::exchange(carried[0], size_parameter(0));
  const auto turn = [&](Values states, const std::vector<Tensor>& /*slices*/) {
    const Tensor number = std::exchange(states[0], condition).tensor;
    states.insert(states.begin(), as_declared(number, body, 0));
    Values outputs = call.scope().evaluate_inner(body, std::move(states));
    if (!counted && (outputs.empty() || !is_true(outputs[0]))) throw UsageError("its first turn is its last");
    outputs[0] = number + constant(number, 1);
    return outputs;
  };
  const std::optional<LoopValues> results = as_one_loop(call, turns, carried, {}, turn);
  if (!results) return std::nullopt;
  Values outputs(results->carried.begin() + 1, results->carried.end());
  outputs.insert(outputs.end(), results->stacked.begin(), results->stacked.end());
  return outputs;
}

Values loop(Call& call) {
  const Size most = call.has(size_t{0}) ? call.read_integer(0) : Size(INT64_MAX);
  const Tensor condition = call.has(1) ? call[1] : prim::parameter({DType::Bool, 1});
  Values carried = std::move(call.values());
  carried.resize(std::max<size_t>(carried.size(), 2));
  carried.erase(carried.begin());
  carried[0] = as_declared(condition, call.graph("body"), 1);
  const bool starts = most > 0 && is_true(carried[0]);
  if (auto outputs = starts ? counted_loop(call, most, carried) : std::nullopt) return *std::move(outputs);
  Turns turns(call, std::move(carried));
  const int64_t limit = most;  // One guard, in place of one for each turn.
  for (int64_t turn = 0; turn < limit && is_true(turns.carried()[0]); ++turn) {
    turns.take({as_declared(size_parameter(turn), turns.body(), 0)}, {});
  }
  Values outputs(turns.carried().begin() + 1, turns.carried().end());
  for (size_t list = 0; list < turns.lists(); ++list) outputs.emplace_back(turns.joined(list));
  return outputs;
}

Integers entries(const Call& call, std::string_view attribute, size_t count) {
  const Integers list = call.integers(attribute, Integers(count));
  if (list.size() != count) throw UsageError("its '{}' needs {} entries", attribute, count);
  return list;
}

Tensor move_dim(const Tensor& x, int from, int to) {
  std::vector<int> order = row_major(x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permute(x, order);
}

Values scan_over(const Call& call, const std::vector<Tensor>& inputs) {
  const int64_t count = call.integer("num_scan_inputs");
  if (count < 1 || count > std::ssize(inputs))
    throw UsageError("it cannot scan {} of its {} inputs", count, inputs.size());
  const Integers axes = entries(call, "scan_input_axes", count);
  const Integers reversed = entries(call, call.has("directions") ? "directions" : "scan_input_directions", count);
  const std::span scanned = std::span(inputs).last(count);
  std::vector<Tensor> sequences;
  for (const Tensor& x : scanned) {
    const size_t input = sequences.size();
    const Tensor sequence = move_dim(x, normalize_dim("axis", axes[input], x.rank()), 0);
    sequences.push_back(reversed[input] != 0 ? flip(sequence, 0) : sequence);
    if (sequence.dim(0) != sequences[0].dim(0)) throw UsageError("{} and {} differ in length", scanned[0], x);
  }
  const Size length = sequences[0].dim(0);
  Turns turns(call, Values(inputs.begin(), inputs.end() - count));
  const Integers output_axes = entries(call, "scan_output_axes", turns.lists());
  const Integers prepends = entries(call, "scan_output_directions", turns.lists());

  const auto any_turn = [&](Values states, const std::vector<Tensor>& slices) {
    states.insert(states.end(), slices.begin(), slices.end());
    return call.scope().evaluate_inner(turns.body(), std::move(states));
  };
  const std::optional<LoopValues> results = as_one_loop(call, length, turns.carried(), sequences, any_turn);
  for (int64_t turn = 0; !results && turn < length; ++turn) {
    Values slices;
    for (const Tensor& sequence : sequences) slices.emplace_back(select(sequence, 0, turn));
    turns.take({}, slices);
  }
  Values outputs = results ? Values(results->carried.begin(), results->carried.end()) : turns.carried();
  for (size_t list = 0; list < turns.lists(); ++list) {
    const Tensor all = results ? results->stacked[list] : turns.joined(list);
    const int axis = normalize_dim("axis", output_axes[list], all.rank());
    outputs.emplace_back(move_dim(prepends[list] != 0 ? flip(all, 0) : all, 0, axis));
  }
  return outputs;
}

Values scan(Call& call) {
  if (call.opset() > 8) return scan_over(call, call.all());
  // Opset 8 scans each sample of a batch apart.
  if (call.has(size_t{0})) throw UsageError("its input 'sequence_lens' is not supported");
  const int64_t samples = call[1].rank() == 0 ? Size(0) : call[1].dim(0);
  std::vector<std::vector<Tensor>> results(call.output_count());
  for (int64_t sample = 0; sample < samples; ++sample) {
    std::vector<Tensor> inputs;
    for (size_t input = 1; input < call.values().size(); ++input) inputs.push_back(select(call[input], 0, sample));
    const Values own = scan_over(call, inputs);
    for (size_t output = 0; output < std::min(own.size(), results.size()); ++output)
      results[output].push_back(tensor_of(own[output]));
  }
  Values outputs;
  for (std::vector<Tensor>& parts : results) outputs.emplace_back(stack(std::move(parts), 0));
  return outputs;
}

Values map_sequence(Call& call) {
  const Values& inputs = call.values();
  if (inputs.empty() || !inputs[0].sequence) throw UsageError("it needs a sequence as input 0");
  const ModelGraph& body = call.graph("body");
  std::vector<std::vector<Tensor>> results(body.outputs.size());
  for (size_t item = 0; item < inputs[0].sequence->size(); ++item) {
    Values items;
    for (const Value& input : inputs) {
      if (input.sequence && input.sequence->size() != inputs[0].sequence->size())
        throw UsageError("its sequences differ in length");
      items.push_back(input.sequence ? (*input.sequence)[item] : input);
    }
    for (size_t output = 0; const Value& value : call.scope().evaluate_inner(body, std::move(items))) {
      results[output++].push_back(tensor_of(value));
    }
  }
  Values outputs;
  for (std::vector<Tensor>& items : results) outputs.emplace_back(std::move(items));
  return outputs;
}

constexpr Operator kOperators[] = {
    {"If", 1, "then_branch else_branch", branch, Types::Plain},
    {"Loop", kMany, "body", loop, Types::Any},
    {"Scan", kMany,
     "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
     scan, Types::Plain},
    {"SequenceMap", kMany, "body", map_sequence, Types::Plain},
};

}  // namespace

Operators control_flow_operators() { return kOperators; }

}  // namespace tenun::onnx
