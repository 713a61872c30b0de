#include "check/job.h"

#include <cstring>

#include "graph/parse.h"
#include "platform/error.h"
#include "platform/files.h"

namespace tenun::check {
namespace {

constexpr std::string_view kGraphFile = "graph.txt";

std::string file_of(const Node& node) { return text("{}{}.bin", node.op, node.get<Slot>().slot); }

std::string contents(const std::filesystem::path& file) {
  std::optional<std::string> found = read_file(file);
  if (!found) throw UsageError("cannot read {}", to_utf8(file));
  return std::move(*found);
}

}  // namespace

void Job::give(NodeId id, Stored value) {
  graph.nodes[id] = {Op::Input, graph[id].type, {}, Slot{static_cast<int>(inputs.size())}, value.layout};
  inputs.push_back(std::move(value));
}

void Job::keep_inputs() {
  for (Node& node : graph.nodes) {
    if (node.op == Op::Input) std::get<Slot>(node.attributes).donated = false;
  }
}

void Job::take_definitions() {
  for (Node& node : graph.nodes) {
    if (node.op == Op::Composite) node = {Op::Pack, node.type, {node.operands[0]}};
  }
}

std::vector<Stored> Runner::run(Executable& plan, const Job& job) {
  std::vector<Stored> inputs = job.inputs;
  const std::vector<bool> live = live_nodes(job.graph);
  for (NodeId id = 0; id < job.graph.size(); ++id) {
    const Node& node = job.graph[id];
    if (!live[id] || node.op != Op::Input || !node.get<Slot>().donated) continue;
    Stored& input = inputs[node.get<Slot>().slot];
    const Stored spare = fresh(backend_.memory().allocate(node.type.bytes()), input.layout);
    if (node.elements() > 0) backend_.copy(spare.view(), input.view(), node.type.bytes());
    input = spare;
  }
  return plan.run(inputs, job.parameters);
}

std::error_code write_job(const std::filesystem::path& folder, Memory& memory, const Job& job) {
  Graph graph = remove_dead_nodes(job.graph);
  int inputs = 0;
  int parameters = 0;
  for (Node& node : graph.nodes) {
    auto* slot = std::get_if<Slot>(&node.attributes);
    if (slot == nullptr) continue;
    std::string bytes(node.type.bytes(), '\0');
    if (node.op == Op::Parameter) std::memcpy(bytes.data(), &job.parameters[slot->slot], bytes.size());
    if (node.op == Op::Input) memory.download(std::as_writable_bytes(std::span(bytes)), job.inputs[slot->slot].view());
    slot->slot = node.op == Op::Input ? inputs++ : parameters++;
    if (const std::error_code error = replace_file(folder / file_of(node), bytes)) return error;
  }
  return replace_file(folder / kGraphFile, to_text(graph));
}

Job read_job(const std::filesystem::path& folder, Memory& memory) {
  Job job{parse_graph(contents(folder / kGraphFile)), {}, {}};
  for (Node& node : job.graph.nodes) {
    auto* slot = std::get_if<Slot>(&node.attributes);
    if (slot == nullptr) continue;
    const std::string bytes = contents(folder / file_of(node));
    if (std::ssize(bytes) != node.type.bytes()) throw UsageError("{} does not hold {}", file_of(node), node.type);
    slot->slot = static_cast<int>(node.op == Op::Input ? job.inputs.size() : job.parameters.size());
    if (node.op == Op::Parameter) {
      std::memcpy(&job.parameters.emplace_back(), bytes.data(), bytes.size());
    } else {
      job.inputs.push_back(fresh(memory.allocate(bytes.size()), node.layout));
      memory.upload(job.inputs.back().view(), std::as_bytes(std::span(bytes)));
    }
  }
  return job;
}

}  // namespace tenun::check
