#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "kernel/target.h"
#include "passes/optimizations.h"
#include "schedule/nest/nest.h"

namespace tenun {

/// A graph as kernels to launch in order, and the memory that they use.
struct Plan {
  struct Allocation {
    enum class Kind : uint8_t {
      Input,       ///< `place` is its slot.
      Parameters,  ///< Eight bytes a slot.
      Sizes,       ///< The plan's `sizes`.
      Temporary,   ///< `place` is its offset in its `arena`.
      Result,      ///< A new buffer in each run.
      Prepared,    ///< Computed from one input alone, and valid for as long as that is. `place` is its slot.
    };

    Kind kind = Kind::Temporary;
    Size bytes = 0;
    size_t place = 0;
    size_t arena = 0;

    Size bytes_from(size_t offset) const { return kind == Kind::Parameters ? Size(8) : bytes - offset; }
  };

  struct Argument {
    int allocation = 0;
    size_t offset = 0;
  };

  struct Step {
    Nest nest;
    std::vector<Argument> arguments;  ///< One for each array of the nest.
    std::string operations = {};      ///< Those of the nodes that it computes, such as "mm, relu".
  };

  struct Output {
    int allocation = 0;
    Layout layout;
  };

  std::vector<Allocation> allocations;
  std::vector<Step> steps;  ///< Those that write a Prepared allocation come first.
  std::vector<Output> outputs;
  std::vector<size_t> arena_bytes;
  Sizes sizes;  ///< What nests load at run time.

  std::vector<int> preconditions;  ///< Their allocations. All are written before any input is overwritten.

  /// Whether the step writes one of the allocations that `is_among` picks.
  template <typename Predicate>
  static bool writes(const Step& step, const Predicate& is_among) {
    return std::ranges::any_of(step.nest.stores,
                               [&](const Store& store) { return is_among(step.arguments[store.array].allocation); });
  }
  bool writes_precondition(const Step& step) const {
    return writes(step, [&](int allocation) { return std::ranges::count(preconditions, allocation) > 0; });
  }
  bool overwrites_input(const Step& step) const {
    return writes(step, [&](int allocation) { return allocations[allocation].kind == Allocation::Kind::Input; });
  }

  bool is_preparing(const Step& step) const {
    return allocations[step.arguments[step.nest.stores[0].array].allocation].kind == Allocation::Kind::Prepared;
  }

  /// The bytes that a step can reach through an argument.
  Size bytes_from(Argument argument) const { return allocations[argument.allocation].bytes_from(argument.offset); }
  /// If so, its arenas are laid out only once the symbols have values.
  bool has_symbolic_bytes() const { return std::ranges::any_of(allocations, &Size::is_symbolic, &Allocation::bytes); }
};

/// Runs all passes in order, and verifies the graph after each. When dumping, the stages go to the folder `name`.
/// The graph's last `preconditions` outputs are computed before any input is overwritten.
Plan make_plan(const Graph& graph, const Target& target, std::string_view name, int preconditions = 0,
               Optimizations enabled = {});

}  // namespace tenun
