#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "execute/backend.h"
#include "graph/symbol_table.h"
#include "platform/hash.h"

namespace tenun {

/// Elements in row-major order, in the process's own memory.
struct HostArray {
  ValueType type;
  const std::byte* data = nullptr;
  std::shared_ptr<const void> owner = nullptr;  ///< Null where the elements are only lent.
  bool is_mapped = false;                       ///< They lie in a `FileBytes` that is mapped.

  static HostArray copy_of(ValueType type, std::span<const std::byte> bytes);
  std::span<const std::byte> bytes() const { return {data, static_cast<size_t>(type.bytes())}; }
};

/// A value that is on the host, on the process's device, or on both. Each is made from the other when it is needed.
struct ConcreteValue {
  HostArray host;
  Stored stored = {};
  /// Which argument of a traced function this is, if any. It then holds other elements in each call.
  int argument = -1;
  /// It was computed on the device from an argument.
  bool varies = false;
  /// Its elements, if they are symbolic sizes.
  Sizes sizes = {};
  /// Gives the elements, which are I64 or U64, of a value that is made anew on the host for each call.
  std::function<std::vector<int64_t>(SymbolValues&)> produce = nullptr;

  bool is_on_host() const { return host.data != nullptr || !stored.buffer; }
  const HostArray& on_host();
  /// Calls `produce`, unless it has its elements.
  void refresh(SymbolValues& symbols);
};

/// A graph with all that it reads. It runs apart from the recorder's pending graph.
struct Subgraph {
  Graph graph;
  std::vector<std::shared_ptr<ConcreteValue>> inputs;
  std::vector<uint64_t> parameters;
  /// For each of the graph's last outputs, which are Bool scalars and no results, what to throw if it is false.
  std::vector<std::exception_ptr> failures;

  /// The graph at some values of its symbols.
  struct Instance {
    Graph graph;
    Digest key;
  };
  /// The latest ones, by those values and the layouts of inputs. The device's lock guards them.
  mutable std::map<std::vector<int64_t>, Instance> instances = {};

  std::vector<ConcreteValue> run_on_device(SymbolValues& symbols) const;
  /// Interprets the graph, which for a few elements is quicker than finding a plan. This specialises its sizes.
  std::vector<ConcreteValue> run_on_host() const;
};

}  // namespace tenun
