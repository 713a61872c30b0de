#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "device/buffer.h"
#include "graph/graph.h"
#include "platform/error.h"
#include "platform/hash.h"

namespace tenun {

/// What has been computed from a buffer's bytes alone and is worth keeping, such as packed weights: by a digest of the
/// kernels that made it and their offsets, and then by the input's offset, as it may be any range of the buffer.
using Derived = std::map<Digest, std::map<size_t, std::shared_ptr<Buffer>>>;

/// A value in a device's memory.
struct Stored {
  std::shared_ptr<Buffer> buffer;
  size_t offset = 0;
  Layout layout;
  /// Shared by all that hold the buffer, and replaced whenever it is written.
  std::shared_ptr<Derived> derived = nullptr;

  BufferView view() const { return {buffer.get(), offset}; }
};

/// A newly written buffer.
Stored fresh(std::shared_ptr<Buffer> buffer, Layout layout);

/// Ends a run whose preconditions do not all hold.
class PreconditionError : public Error {
 public:
  explicit PreconditionError(std::vector<int> indices)
      : Error("a precondition is false"), unmet(std::make_shared<const std::vector<int>>(std::move(indices))) {}

  std::shared_ptr<const std::vector<int>> unmet;  ///< Ascending.
};

/// Reads these Bool scalars, and throws PreconditionError unless all are true.
void check_preconditions(Memory& memory, std::span<const BufferView> preconditions);

/// A graph made ready to run.
class Executable {
 public:
  virtual ~Executable() = default;
  /// Takes inputs and parameters by slot, the latter as Scalar::bits, and returns the graph's outputs.
  /// If it throws anything but DeviceError, no input has been overwritten.
  virtual std::vector<Stored> run(std::span<const Stored> inputs, std::span<const uint64_t> parameters) = 0;

  struct Run {
    std::vector<Stored> outputs;
    std::function<void()> rest = nullptr;
  };
  /// As `run`, which can throw Interrupted only until it overwrites an input. From then on, this returns instead, with
  /// the `rest` of the work. That must be called before any other use of the backend, and again if it throws
  /// Interrupted.
  virtual Run start(std::span<const Stored> inputs, std::span<const uint64_t> parameters) {
    return {run(inputs, parameters)};
  }
};

/// All that the runtime knows of a device. Calls to it and to its executables never overlap.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual Memory& memory() = 0;
  virtual std::unique_ptr<Executable> compile(const Graph& graph) = 0;
  /// The graph's last `preconditions` outputs are Bool scalars. Unless all are true, a run throws PreconditionError.
  virtual std::unique_ptr<Executable> compile_with_preconditions(const Graph& graph, int preconditions);
  /// What it would rather run than a graph with loops, of which `compile` sees only the parts between them.
  virtual Graph rewrite_across_loops(const Graph& graph) const { return graph; }
  virtual void copy(BufferView to, BufferView from, size_t bytes);
  /// Returns once all that has been run is done.
  virtual void wait() {}
  /// Whether a forked child can go on using it.
  virtual bool survives_fork() const { return true; }
  /// Whether it computes the composites that factor matrices and solve with them, which come without a definition.
  virtual bool runs_matrix_routines() const { return false; }
  /// Whether it multiplies matrices of these narrow types faster than those of F32.
  virtual bool has_fast_matmul(DType /*left*/, DType /*right*/) const { return false; }
};

}  // namespace tenun
