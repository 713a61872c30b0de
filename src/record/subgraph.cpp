#include "record/subgraph.h"

#include <algorithm>

#include "backend/reference/reference.h"
#include "execute/download.h"
#include "graph/node_sizes.h"
#include "platform/error.h"
#include "platform/file_bytes.h"
#include "record/recorder.h"

namespace tenun {
namespace {

std::pair<HostArray, std::span<std::byte>> allocate(ValueType type) {
  const size_t size = type.bytes();
  const std::shared_ptr<std::byte[]> elements(new std::byte[size]);
  return {{std::move(type), elements.get(), elements}, {elements.get(), size}};
}

Stored lend(Memory& memory, const HostArray& array) {
  std::shared_ptr<Buffer> buffer = memory.borrow(array.bytes(), array.is_mapped);
  // A device that has made its own copy will not read these pages again.
  if (array.is_mapped) release_mapped(array.bytes());
  return fresh(std::move(buffer), row_major(array.type.shape.size()));
}

std::vector<ConcreteValue> results_of(const Subgraph& subgraph, const Graph& graph, Memory& memory,
                                      std::vector<Stored> outputs) {
  const size_t count = outputs.size() - subgraph.failures.size();
  for (size_t check = 0; check < subgraph.failures.size(); ++check) {
    std::byte holds{};
    memory.download({&holds, 1}, outputs[count + check].view());
    if (holds == std::byte{0}) std::rethrow_exception(subgraph.failures[check]);
  }
  std::vector<ConcreteValue> results;
  results.reserve(count);
  for (size_t output = 0; output < count; ++output) {
    results.push_back({{graph[graph.outputs[output]].type}, std::move(outputs[output])});
  }
  return results;
}

}  // namespace

HostArray HostArray::copy_of(ValueType type, std::span<const std::byte> bytes) {
  auto [array, copy] = allocate(std::move(type));
  std::ranges::copy(bytes.first(copy.size()), copy.begin());
  return std::move(array);
}

const HostArray& ConcreteValue::on_host() {
  if (is_on_host()) return host;
  const Recorder::Loan device = Recorder::instance().borrow();
  auto [array, bytes] = allocate(host.type);
  download(device.plans, device.backend.memory(), host.type, stored, bytes);
  return host = std::move(array);
}

void ConcreteValue::refresh(SymbolValues& symbols) {
  if (!produce || host.data != nullptr) return;
  const std::vector<int64_t> elements = produce(symbols);
  host = HostArray::copy_of(host.type, std::as_bytes(std::span(elements)));
}

std::vector<ConcreteValue> Subgraph::run_on_device(SymbolValues& symbols) const {
  const Recorder::Loan device = Recorder::instance().borrow();
  Memory& memory = device.backend.memory();
  std::vector<Stored> stored;
  stored.reserve(inputs.size());
  for (const std::shared_ptr<ConcreteValue>& input : inputs) {
    input->refresh(symbols);
    if (!input->stored.buffer) input->stored = lend(memory, input->host);
    stored.push_back(input->stored);
  }
  // The layout of an earlier segment's result is its plan's choice, and may change with the plan.
  std::vector<int64_t> signature = symbols.values();
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    if (inputs[slot]->varies) signature.insert(signature.end(), stored[slot].layout.begin(), stored[slot].layout.end());
  }
  auto found = instances.find(signature);
  if (found == instances.end()) {
    constexpr size_t kMaxInstanceNodes = size_t{1} << 15;
    if (instances.size() * graph.size() > kMaxInstanceNodes) instances.clear();
    Graph exact = replace_symbols(graph, std::ref(symbols));
    if (symbols.have_failed()) throw UsageError("a size does not fit into 64 bits");
    for (Node& node : exact.nodes) {
      if (node.op == Op::Input) node.layout = stored[node.get<Slot>().slot].layout;
    }
    const Digest key = device.plans.key(exact);
    found = instances.emplace(std::move(signature), Instance{std::move(exact), key}).first;
  }
  const auto& [exact, key] = found->second;
  return results_of(*this, exact, memory, device.plans.get(exact, key)->run(stored, parameters));
}

std::vector<ConcreteValue> Subgraph::run_on_host() const {
  thread_local const std::unique_ptr<Backend> interpreter = make_reference_backend();
  Memory& memory = interpreter->memory();
  Graph plain = replace_symbols(graph, [](Size size) { return static_cast<int64_t>(size); });
  for (Node& node : plain.nodes) {
    if (node.op == Op::Input) node.layout = row_major(node.rank());
  }
  std::vector<Stored> stored;
  stored.reserve(inputs.size());
  for (const std::shared_ptr<ConcreteValue>& input : inputs) stored.push_back(lend(memory, input->on_host()));
  std::vector<ConcreteValue> results =
      results_of(*this, plain, memory, interpreter->compile(plain)->run(stored, parameters));
  for (ConcreteValue& result : results) {
    auto [array, bytes] = allocate(result.host.type);
    memory.download(bytes, result.stored.view());
    result = {std::move(array)};
  }
  return results;
}

}  // namespace tenun
