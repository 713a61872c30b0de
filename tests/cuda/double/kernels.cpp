// The calls that assemble, load and launch kernels.

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <span>
#include <stdexcept>

#include "ptx.h"
#include "state.h"

namespace tenun::cuda {
namespace {

namespace ptx = test::ptx;

/// A cubin is PTX behind a line that names the GPU.
std::string cubin_header() { return "cubin for sm_" + std::to_string(control().capability) + "\n"; }

struct Link : Object {
  char* log = nullptr;
  size_t log_bytes = 0;
  std::string cubin;
};

/// The handle of its one function is the next number.
struct Module : Object {
  ptx::Entry entry;
};

struct Node {
  Launch launch;
  std::vector<std::byte> parameters;
  std::vector<size_t> dependencies;
};

struct Graph : Object {
  std::vector<Node> nodes;
  std::map<Id, size_t> positions;
};

struct Executable : Object {
  Id graph = 0;
  std::vector<Node> nodes;
};

void check_limits(const ptx::Entry& entry) {
  const auto demand = [](bool condition, const char* problem) {
    if (!condition) throw std::runtime_error(problem);
  };
  demand(entry.architecture <= control().capability, "the target is newer than the GPU");
  demand(entry.version <= 90, "the version is newer than the driver");
  demand(entry.shared_bytes <= 48 << 10, "too much shared memory");
  demand(8 * entry.parameter_bytes.size() <= 4096, "too many parameters");
  for (const ptx::Instruction& instruction : entry.code) {
    const bool needs_ampere =
        instruction.source_type.kind == ptx::Type::Kind::Brain || instruction.has(ptx::Modifier::M16n8k16);
    const bool is_offered = entry.architecture >= (needs_ampere ? 80 : 75) && entry.version >= (needs_ampere ? 70 : 65);
    demand(instruction.code < ptx::Code::Ldmatrix || is_offered, "the target lacks a matrix instruction");
  }
}

Id module_of(const Launch& launch) { return id_of(launch.function) - 1; }

Node make_node(const Launch& launch) {
  const ptx::Entry& entry = find<Module>(module_of(launch))->entry;
  const auto within = [](unsigned count, unsigned most) { return count >= 1 && count <= most; };
  require(within(launch.grid[0], control().grid_width) && within(launch.grid[1], control().grid_height) &&
              launch.grid[2] == 1 && within(launch.block[0], 1024),
          "the grid and the block must be within the limits");
  require(launch.block[0] == entry.required_threads && launch.block[1] == 1 && launch.block[2] == 1,
          "the block must be the one that the kernel requires");
  require(entry.shared_bytes + launch.dynamic_shared_bytes <= 48 << 10, "shared memory must be within the limit");
  require(launch.extra == nullptr && (launch.parameters != nullptr || entry.parameter_bytes.empty()),
          "parameters must be given");
  Node node{launch, std::vector<std::byte>(8 * entry.parameter_bytes.size()), {}};
  for (size_t place = 0; place < entry.parameter_bytes.size(); ++place) {
    require(entry.parameter_bytes[place] == sizeof(Address) && launch.parameters[place] != nullptr,
            "each parameter must be an address");
    std::memcpy(&node.parameters[8 * place], launch.parameters[place], sizeof(Address));
  }
  return node;
}

void submit(const Node& node, StreamHandle stream) {
  const auto module = find<Module>(module_of(node.launch));
  std::vector<Id> uses = {module_of(node.launch)};
  std::vector<std::pair<Id, std::shared_ptr<Allocation>>> reachable;
  for (size_t offset = 0; offset < node.parameters.size(); offset += sizeof(Address)) {
    Address address = 0;
    std::memcpy(&address, &node.parameters[offset], sizeof(Address));
    uses.push_back(address >> kOffsetBits);
    reachable.emplace_back(uses.back(), find<Allocation>(uses.back()));
  }
  const auto locate = [reachable](Address address, size_t bytes) -> std::byte* {
    for (const auto& [id, allocation] : reachable) {
      if (id == address >> kOffsetBits) return allocation->locate(address, bytes);
    }
    return nullptr;
  };
  const auto run = [=] {
    try {
      ptx::run(module->entry, node.launch.grid[0], node.launch.grid[1], node.launch.block[0], node.parameters, locate);
    } catch (const std::runtime_error& fault) {
      std::fprintf(stderr, "%s faults at %s\n", module->entry.name.c_str(), fault.what());
      state().sticky = kIllegalAddress;
    }
  };
  find<Stream>(stream)->pending.push_back({uses, run});
}

size_t position_of(NodeHandle node, const Graph& graph) {
  require(graph.positions.contains(id_of(node)), "the node must belong to the graph");
  return graph.positions.at(id_of(node));
}

}  // namespace

Result cuLinkCreate_v2(unsigned options, JitOption* keys, void** values, LinkHandle* link) {
  return call(__func__, Needs::Context, [&] {
    const auto made = std::make_shared<Link>();
    for (unsigned option = 0; option < options; ++option) {
      if (keys[option] == JitOption::ErrorLog) made->log = static_cast<char*>(values[option]);
      if (keys[option] == JitOption::ErrorLogBytes) made->log_bytes = id_of(values[option]);
    }
    create(link, made);
  });
}

Result cuLinkAddData_v2(LinkHandle link, int kind, void* data, size_t bytes, const char* /*name*/, unsigned options,
                        JitOption* /*keys*/, void** /*values*/) {
  return call(__func__, Needs::Context, [&] {
    const auto found = find<Link>(link);
    const char* source = static_cast<const char*>(data);
    require(kind == kJitInputPtx && options == 0 && found->cubin.empty(), "the double links one piece of PTX");
    require(bytes > 0 && source[bytes - 1] == '\0', "PTX must end in a zero");
    try {
      check_limits(ptx::parse(source));
    } catch (const std::exception& problem) {
      std::snprintf(found->log, found->log_bytes, "%s", problem.what());
      throw Refusal{kInvalidPtx};
    }
    found->cubin = cubin_header() + source + '\0';
  });
}

Result cuLinkComplete(LinkHandle link, void** cubin, size_t* bytes) {
  return call(__func__, Needs::Context, [&] {
    std::string& image = find<Link>(link)->cubin;
    require(!image.empty(), "the link must have an input");
    *cubin = image.data();
    *bytes = image.size();
  });
}

Result cuLinkDestroy(LinkHandle link) {
  return call(__func__, Needs::Context, [&] {
    std::ranges::fill(find<Link>(link)->cubin, '?');
    destroy<Link>(link);
  });
}

Result cuModuleLoadData(ModuleHandle* module, const void* image) {
  return call(__func__, Needs::Context, [&] {
    const std::string_view cubin = static_cast<const char*>(image);
    if (!cubin.starts_with(cubin_header())) throw Refusal{kInvalidImage};
    const auto made = std::make_shared<Module>();
    made->entry = ptx::parse(cubin.substr(cubin_header().size()));
    create(module, made);
    ++state().last_id;
  });
}

Result cuModuleGetFunction(FunctionHandle* function, ModuleHandle module, const char* name) {
  return call(__func__, Needs::Context, [&] {
    if (find<Module>(module)->entry.name != name) throw Refusal{kNotFound};
    *function = reinterpret_cast<FunctionHandle>(id_of(module) + 1);  // NOLINT(performance-no-int-to-ptr)
  });
}

Result cuModuleUnload(ModuleHandle module) {
  return call(__func__, Needs::Context, [&] { destroy<Module>(module); });
}

Result cuLaunchKernel(FunctionHandle function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                      unsigned block_y, unsigned block_z, unsigned dynamic_shared_bytes, StreamHandle stream,
                      void** parameters, void** extra) {
  return call(__func__, Needs::Context, [&] {
    submit(
        make_node(
            {function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, dynamic_shared_bytes, parameters, extra}),
        stream);
  });
}

Result cuGraphCreate(GraphHandle* graph, unsigned flags) {
  return call(__func__, Needs::Context, [&] {
    require(flags == 0, "the flags must be 0");
    create(graph, std::make_shared<Graph>());
  });
}

Result cuGraphAddKernelNode(NodeHandle* node, GraphHandle graph, const NodeHandle* dependencies, size_t count,
                            const Launch* launch) {
  return call(__func__, Needs::Context, [&] {
    const auto found = find<Graph>(graph);
    Node added = make_node(*launch);
    for (NodeHandle earlier : std::span(dependencies, count))
      added.dependencies.push_back(position_of(earlier, *found));
    found->positions[++state().last_id] = found->nodes.size();
    found->nodes.push_back(std::move(added));
    *node = reinterpret_cast<NodeHandle>(state().last_id);  // NOLINT(performance-no-int-to-ptr)
  });
}

Result cuGraphDestroy(GraphHandle graph) {
  return call(__func__, Needs::Context, [&] { destroy<Graph>(graph); });
}

Result cuGraphInstantiateWithFlags(ExecutableHandle* executable, GraphHandle graph, uint64_t flags) {
  return call(__func__, Needs::Context, [&] {
    require(flags == 0, "the double knows no flags");
    const auto made = std::make_shared<Executable>();
    made->graph = id_of(graph);
    made->nodes = find<Graph>(graph)->nodes;
    create(executable, made);
  });
}

Result cuGraphExecKernelNodeSetParams(ExecutableHandle executable, NodeHandle node, const Launch* launch) {
  return call(__func__, Needs::Context, [&] {
    const auto found = find<Executable>(executable);
    Node& changed = found->nodes.at(position_of(node, *find<Graph>(found->graph)));
    changed.parameters = make_node(*launch).parameters;
    changed.launch = *launch;
  });
}

Result cuGraphLaunch(ExecutableHandle executable, StreamHandle stream) {
  return call(__func__, Needs::Context, [&] {
    const std::vector<Node>& nodes = find<Executable>(executable)->nodes;
    // Later nodes go first where they may, so that a missing dependency shows.
    std::vector<bool> submitted(nodes.size());
    const std::function<void(size_t)> visit = [&](size_t position) {
      if (submitted[position]) return;
      submitted[position] = true;
      for (const size_t earlier : nodes[position].dependencies) visit(earlier);
      submit(nodes[position], stream);
    };
    for (size_t position = nodes.size(); position-- > 0;) visit(position);
  });
}

Result cuGraphExecDestroy(ExecutableHandle executable) {
  return call(__func__, Needs::Context, [&] { destroy<Executable>(executable); });
}

}  // namespace tenun::cuda
