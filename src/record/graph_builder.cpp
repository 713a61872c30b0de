#include "record/graph_builder.h"

#include <array>
#include <utility>

#include "graph/verify.h"
#include "platform/error.h"
#include "record/recorder.h"

namespace tenun {
namespace {

void check(const Node& node, GraphBuilder::Operands operands) {
  // Only composites and loops have more operands than this.
  std::array<const ValueType*, 3> few{};
  std::vector<const ValueType*> many(operands.size() > few.size() ? operands.size() : 0);
  const std::span types(many.empty() ? few.data() : many.data(), operands.size());
  for (size_t position = 0; position < operands.size(); ++position) {
    if (!*operands[position]) throw UsageError("{}: operand {} holds no value", node.op, position);
    types[position] = &operands[position]->type();
  }
  check_node(node, types);
}

void check_size(const ValueType& type, size_t bytes) {
  if (type.bytes() != static_cast<int64_t>(bytes)) {
    throw UsageError("a value of {} takes {} bytes, not {}", type, type.bytes(), bytes);
  }
}

}  // namespace

GraphBuilder::Activation::Activation(GraphBuilder* builder)
    : builder_(builder), outer_(std::exchange(innermost(), this)) {}

GraphBuilder::Activation::~Activation() { innermost() = outer_; }

const GraphBuilder::Activation*& GraphBuilder::innermost() {
  thread_local const Activation* activation = nullptr;
  return activation;
}

GraphBuilder& GraphBuilder::builder_for(Operands operands) {
  for (const Activation* next = innermost(); next != nullptr && next->builder_ != nullptr; next = next->outer_) {
    if (next->builder_->accepts(operands)) return *next->builder_;
  }
  return Recorder::instance();
}

Node GraphBuilder::identity_view(const Tensor& tensor) {
  return {Op::View, tensor.type(), {}, Placement{row_major_strides(tensor.shape())}};
}

Tensor GraphBuilder::record(Node&& node, Operands operands) {
  check(node, operands);
  const bool writes_nothing = node.op == Op::Update && operands[1]->elements() == 0;
  if (writes_nothing) return *operands[0];
  return builder_for(operands).add_node(std::move(node), operands);
}

Tensor GraphBuilder::parameter(Scalar value) { return builder_for({}).add_parameter(value); }

Tensor GraphBuilder::require(const Tensor& subject, const Tensor& holds, std::exception_ptr failure) {
  if (holds.type() != ValueType{DType::Bool, {}}) throw UsageError("require: {} is no bool scalar", holds);
  return builder_for(std::array{&subject, &holds}).add_requirement(subject, holds, std::move(failure));
}

Tensor GraphBuilder::upload(ValueType type, std::span<const std::byte> bytes) {
  check_size(type, bytes.size());
  return builder_for({}).add_data(std::move(type), bytes);
}

void GraphBuilder::read(const Tensor& tensor, std::span<std::byte> bytes) {
  check_size(tensor.type(), bytes.size());
  builder_for(std::array{&tensor}).read_data(tensor, bytes);
}

Tensor GraphBuilder::upload_sizes(const Sizes& sizes) { return builder_for({}).add_sizes(sizes); }

Sizes GraphBuilder::read_sizes(const Tensor& tensor) {
  if (std::optional<Sizes> sizes = read_symbolic(tensor)) return *std::move(sizes);
  std::vector<std::byte> bytes(tensor.type().bytes());
  if (!bytes.empty()) read(tensor, bytes);
  Sizes sizes;
  for (size_t offset = 0; offset < bytes.size(); offset += size_of(tensor.dtype()))
    sizes.emplace_back(Scalar::load(tensor.dtype(), &bytes[offset]).to_integer());
  return sizes;
}

std::optional<Sizes> GraphBuilder::read_symbolic(const Tensor& tensor) {
  return builder_for(std::array{&tensor}).evaluate_sizes(tensor);
}

bool GraphBuilder::is_constant(const Tensor& tensor) {
  return builder_for(std::array{&tensor}).is_known_constant(tensor);
}

Tensor GraphBuilder::add_parameter(Scalar value) {
  return add_data({value.dtype, {}}, std::as_bytes(std::span(&value.bits, 1)).first(size_of(value.dtype)));
}

Tensor GraphBuilder::add_sizes(const Sizes& sizes) {
  const std::vector<int64_t> integers = to_integers(sizes);
  return add_data({DType::I64, {sizes.size()}}, std::as_bytes(std::span(integers)));
}

}  // namespace tenun
