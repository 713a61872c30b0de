#include "setup/self_test.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "backend/kernel/kernel_backend.h"
#include "backend/reference/reference.h"
#include "graph/parse.h"
#include "kernel/builder.h"
#include "platform/error.h"
#include "setup/self_test_graphs.h"

namespace tenun {
namespace {

using Bytes = std::vector<std::byte>;

// Each check throws Error if the device is wrong.

void check_transfers(Device& device) {
  constexpr size_t kSize = 4099;
  std::vector<uint8_t> wanted(2 * kSize);
  std::ranges::generate(wanted, std::minstd_rand());
  const std::shared_ptr<Buffer> buffer = device.memory().allocate(wanted.size());
  device.memory().upload({buffer.get()}, std::as_bytes(std::span(wanted)));
  device.copy({buffer.get(), kSize}, {buffer.get(), 1}, kSize - 2);
  std::copy_n(&wanted[1], kSize - 2, &wanted[kSize]);
  std::vector<uint8_t> got(wanted.size() - 5);
  device.memory().download(std::as_writable_bytes(std::span(got)), {buffer.get(), 5});
  if (!std::ranges::equal(got, std::span(wanted).subspan(5))) throw Error("other bytes came back than were sent");
}

/// Some drivers end a thread's loops early without a word. The count comes from memory, out of the compiler's sight.
void check_long_loop(Device& device) {
  constexpr int64_t kLongEnough = int64_t{1} << 18;
  const auto count = static_cast<int32_t>(std::min(device.target().max_iterations, kLongEnough));
  kernel::Builder b(device.target(), DType::I32);
  const int cell = b.add_array({kernel::Space::Output, DType::I32});
  const kernel::Value state = b.variable(b.index(1));
  b.loop(b.load(cell, b.index(0), 1), [&](kernel::Value step) { b.write(state, (b.read(state) * b.index(5)) ^ step); });
  b.store(cell, b.index(0), b.read(state));
  const kernel::Kernel loop = b.finish(1);

  const std::unique_ptr<Program> program = device.load(loop, "long_loop", device.compile(loop, "long_loop"));
  const std::shared_ptr<Buffer> buffer = device.memory().allocate(sizeof count);
  device.memory().upload({buffer.get()}, std::as_bytes(std::span(&count, 1)));
  device.record(std::array<const Program*, 1>{program.get()})->launch(std::array{BufferView{buffer.get()}});
  uint32_t got = 0;
  device.memory().download(std::as_writable_bytes(std::span(&got, 1)), {buffer.get()});
  uint32_t wanted = 1;
  for (int32_t step = 0; step < count; ++step) wanted = (wanted * 5) ^ step;
  if (got != wanted) throw Error("a loop of {} iterations gave {}, not {}", count, got, wanted);
}

/// A driver may keep a sequence in another form from its second launch on, and must then follow its arguments.
void check_replay(Device& device) {
  kernel::Builder b(device.target(), DType::I32);
  const kernel::Value term = b.load(b.add_array({kernel::Space::Input, DType::I32}), b.index(0), 1);
  const int sum = b.add_array({kernel::Space::Output, DType::I32});
  b.store(sum, b.index(0), b.load(sum, b.index(0), 1) * b.index(3) + term);
  const kernel::Kernel step = b.finish(1);
  const std::unique_ptr<Program> program = device.load(step, "replay", device.compile(step, "replay"));
  const std::unique_ptr<Sequence> twice = device.record(std::array<const Program*, 2>{program.get(), program.get()});

  std::array<uint32_t, 3> wanted = {1, 10, 100};
  std::array<std::shared_ptr<Buffer>, wanted.size()> cells;
  for (size_t cell = 0; cell < cells.size(); ++cell) {
    cells[cell] = device.memory().allocate(sizeof(uint32_t));
    device.memory().upload({cells[cell].get()}, std::as_bytes(std::span(&wanted[cell], 1)));
  }
  for (const size_t first : {0, 0, 0, 1, 2, 2, 0}) {
    const size_t second = (first + 1) % cells.size();
    const size_t third = (first + 2) % cells.size();
    const BufferView middle{cells[second].get()};
    twice->launch(std::array{BufferView{cells[first].get()}, middle, middle, BufferView{cells[third].get()}});
    wanted[second] = 3 * wanted[second] + wanted[first];
    wanted[third] = 3 * wanted[third] + wanted[second];
  }
  for (size_t cell = 0; cell < cells.size(); ++cell) {
    uint32_t got = 0;
    device.memory().download(std::as_writable_bytes(std::span(&got, 1)), {cells[cell].get()});
    if (got != wanted[cell]) throw Error("launches with changing arguments gave {}, not {}", got, wanted[cell]);
  }
}

Bytes sample_for(const Node& input, Sample sample) {
  static constexpr std::array<double, 12> kEdges = {NAN, INFINITY, -INFINITY, 0,   -0.0, 1,
                                                    -1,  0.5,      -0.5,      1.5, 2.5,  0x1p127};
  const int slot = input.get<Slot>().slot;
  const DType dtype = input.dtype();
  std::mt19937_64 random(slot);
  const auto draw = [&](size_t element) {
    const uint64_t bits = random();
    switch (sample) {
      case Sample::Whole: return Scalar::from_integer(dtype, static_cast<int64_t>(bits % 17) - 8);
      case Sample::Fractions: return Scalar::from_double(dtype, std::exp2(static_cast<double>(bits) * 0x1p-64 * 6 - 4));
      case Sample::Bits: return Scalar::from_integer(dtype, static_cast<int64_t>(bits));
      case Sample::Edges: break;
    }
    return Scalar::from_double(dtype, kEdges[(slot == 0 ? element : element / kEdges.size()) % kEdges.size()]);
  };
  Bytes bytes(input.type.bytes());
  for (int64_t element = 0; element < input.elements(); ++element)
    draw(element).store(&bytes[element * size_of(dtype)]);
  return bytes;
}

/// The elements of each output, in row-major order.
std::vector<std::vector<Scalar>> results_of(Backend& backend, const Graph& graph, Sample sample) {
  std::vector<Stored> inputs;
  for (const Node& node : graph.nodes) {
    if (node.op != Op::Input) continue;
    inputs.push_back(fresh(backend.memory().allocate(node.type.bytes()), node.layout));
    backend.memory().upload(inputs.back().view(), sample_for(node, sample));
  }
  std::vector<std::vector<Scalar>> results;
  for (const Stored& output : backend.compile(graph)->run(inputs, {})) {
    const auto& [dtype, shape] = graph[graph.outputs[results.size()]].type;
    Bytes bytes(element_count(shape) * size_of(dtype));
    backend.memory().download(bytes, output.view());
    const Strides strides = strides_of(shape, output.layout);
    Sizes position(shape.size());
    results.emplace_back();
    do {
      results.back().push_back(Scalar::load(dtype, &bytes[offset_of(position, strides) * size_of(dtype)]));
    } while (advance(position, shape));
  }
  return results;
}

bool agree(Scalar got, Scalar wanted, const SelfTestGraph& test) {
  if (got == wanted || !is_float(got.dtype)) return got == wanted;
  const double right = wanted.to_double();
  if (std::isnan(right)) return std::isnan(got.to_double());
  return test.sample != Sample::Edges &&
         std::abs(got.to_double() - right) <= test.tolerance * std::max(std::abs(right), 1.0);
}

void check_graph(Backend& backend, const Graph& graph, const SelfTestGraph& test) {
  const auto got = results_of(backend, graph, test.sample);
  const auto wanted = results_of(*make_reference_backend(), graph, test.sample);
  for (size_t output = 0; output < wanted.size(); ++output) {
    for (size_t element = 0; element < wanted[output].size(); ++element) {
      if (agree(got[output][element], wanted[output][element], test)) continue;
      const Node& node = graph[graph.outputs[output]];
      throw Error("element {} of {} {} is {}, not {}", element, node.op, node.type, got[output][element],
                  wanted[output][element]);
    }
  }
}

/// A Bool needs a narrow type only where it is stored.
bool holds(const Target& target, const Graph& graph) {
  return std::ranges::all_of(
      graph.nodes, [&](const Node& node) { return node.dtype() == DType::Bool || target.holds(node.dtype()); });
}

struct Examination {
  bool quick;
  const std::function<void(std::string_view)>& announce;
  std::vector<SelfTestFailure> failures = {};

  void attempt(std::string_view operation, const std::function<void()>& check) {
    if (quick && !failures.empty()) return;
    if (announce) announce(operation);
    try {
      check();
    } catch (const Error& error) {
      failures.push_back({std::string(operation), error.what()});
    }
  }

  void attempt_graphs(Backend& backend, const Target& target) {
    for (const SelfTestGraph& test : self_test_graphs()) {
      const Graph graph = parse_graph(test.source);
      if ((test.is_quick || !quick) && holds(target, graph))
        attempt(test.operation, [&] { check_graph(backend, graph, test); });
    }
  }
};

}  // namespace

std::vector<SelfTestFailure> self_test(std::unique_ptr<Device> device, SelfTestDepth depth,
                                       const std::function<void(std::string_view)>& announce) {
  Examination examination{depth == SelfTestDepth::Quick, announce};
  examination.attempt("transfers", [&] { check_transfers(*device); });
  examination.attempt("long loop", [&] { check_long_loop(*device); });
  examination.attempt("replayed launches", [&] { check_replay(*device); });
  Target target = device->target();
  // Small graphs then get the kernels of large ones.
  if (target.is_gpu()) target.level2_bytes = 0;
  examination.attempt_graphs(*make_kernel_backend(std::move(device), {.target = target, .tuning_budget = {}}), target);
  return examination.failures;
}

std::vector<SelfTestFailure> self_test(Backend& backend, const Target& target,
                                       const std::function<void(std::string_view)>& announce) {
  Examination examination{false, announce};
  examination.attempt_graphs(backend, target);
  return examination.failures;
}

}  // namespace tenun
