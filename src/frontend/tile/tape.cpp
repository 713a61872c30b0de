#include "frontend/tile/tape.h"

#include <algorithm>

#include "frontend/tile/algebra.h"

namespace tenun::tile {

Value Tape::derive(Tensor result, std::vector<Value> operands, Pullback pullback) {
  const auto taped = std::ranges::find_if(operands, [](const Value& operand) { return operand.tape != nullptr; });
  if (taped == operands.end() || !is_float(result.dtype())) return {std::move(result)};
  Tape& tape = *taped->tape;
  return tape.add({std::move(result), std::move(operands), std::move(pullback)});
}

Value Tape::watch(const Value& value) {
  return add({value.tensor, {value}, [](size_t, const Value& gradient, const Value&) { return gradient; }});
}

Value Tape::add(Entry entry) {
  entries_.push_back(std::move(entry));
  return {entries_.back().result, this, entries_.size() - 1};
}

std::vector<Value> Tape::gradients(std::span<const Value> watched, std::span<const Value> results,
                                   std::span<const Value> given) {
  if (watched.empty()) return {};
  const size_t first = std::ranges::min(watched, {}, &Value::entry).entry;
  const auto is_wanted = [&](const Value& value) { return value.tape != nullptr && value.entry >= first; };
  std::vector<Value> sums(entries_.size());  // The gradient of a half type is kept in F32.
  const auto accumulate = [&](const Value& value, const Value& gradient) {
    const Value part = sum_to(widen(gradient), value.shape());
    Value& sum = sums[value.entry];
    sum = sum.tensor ? sum + part : part;
  };
  for (size_t result = 0; result < results.size(); ++result) {
    if (is_wanted(results[result])) accumulate(results[result], given[result]);
  }
  for (size_t entry = sums.size(); entry-- > first;) {
    const auto& [result, operands, pullback] = entries_[entry];
    for (size_t operand = 0; operand < operands.size() && sums[entry].tensor; ++operand) {
      if (is_wanted(operands[operand]))
        accumulate(operands[operand], pullback(operand, sums[entry], {result, this, entry}));
    }
  }
  std::vector<Value> found;
  for (const Value& value : watched) {
    const Value& sum = sums[value.entry];
    found.push_back(sum.tensor ? cast(sum, value.dtype()) : Value{ops::zeros(value.dtype(), value.shape())});
  }
  return found;
}

}  // namespace tenun::tile
