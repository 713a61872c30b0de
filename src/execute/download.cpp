#include "execute/download.h"

#include <algorithm>

#include "platform/error.h"

namespace tenun {
namespace {

/// The host reorders this many elements in a hundredth of the time that compiling a kernel takes.
constexpr int64_t kMaxHostElements = 16'384;

/// Gives the same elements as a vector, which has only one layout.
Graph flattening(const ValueType& type, const Layout& layout) {
  Graph graph;
  const NodeId input = graph.add({Op::Input, type, {}, Slot{}, layout});
  graph.outputs = {graph.add({Op::View, {type.dtype, {element_count(type.shape)}}, {input}, Placement{{1}}})};
  return graph;
}

/// Copies elements into row-major order, and returns where the copy ends. The strides are in bytes.
std::byte* copy_in_order(std::span<const int64_t> shape, std::span<const int64_t> strides, int64_t element_bytes,
                         const std::byte* from, std::byte* to) {
  for (int64_t position = 0; position < shape[0]; ++position, from += strides[0]) {
    to = shape.size() == 1 ? std::copy_n(from, element_bytes, to)
                           : copy_in_order(shape.subspan(1), strides.subspan(1), element_bytes, from, to);
  }
  return to;
}

void reorder_on_host(Memory& memory, const ValueType& type, const Stored& stored, std::span<std::byte> to) {
  std::vector<std::byte> permuted(to.size());
  memory.download(permuted, stored.view());
  std::vector<int64_t> strides = to_integers(strides_of(type.shape, stored.layout));
  for (int64_t& stride : strides) stride *= size_of(type.dtype);
  copy_in_order(to_integers(type.shape), strides, size_of(type.dtype), permuted.data(), to.data());
}

}  // namespace

void download(PlanCache& plans, Memory& memory, const ValueType& type, const Stored& stored, std::span<std::byte> to) {
  if (is_row_major(type.shape, stored.layout)) return memory.download(to, stored.view());
  if (element_count(type.shape) <= kMaxHostElements) return reorder_on_host(memory, type, stored, to);
  try {
    memory.download(to, plans.get(flattening(type, stored.layout))->run({&stored, 1}, {})[0].view());
  } catch (const OutOfMemoryError&) {
    // Results must be able to leave a device that is full.
    reorder_on_host(memory, type, stored, to);
  }
}

}  // namespace tenun
