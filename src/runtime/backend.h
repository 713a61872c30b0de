#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "device/buffer.h"
#include "graph/graph.h"

namespace tenun {

/// A value in a device's memory.
struct Stored {
  std::shared_ptr<Buffer> buffer;
  size_t offset = 0;
  Layout layout;
  /// Equal serial numbers and offsets mean equal bytes: a buffer gets a new one whenever it is written.
  uint64_t serial = 0;

  BufferView view() const { return {buffer.get(), offset}; }
};

/// A newly written buffer.
Stored fresh(std::shared_ptr<Buffer> buffer, Layout layout);

/// A graph made ready to run.
class Executable {
 public:
  virtual ~Executable() = default;
  /// Takes inputs and parameters by slot, the latter as Scalar::bits, and returns the graph's outputs.
  /// If it throws, no input has been overwritten.
  virtual std::vector<Stored> run(std::span<const Stored> inputs, std::span<const uint64_t> parameters) = 0;
};

/// All that the runtime knows of a device. Calls to it and to its executables never overlap.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual Memory& memory() = 0;
  virtual std::unique_ptr<Executable> compile(const Graph& graph) = 0;
};

/// Opens a device by a name such as "cpu" or "reference:0". Throws UsageError if there is none.
std::unique_ptr<Backend> open_backend(std::string_view name);

}  // namespace tenun
