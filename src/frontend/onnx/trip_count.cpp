#include "frontend/onnx/trip_count.h"

#include <algorithm>

#include "frontend/onnx/scope.h"

// It follows the condition back through `And` to its comparisons, and their operands back through `Add` to the body's
// inputs. An input is a counter if its next value is itself plus one, and a bound if that is itself.
namespace tenun::onnx {
namespace {

/// Sums of so few numbers that are so small cannot overflow 32 bits.
constexpr int kMaxVisits = 64;
constexpr int64_t kMaxTerm = int64_t{1} << 24;

/// An integer within the body: one of its inputs, if any, plus a number that is the same in each turn.
struct Sum {
  std::optional<size_t> input;
  Size offset = 0;
};

/// An integer's value in the first turn, and whether it is one more in each later turn, or stays.
struct Progression {
  Size first = 0;
  bool rises = false;
};

bool is_small(Size number) { return number > -kMaxTerm && number < kMaxTerm; }

std::optional<Size> integer_of(const Value& value) {
  const Tensor& x = value.tensor;
  if (!x || (x.dtype() != DType::I32 && x.dtype() != DType::I64) || x.elements() != 1) return std::nullopt;
  return read_integers(x)[0];
}

class Analysis {
 public:
  Analysis(const ModelGraph& body, const Scope& scope, const Values& carried)
      : body_(body), scope_(scope), carried_(carried) {}

  std::optional<Size> turns_until_false(std::string_view condition) {
    if (++visits_ > kMaxVisits) return std::nullopt;
    if (const std::optional<size_t> input = input_named(condition)) {
      return input == 1 ? std::optional<Size>(kMaxElements) : std::nullopt;
    }
    const ModelNode* node = maker_of(condition);
    if (is(node, "Identity", 1)) return turns_until_false(node->inputs[0]);
    if (is(node, "Less", 2)) return turns_until_reached(node->inputs[0], node->inputs[1]);
    if (is(node, "Greater", 2)) return turns_until_reached(node->inputs[1], node->inputs[0]);
    if (!is(node, "And", 2)) return std::nullopt;
    const std::optional<Size> first = turns_until_false(node->inputs[0]);
    const std::optional<Size> second = turns_until_false(node->inputs[1]);
    return first && second ? std::optional(std::min(*first, *second)) : std::nullopt;
  }

 private:
  static bool is(const ModelNode* node, std::string_view type, size_t inputs) {
    return node != nullptr && node->known != nullptr && node->domain.empty() && node->type == type &&
           node->inputs.size() == inputs;
  }

  std::optional<size_t> input_named(std::string_view name) const {
    const auto found = std::ranges::find(body_.inputs, name, [](const Declaration& x) { return x.info.name; });
    return found == body_.inputs.end() ? std::nullopt : std::optional<size_t>(found - body_.inputs.begin());
  }

  const ModelNode* maker_of(std::string_view name) const {
    const auto makes = [&](const ModelNode& node) { return std::ranges::count(node.outputs, name) > 0; };
    const auto found = std::ranges::find_if(body_.nodes, makes);
    return found == body_.nodes.end() ? nullptr : &*found;
  }

  std::optional<Size> turns_until_reached(std::string_view counter_name, std::string_view bound_name) {
    const std::optional<Progression> counter = progression_of(counter_name);
    const std::optional<Progression> bound = progression_of(bound_name);
    if (!counter || !bound || !counter->rises || bound->rises) return std::nullopt;
    if (bound->first >= kMaxElements) return kMaxElements;
    if (bound->first <= counter->first) return 1;
    return bound->first - counter->first + 1;
  }

  std::optional<Progression> progression_of(std::string_view name) {
    const std::optional<Sum> sum = sum_of(name);
    if (!sum) return std::nullopt;
    if (!sum->input) return Progression{sum->offset, false};
    if (sum->input == 0) return Progression{sum->offset, true};  // The turn's number.
    const size_t state = *sum->input - 1;
    const std::optional<Sum> next = sum_of(body_.outputs[state].info.name);
    if (!next || next->input != sum->input || (next->offset != 0 && next->offset != 1)) return std::nullopt;
    const std::optional<Size> initial = integer_of(carried_[state]);
    const bool rises = next->offset == 1;
    if (!initial || ((rises || sum->offset != 0) && !is_small(*initial))) return std::nullopt;
    return Progression{*initial + sum->offset, rises};
  }

  std::optional<Sum> sum_of(std::string_view name) {
    if (++visits_ > kMaxVisits || name.empty()) return std::nullopt;
    if (const std::optional<size_t> input = input_named(name)) return Sum{input};
    const ModelNode* node = maker_of(name);
    if (is(node, "Identity", 1)) return sum_of(node->inputs[0]);
    if (is(node, "Add", 2)) {
      const std::optional<Sum> a = sum_of(node->inputs[0]);
      const std::optional<Sum> b = sum_of(node->inputs[1]);
      if (!a || !b || (a->input && b->input) || !is_small(a->offset) || !is_small(b->offset)) return std::nullopt;
      return Sum{a->input ? a->input : b->input, a->offset + b->offset};
    }
    const std::optional<Size> number = node != nullptr ? constant_of(*node) : integer_of(given(name));
    return number ? std::optional(Sum{std::nullopt, *number}) : std::nullopt;
  }

  std::optional<Size> constant_of(const ModelNode& node) const {
    const Attribute* value = is(&node, "Constant", 0) ? scope_.find_attribute(node, "value") : nullptr;
    return value != nullptr ? integer_of(value->tensor) : std::nullopt;
  }

  const Value& given(std::string_view name) const {
    const auto found = std::ranges::find(body_.initializers, name, &std::pair<std::string, Value>::first);
    return found != body_.initializers.end() ? found->second : scope_.find(name);
  }

  const ModelGraph& body_;
  const Scope& scope_;
  const Values& carried_;
  int visits_ = 0;
};

}  // namespace

std::optional<Size> trip_count(const ModelGraph& body, const Scope& scope, const Values& carried) {
  if (body.inputs.size() != carried.size() + 1 || body.outputs.size() < carried.size()) return std::nullopt;
  return Analysis(body, scope, carried).turns_until_false(body.outputs[0].info.name);
}

}  // namespace tenun::onnx
