#include "device_runner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <string>

#include "device_matrix.h"
#include "graph/parse.h"
#include "platform/text.h"

namespace tenun::test {
namespace {

/// Calls `visit(element, byte offset)` in row-major order.
template <typename Visit>
void for_each_place(const ValueType& type, const Layout& layout, const Visit& visit) {
  const Strides strides = strides_of(type.shape, layout);
  Sizes position(type.shape.size());
  const int64_t count = element_count(type.shape);
  for (int64_t element = 0; element < count; ++element, advance(position, type.shape)) {
    visit(element, offset_of(position, strides) * size_of(type.dtype));
  }
}

std::map<std::string, std::unique_ptr<Backend>> backends;

/// Closes the devices while their drivers' own static objects still exist.
struct Closer final : testing::Environment {
  void TearDown() override { backends.clear(); }
};
const testing::Environment* const kCloser = testing::AddGlobalTestEnvironment(new Closer);

}  // namespace

Backend& device(std::string_view name) {
  std::unique_ptr<Backend>& backend = backends[std::string(name)];
  if (!backend) backend = open_variant(name);
  return *backend;
}

bool may_flush(Backend& backend, Scalar number) {
  const double size = std::abs(number.to_double());
  const bool is_double = number.dtype == DType::F64;
  if (!(size > 0 && size < (is_double ? 0x1p-1022 : 0x1p-126))) return false;
  const auto entry = std::ranges::find(backends, &backend, [](const auto& each) { return each.second.get(); });
  const std::string_view name = entry == backends.end() ? std::string_view() : entry->first;
  if (!name.starts_with("vulkan") && !name.starts_with("opencl") && !name.starts_with("metal"))
    return name.starts_with("xla");
  static std::map<std::pair<const Backend*, bool>, bool> flushes;
  const auto [known, is_new] = flushes.try_emplace({&backend, is_double});
  if (is_new) {
    const DType dtype = is_double ? DType::F64 : DType::F32;
    const Graph sum = parse_graph(text("%x = input {0}[1]\n%y = add {0}[1] %x %x\nreturn %y", dtype));
    known->second = run_once(backend, sum, {{{dtype, 1}}})[0][0].bits == 0;
  }
  return known->second;
}

Stored upload(Backend& backend, const Node& input, const Elements& elements, int64_t margin) {
  std::vector<std::byte> bytes(input.type.bytes());
  for_each_place(input.type, input.layout, [&](int64_t element, int64_t at) { elements[element].store(&bytes[at]); });
  const size_t offset = margin * size_of(input.dtype());
  Stored stored = fresh(backend.memory().allocate(offset + bytes.size()), input.layout);
  stored.offset = offset;
  backend.memory().upload(stored.view(), bytes);
  return stored;
}

Elements download(Backend& backend, const ValueType& type, const Stored& stored) {
  std::vector<std::byte> bytes(type.bytes());
  backend.memory().download(bytes, stored.view());
  Elements elements(element_count(type.shape));
  // A Bool is read as the byte that it is, since one that holds neither 0 nor 1 is a fault.
  const DType raw = type.dtype == DType::Bool ? DType::U8 : type.dtype;
  for_each_place(type, stored.layout, [&](int64_t element, int64_t at) {
    elements[element] = {type.dtype, Scalar::load(raw, &bytes[at]).bits};
  });
  return elements;
}

std::vector<Elements> run_once(Backend& backend, const Graph& graph, const std::vector<Elements>& inputs) {
  std::vector<Stored> stored(inputs.size());
  for (const Node& node : graph.nodes) {
    if (node.op == Op::Input) stored[node.get<Slot>().slot] = upload(backend, node, inputs[node.get<Slot>().slot]);
  }
  std::vector<Elements> outputs;
  for (const Stored& output : backend.compile(graph)->run(stored, {})) {
    outputs.push_back(download(backend, graph[graph.outputs[outputs.size()]].type, output));
  }
  return outputs;
}

}  // namespace tenun::test
