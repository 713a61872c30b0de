#include "record/loop_scope.h"

#include <algorithm>
#include <utility>

#include "platform/error.h"

namespace tenun {

LoopScope::LoopScope(Size trips, std::span<const Tensor> initial, std::span<const Tensor> sequences, bool reverse)
    : trips_(trips), reverse_(reverse) {
  for (const Tensor& state : initial) states_.push_back(add_input(carried_, state, state.type()));
  for (const Tensor& sequence : sequences) {
    if (sequence.rank() == 0 || sequence.dim(0) != trips)
      throw UsageError("loop: {} does not have a position for each of {} trips", sequence, trips);
    const Shape shape(sequence.shape().begin() + 1, sequence.shape().end());
    slices_.push_back(add_input(sliced_, sequence, {sequence.dtype(), shape}));
  }
}

bool LoopScope::accepts(Operands operands) const {
  return std::ranges::any_of(operands, [&](const Tensor* tensor) { return own_nodes_.contains(tensor->value_); });
}

void LoopScope::read_data(const Tensor& tensor, std::span<std::byte> /*bytes*/) {
  throw UsageError("{} has a value for each trip of a loop, and cannot be read", tensor);
}

Tensor LoopScope::add_node(Node&& node, Operands operands) {
  for (const Tensor* operand : operands) node.operands.push_back(node_of(*operand));
  return add(std::move(node));
}

Tensor LoopScope::add_requirement(const Tensor& subject, const Tensor& holds, std::exception_ptr failure) {
  const Tensor yes = record({Op::Constant, holds.type(), {}, Scalar{DType::Bool, 1}});
  const Tensor has_held = add_input(carried_, yes, holds.type());
  const Tensor still_holds = add_node({Op::And, holds.type()}, std::array{&has_held, &holds});
  requirements_.push_back({node_of(still_holds), std::move(failure)});
  return subject;
}

LoopValues LoopScope::finish(const LoopValues& trip) && {
  if (trip.carried.size() != states_.size())
    throw UsageError("loop: it carries {} values, but a trip gives {}", states_.size(), trip.carried.size());
  for (const Tensor& state : trip.carried) body_.outputs.push_back(node_of(state));
  for (const Requirement& requirement : requirements_) body_.outputs.push_back(requirement.has_held);
  for (const Tensor& slice : trip.stacked) body_.outputs.push_back(node_of(slice));

  std::vector<const Tensor*> operands;
  for (const std::vector<Operand>* kind : {&carried_, &sliced_, &invariant_}) {
    for (const auto& [outer, input] : *kind) {
      body_.nodes[input].attributes = Slot{static_cast<int>(operands.size())};
      operands.push_back(&outer);
    }
  }
  Loop loop{std::make_shared<const LoopBody>(remove_dead_nodes(body_)), trips_, static_cast<int>(carried_.size()),
            static_cast<int>(sliced_.size()), reverse_};
  std::vector<Tensor> outputs;
  for (; loop.result < std::ssize(body_.outputs); ++loop.result)
    outputs.push_back(record({Op::Loop, result_type(loop), {}, loop}, operands));

  const auto first_flag = outputs.begin() + std::ssize(states_);
  LoopValues results{{outputs.begin(), first_flag}, {outputs.begin() + loop.carried, outputs.end()}};
  for (auto flag = first_flag; const Requirement& requirement : requirements_) {
    for (std::vector<Tensor>* kind : {&results.carried, &results.stacked}) {
      for (Tensor& result : *kind) result = require(result, *flag, requirement.failure);
    }
    ++flag;
  }
  return results;
}

Tensor LoopScope::add(Node node) {
  auto value = std::make_shared<Tensor::Value>(Tensor::Value{node.type});
  own_nodes_.emplace(value, body_.add(std::move(node)));
  return Tensor(std::move(value));
}

Tensor LoopScope::add_input(std::vector<Operand>& operands, const Tensor& outer, ValueType type) {
  operands.push_back({outer, body_.size()});
  Layout layout = row_major(type.shape.size());
  return add({Op::Input, std::move(type), {}, Slot{}, std::move(layout)});
}

NodeId LoopScope::node_of(const Tensor& tensor) {
  if (const auto own = own_nodes_.find(tensor.value_); own != own_nodes_.end()) return own->second;
  const auto [entry, is_new] = invariant_nodes_.try_emplace(tensor.value_.get(), body_.size());
  if (is_new) add_input(invariant_, tensor, tensor.type());
  return entry->second;
}

}  // namespace tenun
