#pragma once

#include <exception>
#include <span>
#include <unordered_map>
#include <vector>

#include "record/graph_builder.h"

namespace tenun {

struct LoopValues {
  std::vector<Tensor> carried;
  std::vector<Tensor> stacked = {};
};

/// Collects the body of a loop on this thread, under the recorder or a trace. An operation joins the body if it depends
/// on the scope's `states` or `slices`. Any other is recorded as usual, and so runs once before the loop.
///
/// The body's tensors cannot be read, and mean nothing once the scope is gone.
class LoopScope final : public GraphBuilder {
 public:
  /// Each of `sequences` has `trips` positions in its first dimension.
  LoopScope(Size trips, std::span<const Tensor> initial, std::span<const Tensor> sequences, bool reverse);

  const std::vector<Tensor>& states() const { return states_; }
  const std::vector<Tensor>& slices() const { return slices_; }

  /// Takes what a trip gives, records the loop, and gives its results.
  LoopValues finish(const LoopValues& trip) &&;

 private:
  /// An operand of the loop, and the input that stands for it in the body.
  struct Operand {
    Tensor outer;
    NodeId input;
  };

  struct Requirement {
    NodeId has_held;  ///< In all trips up to and with this one.
    std::exception_ptr failure;
  };

  bool accepts(Operands operands) const override;
  Tensor add_node(Node&& node, Operands operands) override;
  /// A requirement that is false in any trip fails all results of the loop.
  Tensor add_requirement(const Tensor& subject, const Tensor& holds, std::exception_ptr failure) override;
  /// Data is the same in all trips, and so lies outside the body.
  Tensor add_data(ValueType type, std::span<const std::byte> bytes) override { return upload(std::move(type), bytes); }
  /// Throws UsageError.
  void read_data(const Tensor& tensor, std::span<std::byte> bytes) override;

  Tensor add(Node node);
  Tensor add_input(std::vector<Operand>& operands, const Tensor& outer, ValueType type);
  /// A tensor from outside becomes an invariant operand.
  NodeId node_of(const Tensor& tensor);

  Size trips_;
  bool reverse_;
  Graph body_;
  std::vector<Tensor> states_;
  std::vector<Tensor> slices_;
  std::vector<Operand> carried_;  ///< The states, then a flag for each requirement.
  std::vector<Operand> sliced_;
  std::vector<Operand> invariant_;
  std::vector<Requirement> requirements_;
  std::unordered_map<std::shared_ptr<Tensor::Value>, NodeId> own_nodes_;
  std::unordered_map<const Tensor::Value*, NodeId> invariant_nodes_;
  Activation activation_{this};
};

}  // namespace tenun
