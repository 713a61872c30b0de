#pragma once

#include <functional>
#include <map>
#include <set>

#include "record/graph_builder.h"
#include "record/subgraph.h"

namespace tenun {

/// Takes the recorder's place on this thread for as long as it lives, for a front end that runs a whole program over
/// constant weights. Unlike the recorder, it knows which values do not depend on the program's arguments, and a read
/// computes no more than it needs: so arithmetic on shapes cuts nothing, and what is constant is computed once.
///
/// Its tensors are of no use to the recorder, nor the recorder's to it. Traces that share constants must not overlap.
class Trace final : public GraphBuilder {
 public:
  /// Constants that have been computed, by what they were computed from.
  using Folded = std::map<Digest, std::weak_ptr<ConcreteValue>>;

  /// A subgraph that has run, and the values that it made for later ones.
  struct Segment {
    Subgraph subgraph;
    std::vector<std::shared_ptr<ConcreteValue>> results = {};
    size_t guards = 0;  ///< How many there were when it ran.
    /// The values whose elements became new symbols once it had run, such as a count of non-zeros.
    std::vector<std::shared_ptr<ConcreteValue>> sizes_read = {};
  };

  /// With a table of symbols, sizes that are read from the device become symbols too.
  explicit Trace(Folded& folded, SymbolTable* symbols = nullptr);

  /// This thread's, or null.
  static Trace* current();
  /// Calls code that knows nothing of the trace, and may use the recorder.
  static void call_outside(const std::function<void()>& code);

  /// A value for any number of traces. The elements are not copied.
  static Tensor constant(HostArray array);
  /// `shape` is the concrete value's, but may be symbolic.
  static Tensor argument(std::shared_ptr<ConcreteValue> concrete, Shape shape);
  /// A U64 scalar that `produce` gives anew for each call, as the counter of random numbers must be.
  Tensor for_each_call(std::function<uint64_t(SymbolValues&)> produce);

  /// What is left to run for these results.
  Subgraph finish(std::span<const Tensor> results);

  /// Whether the `segments` and that subgraph would be the same for any arguments of these types that have the same
  /// elements where it has `specialized` on them.
  bool is_repeatable() const { return repeatable_; }
  SymbolValues present_values() const;
  std::vector<Segment>& segments() { return segments_; }
  const std::vector<std::shared_ptr<ConcreteValue>>& specialized() const { return specialized_; }
  /// The folded constants that it has used. They are forgotten once nothing holds them.
  const std::set<std::shared_ptr<ConcreteValue>>& constants() const { return constants_; }

 private:
  struct TracedValue;
  using TracedValues = std::vector<std::shared_ptr<TracedValue>>;

  Tensor add_node(Node&& node, Operands operands) override;
  Tensor add_requirement(const Tensor& subject, const Tensor& holds, std::exception_ptr failure) override;
  Tensor add_data(ValueType type, std::span<const std::byte> bytes) override;
  void read_data(const Tensor& tensor, std::span<std::byte> bytes) override;
  Tensor add_sizes(const Sizes& sizes) override;
  std::optional<Sizes> evaluate_sizes(const Tensor& tensor) override;
  bool is_known_constant(const Tensor& tensor) const override;

  static std::shared_ptr<TracedValue> traced_of(const Tensor& tensor);
  static Tensor leaf(std::shared_ptr<ConcreteValue> concrete, const std::optional<Digest>& identity);
  Tensor add(Node node, TracedValues operands, std::exception_ptr failure);

  /// The values that have to be computed for `roots`, in the order in which they were recorded.
  static TracedValues pending_behind(const TracedValues& roots);
  static Subgraph subgraph_for(const TracedValues& outputs);
  /// Those of `pending` that something else will need, and that are cheaper to keep than to make again.
  static TracedValues shared_among(const TracedValues& pending, const TracedValues& roots);
  /// Computes the constants that the rest of the work for `roots` reads.
  void fold(const TracedValues& roots);
  /// Computes what lies behind `roots`. With `exactly`, it also computes those that are only views.
  void materialize(const TracedValues& roots, bool exactly, bool may_use_host = true);
  void compute(const TracedValues& outputs, bool on_host);
  Tensor produced(ConcreteValue concrete);
  /// Makes symbols of the elements of an earlier segment's result, if it is a few integers.
  void symbolize(const std::shared_ptr<ConcreteValue>& concrete);
  /// Notes that the path taken depends on this value's elements.
  void specialize_on(const std::shared_ptr<ConcreteValue>& concrete);

  Folded& folded_;
  SymbolTable no_symbols_;
  SymbolTable& symbols_;
  int64_t recorded_ = 0;
  bool repeatable_ = true;
  std::vector<Segment> segments_;
  int64_t segment_nodes_ = 0;
  std::vector<std::shared_ptr<ConcreteValue>> specialized_;
  std::set<std::shared_ptr<ConcreteValue>> constants_;
  Activation activation_{this};
};

}  // namespace tenun
