#include "frontend/onnx/operators.h"

// Sequences and optionals exist only on the host, as lists of tensors.
namespace tenun::onnx {
namespace {

using namespace ops;
using Items = std::vector<Tensor>;

const Items& items_of(Call& call) {
  if (call.values().empty() || !call.values()[0].sequence) throw UsageError("it needs a sequence as input 0");
  return *call.values()[0].sequence;
}

/// The items to change, which are copied only if something else holds them.
Items own_items(Call& call) {
  const Items& items = items_of(call);
  const std::shared_ptr<Items>& held = call.values()[0].sequence;
  return held.use_count() == 1 ? std::move(*held) : Items(items);
}

/// One of `count` items, or with `or_end` the place after them. Without that input, it is the last.
int64_t place_of(const Call& call, size_t input, size_t count, bool or_end) {
  const auto size = static_cast<int64_t>(count);
  const int64_t last = or_end ? size : size - 1;
  const int64_t place = call.has(input) ? call.read_integer(input) : Size(last);
  if (place < -size || place > last) throw IndexError("position {} lies outside a sequence of {}", place, size);
  return place < 0 ? place + size : place;
}

Values insert(Call& call) {
  Items items = own_items(call);
  if (items.size() >= kMaxItems) throw UsageError("a sequence holds at most {} tensors", kMaxItems);
  items.insert(items.begin() + place_of(call, 2, items.size(), true), call[1]);
  return {Value(std::move(items))};
}

Values erase(Call& call) {
  Items items = own_items(call);
  items.erase(items.begin() + place_of(call, 1, items.size(), false));
  return {Value(std::move(items))};
}

Values split_to_sequence(Call& call) {
  const int dim = call.axis(0);
  const int64_t length = call[0].dim(dim);
  if (call.has(1) && call[1].rank() > 0) return {Value(split(call[0], dim, read_integers(call[1])))};
  const int64_t size = call.has(1) ? call.read_integer(1) : Size(1);
  if (size < 1 || length / size > kMaxItems) throw UsageError("{} cannot be split into parts of {}", call[0], size);
  const bool keeps = call.has(1) || call.flag("keepdims", true);
  Items items;
  for (int64_t start = 0; start < length; start += std::min(size, length)) {
    items.push_back(keeps ? slice(call[0], dim, start, std::min(size, length - start)) : select(call[0], dim, start));
  }
  return {Value(std::move(items))};
}

Tensor join(Call& call) {
  const Items& items = items_of(call);
  if (call.flag("new_axis") || items.empty()) return stack(items, call.integer("axis"));
  return concatenate(items, normalize_dim("axis", call.integer("axis"), items[0].rank()));
}

bool has_element(Call& call) {
  return !call.values().empty() && (call.values()[0].tensor || call.values()[0].sequence);
}

Values element(Call& call) {
  if (!has_element(call)) throw UsageError("its optional is empty");
  return std::move(call.values());
}

constexpr Operator kOperators[] = {
    // An empty sequence or optional has no elements to give the declared type to.
    {"SequenceEmpty", 0, "dtype", [](Call& /*call*/) { return Values{Value(Items())}; }, Types::Plain},
    {"Optional", 1, "type", [](Call& call) { return has_element(call) ? element(call) : Values(1); }, Types::Any},
    {"SequenceConstruct", kMany, "", [](Call& call) { return Values{Value(call.all())}; }, Types::Plain},
    {"SequenceAt", 2, "", [](Call& call) { return items_of(call)[place_of(call, 1, items_of(call).size(), false)]; },
     Types::Plain},
    {"SequenceLength", 1, "", [](Call& call) { return size_parameter(std::ssize(items_of(call))); }, Types::Plain},
    {"SequenceInsert", 3, "", insert, Types::Plain},
    {"SequenceErase", 2, "", erase, Types::Plain},
    {"SplitToSequence", 2, "axis keepdims", split_to_sequence, Types::Plain},
    {"ConcatFromSequence", 1, "axis new_axis", join, Types::Plain},
    {"OptionalHasElement", 1, "",
     [](Call& call) { return prim::parameter(Scalar::from_integer(DType::Bool, has_element(call) ? 1 : 0)); },
     Types::Any},
    {"OptionalGetElement", 1, "", element, Types::Any},
};

}  // namespace

Operators sequence_operators() { return kOperators; }

}  // namespace tenun::onnx
