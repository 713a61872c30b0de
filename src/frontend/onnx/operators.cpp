#include "frontend/onnx/operators.h"

#include <map>

#include "frontend/onnx/microsoft/nchwc.h"

namespace tenun::onnx {

bool Operator::takes(std::string_view attribute) const {
  for (size_t start = 0, end = 0; start < attributes.size(); start = end + 1) {
    end = std::min(attributes.find(' ', start), attributes.size());
    if (attributes.substr(start, end - start) == attribute) return true;
  }
  return false;
}

const Operator* find_operator(std::string_view domain, std::string_view name) {
  static const auto by_name = [] {
    std::map<std::pair<std::string_view, std::string_view>, const Operator*> all;
    const auto add = [&](std::string_view of_domain, std::initializer_list<Operators> tables) {
      for (const Operators table : tables) {
        for (const Operator& entry : table) all.emplace(std::pair(of_domain, entry.name), &entry);
      }
    };
    add("", {attention_operators(), control_flow_operators(), creation_operators(), elementwise_operators(),
             image_operators(), indexing_operators(), layer_operators(), movement_operators(), packing_operators(),
             quantization_operators(), recurrent_operators(), reduction_operators(), sequence_operators(),
             signal_operators(), window_operators()});
    add("com.microsoft", {microsoft::attention_operators(), microsoft::block_quantized_operators(),
                          microsoft::fused_operators(), microsoft::quantized_operators()});
    add(nchwc::kDomain, {nchwc::operators()});
    return all;
  }();
  const auto found = by_name.find({domain, name});
  return found == by_name.end() ? nullptr : found->second;
}

Values translate_as(std::string_view name, Call& call) { return find_operator("", name)->translate(call); }

}  // namespace tenun::onnx
