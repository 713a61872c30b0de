// The trace's part that follows symbolic sizes through a model's own arithmetic on shapes.

#include <algorithm>
#include <unordered_map>

#include "graph/evaluate.h"
#include "graph/node_sizes.h"
#include "record/traced_value.h"

namespace tenun {
namespace {

constexpr int64_t kMaxListed = 64;

/// An element that is a symbolic size, or else a plain number.
struct Element {
  Scalar plain;
  Size size = 0;

  bool is_symbolic() const { return size.is_symbolic(); }
  Size as_size() const { return is_symbolic() ? size : Size(plain.to_integer()); }
  /// Specialises it.
  Scalar as_scalar() const { return is_symbolic() ? Scalar::from_integer(plain.dtype, size) : plain; }
};
using Elements = std::vector<Element>;

/// Stays symbolic only in the types that hold it exactly.
Element element_of(DType dtype, Size size) {
  const bool is_wide = dtype == DType::I64 || dtype == DType::I32 || dtype == DType::F32 || dtype == DType::F64;
  const int64_t limit = int64_t{1} << (dtype == DType::I64 ? 56 : 24);
  if (size.is_symbolic() && is_wide && -limit <= size && size <= limit) return {{dtype, 0}, size};
  return {Scalar::from_integer(dtype, size)};
}

/// A primitive of integers, of which one at least is symbolic.
std::optional<Size> apply_to_sizes(Op op, Size a, Size b) {
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return magnitude(a);
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return b == 0 ? Size(0) : a / b;
    case Op::Rem: return b == 0 ? Size(0) : a % b;
    case Op::Max: return std::max(a, b);
    case Op::Min: return std::min(a, b);
    case Op::Eq: return a == b;
    case Op::Ne: return a != b;
    case Op::Lt: return a < b;
    case Op::Le: return a <= b;
    default: return std::nullopt;
  }
}

Element apply(Op op, DType result, const Elements& operands) {
  if (op == Op::Select) return operands[operands[0].plain.bits != 0 ? 1 : 2];
  if (std::ranges::any_of(operands, &Element::is_symbolic)) {
    if (op == Op::Cast) return element_of(result, operands[0].size);
    const auto is_moderate = [](const Element& each) {
      return is_integer(each.plain.dtype) && std::abs(each.as_size().present() / 2) < kMaxElements;
    };
    if (std::ranges::all_of(operands, is_moderate)) {
      if (const std::optional<Size> size = apply_to_sizes(op, operands[0].as_size(), operands.back().as_size()))
        return element_of(result, *size);
    }
  }
  std::vector<Scalar> scalars;
  for (const Element& operand : operands) scalars.push_back(operand.as_scalar());
  return {evaluate(op, result, scalars)};
}

/// Calls `visit(element, place)` for each element of a part that is placed in a whole.
void for_each_place(const Shape& part, const Placement& placement, const auto& visit) {
  Sizes position(part.size());
  for (int64_t element = 0; element < element_count(part); ++element, advance(position, part))
    visit(element, placement.offset + offset_of(position, placement.strides));
}

/// Interprets the primitives of which arithmetic on shapes is made.
std::optional<Elements> interpret(const Node& node, std::span<const Elements* const> operands,
                                  const Shape& last_shape) {
  Elements result(node.elements());
  if (node.op == Op::View) {
    for_each_place(node.shape(), node.get<Placement>(),
                   [&](int64_t element, int64_t place) { result[element] = (*operands[0])[place]; });
  } else if (node.op == Op::Update && operands.size() == 2) {
    result = *operands[0];
    for_each_place(last_shape, node.get<Placement>(),
                   [&](int64_t element, int64_t place) { result[place] = (*operands[1])[element]; });
  } else if (is_elementwise(node.op)) {
    for (size_t element = 0; element < result.size(); ++element) {
      Elements arguments;
      for (const Elements* operand : operands) arguments.push_back((*operand)[operand->size() == 1 ? 0 : element]);
      result[element] = apply(node.op, node.dtype(), arguments);
    }
  } else {
    return std::nullopt;
  }
  return result;
}

bool is_short(const ValueType& type) { return !is_symbolic(type.shape) && element_count(type.shape) <= kMaxListed; }

Elements elements_of(ConcreteValue& concrete) {
  const DType dtype = concrete.host.type.dtype;
  Elements elements;
  for (const Size size : concrete.sizes) elements.push_back(element_of(dtype, size));
  if (!elements.empty()) return elements;
  const std::span<const std::byte> bytes = concrete.on_host().bytes();
  for (size_t offset = 0; offset < bytes.size(); offset += size_of(dtype))
    elements.push_back({Scalar::load(dtype, &bytes[offset])});
  return elements;
}

std::optional<Sizes> as_whole_numbers(const Elements& elements) {
  Sizes sizes;
  for (const auto& [plain, size] : elements) {
    const Scalar whole = is_float(plain.dtype) ? cast(plain, DType::I64) : plain;
    if (cast(whole, plain.dtype) != plain) return std::nullopt;
    sizes.push_back(size.is_symbolic() ? size : Size(whole.to_integer()));
  }
  return sizes;
}

}  // namespace

void Trace::symbolize(const std::shared_ptr<ConcreteValue>& concrete) {
  const DType dtype = concrete->host.type.dtype;
  if (!concrete->varies || !concrete->sizes.empty() || !repeatable_ || (dtype != DType::I64 && dtype != DType::I32))
    return;
  Sizes sizes;
  for (const Element& element : elements_of(*concrete)) {
    const int64_t value = element.plain.to_integer();
    if (value < -kMaxElements || value > kMaxElements) return;
    sizes.push_back(value);
  }
  for (const Size value : sizes) concrete->sizes.push_back(symbols_.add_symbol(value, value));
  segments_.back().sizes_read.push_back(concrete);
}

std::optional<Sizes> Trace::evaluate_sizes(const Tensor& tensor) {
  const std::shared_ptr<TracedValue> root = traced_of(tensor);
  if (&symbols_ == &no_symbols_ || !is_short(root->type)) return std::nullopt;
  std::unordered_map<const TracedValue*, std::optional<Elements>> values;
  const auto elements_for = [&](const std::shared_ptr<TracedValue>& traced) -> const std::optional<Elements>& {
    const auto [entry, is_new] = values.try_emplace(traced.get());
    if (!is_new || !is_short(traced->type)) return entry->second;
    if (traced->identity && !traced->concrete) materialize({traced}, true);
    if (!traced->concrete) return entry->second;
    symbolize(traced->concrete);
    if (traced->concrete->sizes.empty() && traced->concrete->varies) return entry->second;
    if (traced->concrete->sizes.empty()) specialize_on(traced->concrete);
    return entry->second = elements_of(*traced->concrete);
  };
  for (const std::shared_ptr<TracedValue>& traced : root->suits_host() ? pending_behind({root}) : TracedValues()) {
    if (traced->identity || traced->concrete || traced->unmet || !is_short(traced->type) ||
        has_symbols(traced->operation))
      continue;
    std::vector<const Elements*> operands;
    for (const std::shared_ptr<TracedValue>& operand : traced->operands) {
      if (const std::optional<Elements>& value = elements_for(operand)) operands.push_back(&*value);
    }
    if (operands.empty() || operands.size() < traced->operands.size()) continue;
    values[traced.get()] = interpret(traced->operation, operands, traced->operands.back()->type.shape);
  }
  if (!elements_for(root) && !root->concrete) {
    // It depends on data. The device can compute it in each call, where the host would specialise the symbols.
    values.clear();
    materialize({root}, true, symbols_.symbols().empty());
  }
  const std::optional<Elements>& elements = elements_for(root);
  return elements ? as_whole_numbers(*elements) : std::nullopt;
}

}  // namespace tenun
