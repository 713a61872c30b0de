#include "agreement.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "bounds.h"
#include "device_runner.h"
#include "dice.h"
#include "graph/parse.h"
#include "platform/error.h"

namespace tenun::test {
namespace {

Scalar draw(Dice& dice, DType dtype) {
  if (dtype == DType::Bool) return {dtype, dice.bits() & 1};
  if (is_float(dtype)) return Scalar::from_integer(dtype, dice.between(-kLargestInput, kLargestInput));
  if (dice.percent(75)) return Scalar::from_integer(dtype, dice.between(-1, 9));
  const Scalar any = Scalar::from_integer(dtype, static_cast<int64_t>(dice.bits()) >> dice.among({0, 0, 56}));
  return dice.among({any, any, Scalar::lowest(dtype), Scalar::highest(dtype)});
}

/// A graph on one device, with its arguments. In version 1, the parameters and the inputs in odd slots have changed.
class Trial {
 public:
  Trial(Backend& backend, const Graph& graph) : backend_(backend), graph_(graph), executable_(backend.compile(graph)) {}

  std::vector<Stored> run(int version) {
    for (const Node& node : graph_.nodes) {
      if (node.op != Op::Input && node.op != Op::Parameter) continue;
      const auto [slot, donated] = node.get<Slot>();
      inputs_.resize(std::max<size_t>(inputs_.size(), node.op == Op::Input ? slot + 1 : 0));
      parameters_.resize(std::max<size_t>(parameters_.size(), node.op == Op::Parameter ? slot + 1 : 0));
      if (node.op == Op::Parameter) {
        parameters_[slot] = Scalar::from_integer(node.dtype(), (slot + version + 2) % (kLargestInput + 1)).bits;
      } else if (!inputs_[slot].buffer || donated || (version != version_ && slot % 2 == 1)) {
        inputs_[slot] = upload(backend_, node, data(node, version), slot % 3 == 2 ? 3 : 0);
      }
    }
    version_ = version;
    return executable_->run(inputs_, parameters_);
  }

  std::optional<int> overwritten_slot() const {
    for (const Node& node : graph_.nodes) {
      if (node.op != Op::Input || node.get<Slot>().donated) continue;
      const int slot = node.get<Slot>().slot;
      if (download(backend_, node.type, inputs_[slot]) != data(node, version_)) return slot;
    }
    return std::nullopt;
  }

 private:
  static Elements data(const Node& input, int version) {
    const int slot = input.get<Slot>().slot;
    Dice dice(2 * slot + slot % 2 * version);
    Elements elements(input.elements());
    for (Scalar& element : elements) element = draw(dice, input.dtype());
    return elements;
  }

  Backend& backend_;
  const Graph& graph_;
  std::unique_ptr<Executable> executable_;
  std::vector<Stored> inputs_;
  std::vector<uint64_t> parameters_;
  int version_ = 0;
};

bool agree(Scalar got, Scalar wanted, const Bounds& bounds) {
  if (got == wanted || !is_float(got.dtype)) return got == wanted;
  if (std::isnan(wanted.to_double())) return std::isnan(got.to_double());
  return (bounds.error != 0 || bounds.unsigned_zero) && std::abs(got.to_double() - wanted.to_double()) <= bounds.error;
}

std::optional<std::string> difference(const Elements& got, const Elements& wanted, const Shape& shape,
                                      const Bounds& bounds) {
  std::string examples;
  int64_t wrong = 0;
  Sizes position(shape.size());
  for (size_t element = 0; element < got.size(); ++element, advance(position, shape)) {
    if (agree(got[element], wanted[element], bounds) || ++wrong > 4) continue;
    examples += text("; {} is {}, not {}", position, got[element], wanted[element]);
  }
  if (wrong == 0) return std::nullopt;
  return text("{} of {} elements are off by more than {:g}{}", wrong, got.size(), bounds.error, examples);
}

int64_t reference_work(const Graph& graph) {
  int64_t work = 0;
  for (const Node& node : graph.nodes) {
    work += node.op == Op::Contract ? element_count(index_extents(node)) : node.elements();
  }
  return work;
}

std::optional<std::string> compare_runs(Backend& backend, const Graph& graph) {
  Backend& reference = device("reference");
  Trial oracle(reference, graph);
  Trial trial(backend, graph);
  // Repeated runs let a device keep what it derived from unchanged inputs; the last one makes some of that stale.
  std::vector<int> versions = {0, 0, 0};
  if (reference_work(graph) < 600'000) versions.push_back(1);
  std::vector<std::vector<Stored>> runs;
  for (const int version : versions) {
    runs.push_back(trial.run(version));
    if (const auto slot = trial.overwritten_slot()) return text("the input in slot {} was overwritten", *slot);
  }
  const std::vector<Bounds> bounds = bounds_of(graph);
  std::vector<Stored> wanted;
  for (size_t run = 0; run < runs.size(); ++run) {
    if (run == 0 || versions[run] != versions[run - 1]) wanted = oracle.run(versions[run]);
    for (size_t output = 0; output < graph.outputs.size(); ++output) {
      const NodeId id = graph.outputs[output];
      const ValueType& type = graph[id].type;
      const auto fault = difference(download(backend, type, runs[run].at(output)),
                                    download(reference, type, wanted[output]), type.shape, bounds[id]);
      if (fault) return text("in run {} of %{}, {}", run + 1, id, *fault);
    }
  }
  return std::nullopt;
}

bool is_comparable(const Graph& graph) {
  const std::vector<Bounds> bounds = bounds_of(graph);
  return std::ranges::all_of(graph.outputs,
                             [&](NodeId id) { return bounds[id].is_sharp() && bounds[id].undefined == 0; });
}

/// Graphs that are one step simpler, the boldest first.
std::vector<Graph> simplifications(const Graph& graph) {
  std::vector<Graph> results;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph.outputs != std::vector{id}) results.push_back({graph.nodes, {id}});
  }
  for (int64_t output = 0; graph.outputs.size() > 2 && output < std::ssize(graph.outputs); ++output) {
    std::vector<NodeId>& outputs = results.emplace_back(graph).outputs;
    outputs.erase(outputs.begin() + output);
  }
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    // An I64 scalar may be the shift of an update, which must stay in bounds.
    if (node.type == ValueType{DType::I64, {}}) continue;
    const Node plain{Op::Input, node.type, {}, Slot{}, row_major(node.rank())};
    if (node.op != Op::Input || node.layout != plain.layout || node.get<Slot>().donated) {
      results.emplace_back(graph).nodes[id] = plain;
    }
  }
  return results;
}

}  // namespace

std::optional<std::string> find_fault(Backend& backend, const Graph& graph) {
  try {
    return compare_runs(backend, graph);
  } catch (const std::exception& error) {
    return text("it threw: {}", error.what());
  }
}

Graph tidy(const Graph& graph) {
  Graph result = remove_dead_nodes(graph);
  int inputs = 0;
  int parameters = 0;
  for (Node& node : result.nodes) {
    if (auto* slot = std::get_if<Slot>(&node.attributes)) slot->slot = node.op == Op::Input ? inputs++ : parameters++;
  }
  return result;
}

Graph shrink(Backend& backend, Graph graph) {
  for (const Graph& simpler : simplifications(graph)) {
    Graph candidate = tidy(simpler);
    if (is_comparable(candidate) && find_fault(backend, candidate)) return shrink(backend, std::move(candidate));
  }
  return graph;
}

void expect_agreement(Backend& backend, std::string_view source) {
  const Graph graph = parse_graph(source);
  ASSERT_TRUE(is_comparable(graph)) << "correct devices could differ on this graph:\n" << to_text(graph);
  if (const auto fault = find_fault(backend, graph)) ADD_FAILURE() << *fault << "\n" << to_text(graph);
}

}  // namespace tenun::test
