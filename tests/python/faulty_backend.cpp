// Preloaded in place of `open_backend`, this makes the device's kernels go wrong in the way that FAULT names when they
// are compiled. Its allocations fail when `allow_allocations` says so.

#include <algorithm>

#include "backend/kernel/kernel_backend.h"
#include "backend/open.h"
#include "device/driver.h"
#include "passes/graph/rewrite.h"
#include "platform/error.h"
#include "platform/system.h"

namespace tenun {
namespace {

NodeId plus(Graph& graph, NodeId id, double number) {
  const ValueType type = graph[id].type;
  const NodeId constant = graph.add({Op::Constant, {type.dtype, {}}, {}, Scalar::from_double(type.dtype, number)});
  return graph.add({Op::Add, type, {id, constant}});
}

/// Reads the first of four blocks of columns for the second, and the second for the first.
void swap_gates(const Graph& graph, Node& view) {
  const Shape& whole = graph[view.operands[0]].shape();
  if (view.rank() != 2 || whole != Shape{view.shape()[0], 4 * view.shape()[1]}) return;
  Size& offset = std::get<Placement>(view.attributes).offset;
  if (offset <= view.shape()[1]) offset = view.shape()[1] - offset;
}

/// Goes through the terms from last to first, which is no fault.
void reverse_terms(Node& node) {
  auto& [aggregate, reduced, maps, allows_tf32] = std::get<Contraction>(node.attributes);
  if (reduced.empty()) return;
  for (std::vector<Affine>& map : maps) {
    for (auto& [coefficients, offset] : map) {
      Size& coefficient = coefficients[node.rank()];
      offset += coefficient * (reduced[0] - 1);
      coefficient = -coefficient;
    }
  }
}

Graph spoil(const Graph& original, const std::string& fault) {
  const auto is_stored = [&](NodeId id) { return std::ranges::count(original.outputs, id) > 0; };
  NodeId next = 0;
  return rewrite(original, [&](Graph& graph, Node node) {
    const Node& source = original[next++];
    const Op op = node.op;
    const auto* contraction = std::get_if<Contraction>(&source.attributes);
    if (fault == "order" && op == Op::Contract && !is_stored(next - 1)) reverse_terms(node);
    if (fault == "gates" && op == Op::View) swap_gates(graph, node);
    if (fault == "scatter" && op == Op::Scatter) std::get<Indexing>(node.attributes).aggregate = Aggregate::Assign;
    if (fault == "padding" && op == Op::Contract && node.operands.size() == 2 && node.rank() == 4) {
      std::get<Contraction>(node.attributes).maps[0].back().offset -= 1;
    }
    const bool follows_product = op == Op::Tanh && original[source.operands[0]].op == Op::Contract;
    if (fault == "epilogue" && follows_product && !is_stored(source.operands[0])) node.op = Op::Erf;
    const NodeId id = graph.add(std::move(node));
    const bool finds_first = contraction != nullptr && contraction->aggregate == Aggregate::Min;
    if (fault == "argmax" && finds_first && is_integer(source.dtype())) return plus(graph, id, 1);
    return fault == "exp" && op == Op::Exp ? plus(graph, id, 1e-4) : id;
  });
}

int allocations_left = -1;  // Negative for no limit.

class StarvedDevice final : public Device, Memory {
 public:
  explicit StarvedDevice(std::string_view name) : device_(open_device(name)) {}

  std::shared_ptr<Buffer> allocate(size_t bytes) override {
    if (allocations_left == 0) throw OutOfMemoryError("out of memory: no allocation is left");
    if (allocations_left > 0) --allocations_left;
    return device_->memory().allocate(bytes);
  }
  void upload(BufferView to, std::span<const std::byte> from) override { device_->memory().upload(to, from); }
  void download(std::span<std::byte> to, BufferView from) override { device_->memory().download(to, from); }
  size_t capacity() const override { return device_->memory().capacity(); }

  const Target& target() const override { return device_->target(); }
  Memory& memory() override { return *this; }
  std::string fingerprint() const override { return device_->fingerprint(); }
  std::string compile(const kernel::Kernel& kernel, const std::string& name) const override {
    return device_->compile(kernel, name);
  }
  std::unique_ptr<Program> load(const kernel::Kernel& kernel, const std::string& name,
                                std::string_view binary) override {
    return device_->load(kernel, name, binary);
  }
  std::unique_ptr<Sequence> record(std::span<const Program* const> programs) override {
    return device_->record(programs);
  }
  void copy(BufferView to, BufferView from, size_t bytes) override { device_->copy(to, from, bytes); }
  void wait() override { device_->wait(); }

 private:
  std::unique_ptr<Device> device_;
};

class FaultyBackend final : public Backend {
 public:
  explicit FaultyBackend(std::string_view name)
      : backend_(make_kernel_backend(std::make_unique<StarvedDevice>(name))) {}

  Memory& memory() override { return backend_->memory(); }
  void wait() override { backend_->wait(); }
  std::unique_ptr<Executable> compile(const Graph& graph) override { return compile_with_preconditions(graph, 0); }
  std::unique_ptr<Executable> compile_with_preconditions(const Graph& graph, int preconditions) override {
    return backend_->compile_with_preconditions(spoil(graph, environment_variable("FAULT").value_or("")),
                                                preconditions);
  }

 private:
  std::unique_ptr<Backend> backend_;
};

}  // namespace

std::unique_ptr<Backend> open_backend(std::string_view name) { return std::make_unique<FaultyBackend>(name); }

extern "C" void allow_allocations(int count) { allocations_left = count; }

}  // namespace tenun
