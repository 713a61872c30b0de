#include "execute/backend.h"

#include <algorithm>

namespace tenun {
namespace {

/// For a backend that cannot stop amid a graph. Preconditions that are cheap are computed first, by a graph of their
/// own. Otherwise the whole graph runs and overwrites no input.
class PreconditionsFirst final : public Executable {
 public:
  PreconditionsFirst(Backend& backend, const Graph& graph, int preconditions)
      : memory_(backend.memory()), preconditions_(preconditions) {
    Graph harmless = graph;
    bool donates = false;
    for (Node& node : harmless.nodes) {
      if (node.op != Op::Input) continue;
      bool& donated = std::get<Slot>(node.attributes).donated;
      donates = donates || donated;
      donated = false;
    }
    const Graph first = remove_dead_nodes({harmless.nodes, {graph.outputs.end() - preconditions, graph.outputs.end()}});
    const auto is_matmul = [](const Node& node) { return node.op == Op::Contract && node.operands.size() == 2; };
    const bool checks_first = donates && std::ranges::none_of(first.nodes, is_matmul);
    guard_ = backend.compile(checks_first ? first : harmless);
    if (checks_first) whole_ = backend.compile(graph);
  }

  std::vector<Stored> run(std::span<const Stored> inputs, std::span<const uint64_t> parameters) override {
    std::vector<Stored> outputs = guard_->run(inputs, parameters);
    std::vector<BufferView> views;
    for (const Stored& precondition : std::span(outputs).last(preconditions_)) views.push_back(precondition.view());
    check_preconditions(memory_, views);
    if (whole_) return whole_->run(inputs, parameters);
    return outputs;
  }

 private:
  Memory& memory_;
  int preconditions_;
  std::unique_ptr<Executable> guard_;
  std::unique_ptr<Executable> whole_;  ///< Null if the guard gives all outputs.
};

}  // namespace

Stored fresh(std::shared_ptr<Buffer> buffer, Layout layout) {
  return {std::move(buffer), 0, std::move(layout), std::make_shared<Derived>()};
}

void check_preconditions(Memory& memory, std::span<const BufferView> preconditions) {
  std::vector<int> unmet;
  for (int index = 0; index < std::ssize(preconditions); ++index) {
    std::byte holds{};
    memory.download({&holds, 1}, preconditions[index]);
    if (holds == std::byte{0}) unmet.push_back(index);
  }
  if (!unmet.empty()) throw PreconditionError(std::move(unmet));
}

std::unique_ptr<Executable> Backend::compile_with_preconditions(const Graph& graph, int preconditions) {
  if (preconditions == 0) return compile(graph);
  return std::make_unique<PreconditionsFirst>(*this, graph, preconditions);
}

void Backend::copy(BufferView to, BufferView from, size_t bytes) {
  std::vector<std::byte> passing(bytes);
  memory().download(passing, from);
  memory().upload(to, passing);
}

}  // namespace tenun
