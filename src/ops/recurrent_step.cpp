#include "ops/recurrent_step.h"

#include "ops/activation.h"
#include "ops/arithmetic.h"
#include "ops/movement.h"
#include "ops/pointwise.h"

namespace tenun::ops {
namespace {

using Kind = RecurrentCell::Kind;

// The gates in their default order, in which a GRU keeps them too, before what it has recalled for its candidate.
constexpr int kInput = 0;
constexpr int kForget = 1;
constexpr int kReset = 0;
constexpr int kUpdate = 1;
constexpr int kCandidate = 2;
constexpr int kOutput = 3;
constexpr int kRecalled = 3;

class Stepper {
 public:
  Stepper(const RecurrentCell& cell, Size width) : cell_(cell), width_(width) {}

  RecurrentStep plain(const Tensor& sums) const {
    const Tensor hidden = activate(0, cell_.kind == Kind::Relu ? relu : tanh, clipped(sums));
    return {{hidden}, {hidden}};
  }

  RecurrentStep gru(const Tensor& fresh, const Recall& recall, const Tensor& before) const {
    const Tensor recalled = recall(before, 0, cell_.resets_state ? 2 : 3);
    const Tensor reset = gate(part(fresh, kReset) + part(recalled, kReset));
    const Tensor update = gate(part(fresh, kUpdate) + part(recalled, kUpdate));
    const Tensor past = cell_.resets_state ? recall(reset * before, kCandidate, 1) : part(recalled, kCandidate);
    const Tensor candidate = propose(part(fresh, kCandidate) + (cell_.resets_state ? past : reset * past));
    return {{candidate + update * (before - candidate)}, {reset, update, candidate, past}};
  }

  RecurrentStep lstm(const Tensor& sums, const Tensor& before) const {
    const Tensor kept = cell_.is_trained ? all_gates(sums) : Tensor();
    const auto lstm_gate = [&](int which, int peephole, const Tensor& cell) {
      if (kept) return part(kept, which);
      return gate(cell_.peepholes ? part(sums, which) + at_place(cell_.peepholes, peephole) * cell : part(sums, which));
    };
    const Tensor input = lstm_gate(kInput, 0, before);
    const Tensor forget = cell_.couples_gates ? 1.0 - input : lstm_gate(kForget, 2, before);
    const Tensor candidate = kept ? part(kept, kCandidate) : propose(part(sums, kCandidate));
    const Tensor cell = forget * before + input * candidate;
    const Tensor output = lstm_gate(kOutput, 1, cell);
    return {{output * activate(2, tanh, cell), cell}, {kept}};
  }

 private:
  Tensor at_place(const Tensor& x, int place) const { return slice(x, -1, place * width_, width_); }
  Tensor part(const Tensor& x, int which) const { return at_place(x, cell_.places[which]); }

  Tensor clipped(const Tensor& x) const { return cell_.clip ? clamp(x, -cell_.clip, cell_.clip) : x; }
  Tensor activate(int which, Tensor (*usual)(const Tensor&), const Tensor& x) const {
    return cell_.activations.empty() ? usual(x) : cell_.activations[which](x);
  }
  Tensor gate(const Tensor& x) const { return activate(0, sigmoid, clipped(x)); }
  Tensor propose(const Tensor& x) const { return activate(1, tanh, clipped(x)); }

  /// An LSTM's gates at once, which can follow their product in its kernel and be stored from there.
  Tensor all_gates(const Tensor& sums) const {
    const Tensor place = positions(DType::I32, {sums.dim(0), cell_.gates(), width_}, 1);
    const Tensor is_candidate = reshape(equal(place, constant(place, cell_.places[kCandidate])), sums.shape());
    const Tensor proposed = propose(sums);
    return where(is_candidate, proposed, gate(sums));
  }

  const RecurrentCell& cell_;
  Size width_;
};

/// The derivatives of the activations, from their results.
Tensor sigmoid_slope(const Tensor& y) { return y * (1.0 - y); }
Tensor tanh_slope(const Tensor& y) { return 1.0 - y * y; }

/// Joins the gates' matrices. Unlike a concatenation, it is one elementwise operation.
Tensor side_by_side(const std::vector<Tensor>& parts) {
  const Shape shape{parts[0].dim(0), std::ssize(parts), parts[0].dim(1)};
  const Tensor place = positions(DType::I32, shape, 1);
  Tensor joined = expand(unsqueeze(parts[0], 1), shape);
  for (int number = 1; number < std::ssize(parts); ++number)
    joined = where(equal(place, constant(place, number)), unsqueeze(parts[number], 1), joined);
  return flatten_from(joined, 1);
}

StepGradients gru_backward(const Tensor& gradient, const Tensor& before, const std::vector<Tensor>& kept) {
  const Tensor by_update = gradient * (before - kept[kCandidate]) * sigmoid_slope(kept[kUpdate]);
  const Tensor by_candidate = gradient * (1.0 - kept[kUpdate]) * tanh_slope(kept[kCandidate]);
  const Tensor by_reset = by_candidate * kept[kRecalled] * sigmoid_slope(kept[kReset]);
  const Tensor by_recalled = by_candidate * kept[kReset];
  const Tensor by_before = gradient * kept[kUpdate];
  return {
      side_by_side({by_reset, by_update, by_candidate}), side_by_side({by_reset, by_update, by_recalled}), {by_before}};
}

StepGradients lstm_backward(const RecurrentState& gradient, const Tensor& before, const Tensor& gates) {
  const auto part = [&](int which) { return slice(gates, 1, which * before.dim(1), before.dim(1)); };
  const Tensor input = part(kInput);
  const Tensor forget = part(kForget);
  const Tensor candidate = part(kCandidate);
  const Tensor output = part(kOutput);
  const Tensor squashed = tanh(forget * before + input * candidate);
  const Tensor by_cell = gradient.cell + gradient.hidden * output * tanh_slope(squashed);
  const Tensor by_before = by_cell * forget;
  const Tensor by_sums =
      side_by_side({by_cell * candidate * sigmoid_slope(input), by_cell * before * sigmoid_slope(forget),
                    by_cell * input * tanh_slope(candidate), gradient.hidden * squashed * sigmoid_slope(output)});
  return {by_sums, by_sums, {{}, by_before}};
}

}  // namespace

RecurrentStep recurrent_step(const RecurrentCell& cell, const Tensor& fresh, const Recall& recall,
                             const RecurrentState& before) {
  const Stepper stepper(cell, fresh.dim(1) / cell.gates());
  if (cell.kind == Kind::Gru) return stepper.gru(fresh, recall, before.hidden);
  const Tensor sums = fresh + recall(before.hidden, 0, cell.gates());
  return cell.kind == Kind::Lstm ? stepper.lstm(sums, before.cell) : stepper.plain(sums);
}

StepGradients recurrent_step_backward(Kind kind, const RecurrentState& gradient, const RecurrentState& before,
                                      const std::vector<Tensor>& kept) {
  if (kind == Kind::Lstm) return lstm_backward(gradient, before.cell, kept[0]);
  if (kind == Kind::Gru) return gru_backward(gradient.hidden, before.hidden, kept);
  const Tensor& hidden = kept[0];
  const Tensor by_sums = kind == Kind::Relu ? threshold_gradient(gradient.hidden, hidden, constant(hidden, 0))
                                            : gradient.hidden * tanh_slope(hidden);
  return {by_sums, by_sums, {}};
}

}  // namespace tenun::ops
