#include "frontend/onnx/operators.h"

#include <map>

namespace tenun::onnx {

bool Operator::takes(std::string_view attribute) const {
  for (size_t start = 0, end = 0; start < attributes.size(); start = end + 1) {
    end = std::min(attributes.find(' ', start), attributes.size());
    if (attributes.substr(start, end - start) == attribute) return true;
  }
  return false;
}

const Operator* find_operator(std::string_view name) {
  static const auto by_name = [] {
    std::map<std::string_view, const Operator*> all;
    for (const Operators table :
         {attention_operators(), control_flow_operators(), creation_operators(), elementwise_operators(),
          image_operators(), indexing_operators(), layer_operators(), movement_operators(), quantization_operators(),
          recurrent_operators(), reduction_operators(), sequence_operators(), signal_operators(), window_operators()}) {
      for (const Operator& entry : table) all.emplace(entry.name, &entry);
    }
    return all;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

}  // namespace tenun::onnx
