// A block size is ruled out by a node that ONNX Runtime cannot have written with it. That leaves both sizes for a model
// whose channels all come in multiples of 16. Its weights would then be read in a wrong order by one, so it is refused.

#include <algorithm>
#include <unordered_map>

#include "frontend/onnx/microsoft/nchwc.h"
#include "frontend/onnx/refusal.h"
#include "record/trace.h"

namespace tenun::onnx::nchwc {
namespace {

/// Calls `visit` for a graph and for all within it.
void for_each_graph(ModelGraph& graph, const auto& visit) {
  visit(graph);
  for (const ModelNode& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph) for_each_graph(*attribute.graph, visit);
    }
  }
}

int64_t integer_of(const ModelNode& node, std::string_view name, int64_t fallback) {
  const auto found = std::ranges::find(node.attributes, name, &Attribute::name);
  return found != node.attributes.end() && found->integers.size() == 1 ? found->integers[0] : fallback;
}

/// Follows the blocked images of one graph, on the assumption of one block size.
class Assumption {
 public:
  Assumption(const ModelGraph& graph, int64_t block) : graph_(graph), block_(block) {
    for (const auto& [name, value] : graph.initializers) weights_.emplace(name, value.tensor);
  }

  bool holds() && {
    return std::ranges::all_of(graph_.order, [&](const ModelNode* node) { return admits(*node); });
  }

 private:
  bool admits(const ModelNode& node) {
    if (node.inputs.empty() || node.outputs.empty()) return true;
    const bool is_nchwc = node.domain == kDomain;
    if (is_nchwc && node.type == "Conv") return admits_convolution(node);
    const auto known = channels_.find(node.inputs[0]);
    if (known == channels_.end()) return true;
    const int64_t channels = known->second;
    // Only the last block is padded.
    if (is_nchwc && node.type == "ReorderOutput") return integer_of(node, "channels", channels) > channels - block_;
    if (node.domain.empty() && node.type == "Reshape") return admits_reshape(node, channels);
    constexpr std::string_view kElementwise[] = {"Add", "HardSigmoid", "Mul", "Relu", "Sigmoid", "Sum", "Tanh"};
    if (is_nchwc || (node.domain.empty() && std::ranges::count(kElementwise, node.type) > 0))
      channels_.emplace(node.outputs[0], channels);
    return true;
  }

  bool admits_convolution(const ModelNode& node) {
    const Tensor weight = second_input(node);
    if (!weight || weight.rank() != 4) return true;
    const int64_t outputs = weight.dim(0);
    const int64_t inputs = weight.dim(1);
    const int64_t groups = integer_of(node, "group", 1);
    channels_.emplace(node.outputs[0], outputs);
    if (outputs % block_ != 0) return false;
    if (groups <= 1 || inputs == 1) return inputs < block_ || inputs % block_ == 0;
    return inputs % block_ == 0 && (outputs / groups) % block_ == 0;
  }

  /// For a sum that may broadcast, an image is given the shape [0, channels / block, 0, 0, block].
  bool admits_reshape(const ModelNode& node, int64_t channels) const {
    const Tensor shape = second_input(node);
    if (!shape || shape.dtype() != DType::I64 || shape.shape() != Shape{5}) return true;
    Trace::Folded folded;
    const Trace trace(folded);
    const Integers sizes = read_integers(shape);
    const bool shows_blocks = sizes[4] > 0 && sizes == Integers{0, channels / sizes[4], 0, 0, sizes[4]};
    return !shows_blocks || sizes[4] == block_;
  }

  /// Absent unless it is a weight.
  Tensor second_input(const ModelNode& node) const {
    const auto found = node.inputs.size() > 1 ? weights_.find(node.inputs[1]) : weights_.end();
    return found == weights_.end() ? Tensor() : found->second;
  }

  const ModelGraph& graph_;
  int64_t block_;
  std::unordered_map<std::string_view, Tensor> weights_;
  /// Of the blocked images, with their padding, where it is known.
  std::unordered_map<std::string_view, int64_t> channels_;
};

}  // namespace

void deduce_block_size(ModelGraph& graph) {
  std::vector<ModelNode*> nodes;
  for_each_graph(graph, [&](ModelGraph& each) {
    for (ModelNode& node : each.nodes) {
      if (node.domain == kDomain) nodes.push_back(&node);
    }
  });
  if (nodes.empty()) return;
  std::vector<int64_t> sizes{8, 16};
  for_each_graph(graph, [&](const ModelGraph& each) {
    std::erase_if(sizes, [&](int64_t size) { return !Assumption(each, size).holds(); });
  });
  if (sizes.size() != 1) {
    throw Refusal(
        "its operators of {} keep channels in blocks, whose size depends on the processor that saved it and is not "
        "stored. {} Use the original model, or save it with ORT_ENABLE_EXTENDED",
        kDomain, sizes.empty() ? "Neither 8 nor 16 fits its shapes." : "Both 8 and 16 fit its shapes.");
  }
  for (ModelNode* node : nodes) {
    Attribute& attribute = node->attributes.emplace_back();
    attribute.name = kBlockSize;
    attribute.kind = Attribute::Kind::Integer;
    attribute.integers = sizes;
    std::ranges::sort(node->attributes, {}, &Attribute::name);
  }
}

}  // namespace tenun::onnx::nchwc
