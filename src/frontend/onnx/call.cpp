#include "frontend/onnx/call.h"

#include <algorithm>

#include "frontend/onnx/scope.h"
#include "ops/arithmetic.h"
#include "ops/movement.h"
#include "record/graph_builder.h"

namespace tenun::onnx {
namespace {

using Kind = Attribute::Kind;

void check_list(const Tensor& x) {
  if (x.elements() > kMaxItems) throw UsageError("{} is too long for a list, which has at most {}", x, kMaxItems);
}

const Attribute* find(const Scope& scope, const ModelNode& node, std::string_view name, Kind kind, bool required) {
  const Attribute* attribute = scope.find_attribute(node, name);
  if (attribute == nullptr && required) throw UsageError("it needs the attribute '{}'", name);
  if (attribute == nullptr) return nullptr;
  if (attribute->kind != kind || (kind == Kind::Tensor && !attribute->tensor.tensor) ||
      (kind == Kind::Graph && !attribute->graph)) {
    throw UsageError("its attribute '{}' is of the wrong kind", name);
  }
  return attribute;
}

}  // namespace

Integers read_integers(const Tensor& x) {
  if (is_float(x.dtype())) throw UsageError("it needs integers where it is given {}", x);
  check_list(x);
  return GraphBuilder::read_sizes(x);
}

std::vector<double> read_numbers(const Tensor& x) {
  check_list(x);
  std::vector<std::byte> bytes(x.type().bytes());
  if (!bytes.empty()) GraphBuilder::read(x, bytes);
  std::vector<double> numbers;
  for (size_t offset = 0; offset < bytes.size(); offset += size_of(x.dtype()))
    numbers.push_back(Scalar::load(x.dtype(), &bytes[offset]).to_double());
  return numbers;
}

Scalar read_scalar(const Tensor& x) {
  if (x.elements() != 1) throw UsageError("it needs one element where it is given {}", x);
  std::array<std::byte, 8> bytes{};
  GraphBuilder::read(x, std::span(bytes).first(size_of(x.dtype())));
  return Scalar::load(x.dtype(), bytes.data());
}

std::vector<int> normalize_axes(const Integers& axes, int rank) {
  if (rank > kMaxRank) throw UsageError("its result has more than {} dimensions", kMaxRank);
  std::vector<int> dims;
  for (const int64_t axis : axes) {
    const int dim = ops::normalize_dim("axes", axis, rank);
    if (std::ranges::count(dims, dim) > 0) throw UsageError("it names the axis {} twice", dim);
    dims.push_back(dim);
  }
  return dims;
}

Call::Call(const ModelNode& node, const Scope& scope, Values inputs)
    : node_(node), scope_(scope), inputs_(std::move(inputs)) {}

std::string_view Call::name() const { return node_.type; }
std::string Call::title() const { return to_text(node_).substr(std::string_view("the ").size()); }
int64_t Call::opset() const { return scope_.opset(); }
size_t Call::output_count() const { return node_.outputs.size(); }
bool Call::wants(size_t output) const { return output < output_count() && !node_.outputs[output].empty(); }

const Tensor& Call::operator[](size_t input) const {
  if (!has(input)) throw UsageError("it needs a tensor as input {}", input);
  return inputs_[input].tensor;
}

Tensor Call::widened(size_t input) const {
  std::ignore = (*this)[input];
  return ops::widen(inputs_[input].most_precise());
}

const Tensor& Call::ranked(size_t input, int rank) const {
  const Tensor& x = (*this)[input];
  if (x.rank() != rank) throw UsageError("input {} is {}, but must have {} dimensions", input, x, rank);
  return x;
}

const Element& Call::element(size_t input) const {
  std::ignore = (*this)[input];
  return inputs_[input].element();
}

Tensor Call::scalar(size_t input) const {
  const Tensor& x = (*this)[input];
  if (x.elements() != 1) throw UsageError("input {} is {}, but must have one element", input, x);
  return ops::reshape(x, {});
}

Size Call::read_integer(size_t input) const { return read_integers(scalar(input))[0]; }

std::vector<Tensor> Call::all() const {
  std::vector<Tensor> tensors{(*this)[0]};
  for (size_t input = 1; input < inputs_.size(); ++input) tensors.push_back((*this)[input]);
  return tensors;
}

bool Call::has(std::string_view attribute) const { return scope_.find_attribute(node_, attribute) != nullptr; }

int64_t Call::integer(std::string_view attribute, std::optional<int64_t> fallback) const {
  const Attribute* found = find(scope_, node_, attribute, Kind::Integer, !fallback);
  return found != nullptr ? found->integers[0] : *fallback;
}

double Call::number(std::string_view attribute, std::optional<double> fallback) const {
  const Attribute* found = find(scope_, node_, attribute, Kind::Float, !fallback);
  return found != nullptr ? found->floats[0] : *fallback;
}

Tensor Call::parameter(std::string_view attribute, double fallback) const {
  return ops::parameter((*this)[0], number(attribute, fallback));
}

std::string_view Call::string(std::string_view attribute, std::optional<std::string_view> fallback) const {
  const Attribute* found = find(scope_, node_, attribute, Kind::String, !fallback);
  return found != nullptr ? found->strings[0] : *fallback;
}

Integers Call::integers(std::string_view attribute, std::optional<Integers> fallback) const {
  const Attribute* found = find(scope_, node_, attribute, Kind::Integers, !fallback);
  return found != nullptr ? to_sizes(found->integers) : *fallback;
}

std::vector<float> Call::numbers(std::string_view attribute) const {
  const Attribute* found = find(scope_, node_, attribute, Kind::Floats, false);
  return found != nullptr ? found->floats : std::vector<float>();
}

std::vector<std::string> Call::strings(std::string_view attribute) const {
  const Attribute* found = find(scope_, node_, attribute, Kind::Strings, false);
  return found != nullptr ? found->strings : std::vector<std::string>();
}

const Value& Call::tensor(std::string_view attribute) const {
  return find(scope_, node_, attribute, Kind::Tensor, true)->tensor;
}

const ModelGraph& Call::graph(std::string_view attribute) const {
  return *find(scope_, node_, attribute, Kind::Graph, true)->graph;
}

const Element& Call::type(std::string_view attribute, const Element* fallback) const {
  const int64_t number = integer(attribute, fallback != nullptr ? std::optional(0) : std::nullopt);
  const Element* element = number == 0 ? fallback : find_element(number);
  if (element == nullptr) refuse(attribute, element_name(number));
  return *element;
}

DType Call::dtype(std::string_view attribute, DType fallback) const {
  const Element& element = type(attribute, &element_of(fallback));
  if (element.narrow) refuse(attribute, element_name(element.number));
  return element.dtype;
}

int Call::axis(std::optional<int64_t> fallback) const {
  return ops::normalize_dim("axis", integer("axis", fallback), (*this)[0].rank());
}

std::optional<Integers> Call::list(std::string_view attribute, size_t input) const {
  if (has(attribute) && has(input)) throw UsageError("it has '{}' both as an attribute and as an input", attribute);
  if (has(attribute)) return integers(attribute);
  return has(input) ? std::optional(read_integers((*this)[input])) : std::nullopt;
}

void Call::refuse(std::string_view attribute, std::string_view given) {
  throw UsageError("{} is not supported as its '{}'", in_quotes(given), attribute);
}

}  // namespace tenun::onnx
