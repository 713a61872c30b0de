#pragma once

#include <unordered_map>

#include "frontend/onnx/model.h"
#include "ops/random.h"

namespace tenun::onnx {

/// What a whole run shares.
struct Run {
  const std::function<void()>& poll;
  /// The session's, which each draw moves on.
  ops::RandomStream& random;
  std::string_view producer;
  int64_t turns = 0;
};

/// One pass over the nodes of a graph, which records their operations in the current trace.
class Scope {
 public:
  /// For the main graph.
  Scope(Run& run, int64_t opset) : run_(run), opset_(opset) {}

  /// The graph's outputs. An input without a value takes its initializer, if it has one.
  Values evaluate(const ModelGraph& graph, Values inputs) &&;
  /// The same for a graph that sees the values of this one. Its outputs are rounded, as the model's are.
  Values evaluate_inner(const ModelGraph& graph, Values inputs) const;

  /// A value of this graph, or of one around it, that a node has yet to read.
  const Value& find(std::string_view name) const;
  /// An attribute of a node of this graph, or what it refers to. Null if there is none.
  const Attribute* find_attribute(const ModelNode& node, std::string_view name) const;

  Run& run() const { return run_; }
  int64_t opset() const { return opset_; }

 private:
  void evaluate(const ModelNode& node);

  Run& run_;
  int64_t opset_;
  const Scope* outer_ = nullptr;
  /// Inside a function, the node that called it, and that node's scope.
  const ModelNode* call_ = nullptr;
  const Scope* caller_ = nullptr;
  std::unordered_map<std::string_view, Value> values_;
};

}  // namespace tenun::onnx
