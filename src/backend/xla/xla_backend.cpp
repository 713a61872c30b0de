#include "backend/xla/xla_backend.h"

#include <algorithm>
#include <utility>

#include "backend/xla/host_parts.h"
#include "device/xla/memory.h"
#include "execute/disk_cache.h"
#include "execute/stats.h"
#include "graph/verify.h"
#include "passes/graph/expand_sorts.h"
#include "passes/graph/narrow_factors.h"
#include "passes/graph/simplify.h"
#include "platform/dump.h"
#include "platform/error.h"
#include "platform/system.h"

namespace tenun {
namespace {

using xla::ArrayBuffer;
using xla::Handle;

/// A device, and what its plans share.
struct Context {
  std::unique_ptr<xla::Client> client;
  xla::ArrayMemory memory{*client};
  Handle latest = nullptr;  ///< The smallest result of the latest run.
  DiskCache disk{DiskCache::default_folder()};

  xla::Compiled build(const std::string& module) {
    const Digest key = digest(client->fingerprint() + module);
    try {
      if (const auto binary = dumping() ? std::nullopt : disk.find(key)) return client->load(*binary);
    } catch (const DeviceError& error) {
      warn(text("XLA refuses a cached executable, which is compiled again: {}", error.what()));
    }
    xla::Compiled compiled = client->compile(module);
    ++stats().kernels_compiled;
    try {
      disk.put(key, client->save(compiled.executable));
    } catch (const DeviceError& error) {
      warn(text("XLA cannot save an executable, so each run will compile it: {}", error.what()));
    }
    return compiled;
  }
};

/// Where an input lies in its buffer's array, and from which row or element on. One that has been a stretch stays
/// one, since each mixture of the two kinds is another program.
std::pair<Holding, int64_t> locate(const Node& input, const Stored& stored, const Holding& before) {
  const Shape& array = ArrayBuffer::of(stored.view()).type.shape;
  if (element_count(array) == input.elements()) return {{array}, 0};
  const int64_t first = static_cast<int64_t>(stored.offset) / size_of(input.dtype());
  const int64_t row = element_count(array) / array[0];
  if (before.part != Holding::Part::Range && first % row == 0 && input.elements() % row == 0)
    return {{array, Holding::Part::Rows}, first / row};
  return {{array, Holding::Part::Range}, first};
}

/// XLA must know the shapes of the arrays that hold the inputs, so a graph is compiled when it first meets them.
class XlaExecutable final : public Executable {
 public:
  XlaExecutable(Context& context, Graph graph, std::string name)
      : context_(context), graph_(std::move(graph)), name_(std::move(name)) {
    for (const Node& node : graph_.nodes) {
      if (node.op != Op::Input) continue;
      inputs_.push_back(&node);
      slots_ = std::max<size_t>(slots_, node.get<Slot>().slot + 1);
    }
    for (const NodeId output : graph_.outputs) context_.memory.require(graph_[output].type.bytes());
  }

  std::vector<Stored> run(std::span<const Stored> inputs, std::span<const uint64_t> parameters) override {
    holdings_.resize(slots_);
    std::vector<uint64_t> scalars(1 + slots_);
    scalars[0] = 1;
    std::vector<Handle> arguments(1);
    for (const Node* input : inputs_) {
      const int slot = input->get<Slot>().slot;
      ArrayBuffer& buffer = ArrayBuffer::of(inputs[slot].view());
      context_.memory.settle(buffer, {input->dtype(), stored_shape(input->shape(), input->layout)});
      std::tie(holdings_[slot], scalars[1 + slot]) = locate(*input, inputs[slot], holdings_[slot]);
      arguments.push_back(buffer.array);
    }
    const Program& program = program_for(holdings_);
    context_.memory.require(program.compiled.bytes);
    scalars.insert(scalars.end(), parameters.begin(), parameters.end());
    scalars.resize(program.scalars);
    arguments[0] = upload(std::move(scalars));

    std::vector<Stored> outputs;
    for (Handle& array : context_.client->execute(program.compiled.executable, arguments)) {
      const Node& node = graph_[graph_.outputs[outputs.size()]];
      const Layout& layout = program.layouts[outputs.size()];
      const ValueType type{node.dtype(), stored_shape(node.shape(), layout)};
      outputs.push_back(fresh(std::make_shared<ArrayBuffer>(std::move(array), type), layout));
    }
    const auto size = [](const Stored& output) { return output.buffer->bytes(); };
    context_.latest = ArrayBuffer::of(std::ranges::min_element(outputs, {}, size)->view()).array;
    ++stats().kernels_launched;
    return outputs;
  }

 private:
  struct Program {
    xla::Compiled compiled;
    size_t scalars;
    std::vector<Layout> layouts;
  };

  const Program& program_for(const std::vector<Holding>& holdings) {
    constexpr size_t kMaxPrograms = 256;
    if (const auto found = programs_.find(holdings); found != programs_.end()) return found->second;
    if (programs_.size() == kMaxPrograms) programs_.clear();
    const CompilingScope scope;
    StableHlo module = emit_stablehlo(graph_, holdings, context_.client->precision());
    if (dumping()) dump(text("{}/stablehlo{}.mlir", name_, programs_.size()), module.text);
    Program program{context_.build(module.text), module.scalars, std::move(module.layouts)};
    return programs_.emplace(holdings, std::move(program)).first->second;
  }

  const Handle& upload(std::vector<uint64_t> scalars) {
    if (scalars == scalars_) return scalar_array_;
    scalar_array_ = context_.client->upload({DType::U32, {2 * std::ssize(scalars)}}, std::as_bytes(std::span(scalars)));
    scalars_ = std::move(scalars);
    return scalar_array_;
  }

  Context& context_;
  const Graph graph_;
  std::string name_;
  std::vector<const Node*> inputs_;
  size_t slots_ = 0;
  std::vector<Holding> holdings_;
  std::map<std::vector<Holding>, Program> programs_;
  std::vector<uint64_t> scalars_;
  Handle scalar_array_;
};

class XlaBackend final : public Backend {
 public:
  XlaBackend(std::unique_ptr<xla::Client> client, const std::optional<Target>& types)
      : context_{std::move(client)}, host_(types.value_or(context_.client->info().target), context_.memory) {}

  Memory& memory() override { return context_.memory; }
  bool survives_fork() const override { return false; }

  void wait() override {
    if (context_.latest) context_.client->wait(context_.latest);
  }

  std::unique_ptr<Executable> compile(const Graph& graph) override {
    ++stats().plans_built;
    const Graph simple = simplify(expand_sorts(narrow_factors(graph), {.sorts_integers = true}));
    return host_.compile(simple, [this](const Graph& part) {
      std::string name = text("plan{}", plans_++);
      if (dumping()) dump(text("{}/graph.txt", name), to_text(part));
      verify(part, "simplify");
      return std::make_unique<XlaExecutable>(context_, part, std::move(name));
    });
  }

  /// Elements that fill a buffer stay on the device.
  void copy(BufferView to, BufferView from, size_t bytes) override {
    const ArrayBuffer& source = ArrayBuffer::of(from);
    if (!source.array || bytes == 0 || bytes != to.buffer->bytes()) return Backend::copy(to, from, bytes);
    const ValueType type{source.type.dtype, {static_cast<int64_t>(bytes) / size_of(source.type.dtype)}};
    std::unique_ptr<Executable>& identity = identities_[to_text(type)];
    if (!identity) identity = compile({{{Op::Input, type, {}, Slot{}, {0}}}, {0}});
    const Stored part{std::shared_ptr<Buffer>(std::shared_ptr<Buffer>(), from.buffer), from.offset, {0}};
    const Stored result = identity->run({&part, 1}, {})[0];
    ArrayBuffer& target = ArrayBuffer::of(to);
    target.array = ArrayBuffer::of(result.view()).array;
    target.type = type;
  }

 private:
  Context context_;
  HostParts host_;
  std::map<std::string, std::unique_ptr<Executable>> identities_;
  int plans_ = 0;
};

}  // namespace

std::unique_ptr<Backend> make_xla_backend(std::unique_ptr<xla::Client> client, const std::optional<Target>& types) {
  return std::make_unique<XlaBackend>(std::move(client), types);
}

std::optional<size_t> find_xla_device(std::string_view name) {
  if (name.substr(0, name.find(':')) != xla::kName) return std::nullopt;
  return device_index(name, [] { return xla::provider().list(); });
}

}  // namespace tenun
