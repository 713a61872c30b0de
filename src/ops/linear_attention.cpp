#include "ops/linear_attention.h"

#include "ops/arithmetic.h"
#include "ops/layer.h"
#include "ops/loop.h"
#include "ops/matmul.h"
#include "ops/movement.h"

namespace tenun::ops {

Tensor linear_attention(const LinearAttention& arguments, Tensor& state, Tensor* history) {
  constexpr std::string_view kName = "linear attention";
  const auto& [query, key, value, decay, rate] = arguments;
  const Size steps = query.dim(1);
  expect_shape(kName, "key", key, {query.dim(0), steps, query.dim(2), query.dim(4)});
  expect_shape(kName, "value", value, {query.dim(0), steps, query.dim(2), value.dim(-1)});
  expect_shape(kName, "state", state, {query.dim(0), query.dim(2), query.dim(4), value.dim(-1)});
  std::vector<Tensor> sequences{query, key, value};
  if (decay) sequences.push_back(expand(exp(decay), key.shape()));
  if (rate) sequences.push_back(expand(rate, value.shape()));
  for (Tensor& sequence : sequences) sequence = transpose(sequence, 0, 1);

  const auto step = [&](const std::vector<Tensor>& states, const std::vector<Tensor>& slices) {
    const auto row = [](const Tensor& x) { return unsqueeze(x, 2); };
    const auto column = [](const Tensor& x) { return unsqueeze(x, 3); };
    const Tensor kept = arguments.decay ? states[0] * column(slices[3]) : states[0];
    Tensor stored = row(slices[2]);
    if (arguments.rate) stored = row(slices.back()) * (stored - matmul(kName, row(slices[1]), kept));
    const Tensor next = kept + column(slices[1]) * stored;
    LoopValues values{{next}, {matmul(kName, slices[0], next)}};
    if (history != nullptr) values.stacked.push_back(next);
    return values;
  };
  const LoopValues results = loop(steps, {state}, sequences, /*reverse=*/false, step);
  state = results.carried[0];
  if (history != nullptr) *history = transpose(results.stacked[1], 0, 1);
  return transpose(results.stacked[0], 0, 1);
}

}  // namespace tenun::ops
