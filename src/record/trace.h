#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <set>

#include "record/subgraph.h"
#include "record/tensor.h"

namespace tenun {

/// Takes the recorder's place on this thread for as long as it lives, for a front end that runs a whole program over
/// constant weights. Unlike the recorder, it knows which values do not depend on the program's arguments, and a read
/// computes no more than it needs: so arithmetic on shapes cuts nothing, and what is constant is computed once.
///
/// Its tensors are of no use to the recorder, nor the recorder's to it. Traces that share constants must not overlap.
class Trace {
 public:
  /// Constants that have been computed, by what they were computed from.
  using Folded = std::map<Digest, std::weak_ptr<Known>>;

  /// A subgraph that has run, and the values that it made for later ones.
  struct Step {
    Subgraph subgraph;
    std::vector<std::shared_ptr<Known>> results = {};
    size_t guards = 0;  ///< How many there were when it ran.
    /// The values whose elements became new symbols once it had run, such as a count of non-zeros.
    std::vector<std::shared_ptr<Known>> sizes_read = {};
  };

  /// With a table of symbols, sizes that are read from the device become symbols too.
  explicit Trace(Folded& folded, SymbolTable* symbols = nullptr);
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  /// This thread's, or null.
  static Trace* current();
  /// Calls code that knows nothing of the trace, and may use the recorder.
  static void call_outside(const std::function<void()>& code);

  /// A value for any number of traces. The elements are not copied.
  static Tensor constant(HostArray array);
  /// `shape` is the known value's, but may be symbolic.
  static Tensor argument(std::shared_ptr<Known> known, Shape shape);
  /// A U64 scalar that `produce` gives anew for each call, as the counter of random numbers must be.
  Tensor for_each_call(std::function<uint64_t(SymbolValues&)> produce);
  /// Whether the value is the same in each call that takes this path.
  static bool is_constant(const Tensor& tensor);

  /// The recorder's methods of the same names, which have checked the arguments.
  Tensor record(Node node, std::span<const Tensor* const> operands);
  Tensor parameter(Scalar value);
  Tensor require(const Tensor& subject, const Tensor& holds, std::exception_ptr failure);
  Tensor upload(ValueType type, std::span<const std::byte> bytes);
  void read(const Tensor& tensor, std::span<std::byte> bytes);

  Tensor upload_sizes(const Sizes& sizes);
  /// The elements of a small value, as expressions where they are computed from symbolic sizes. Nothing without a
  /// table, or if the elements are no whole numbers or cannot be followed. They can then be read as any others.
  std::optional<Sizes> read_symbolic(const Tensor& tensor);

  /// What is left to run for these results.
  Subgraph finish(std::span<const Tensor> results);

  /// Whether the `steps` and that subgraph would be the same for any arguments of these types that have the same
  /// elements where they were `consulted`.
  bool is_repeatable() const { return repeatable_; }
  SymbolValues present_values() const;
  std::vector<Step>& steps() { return steps_; }
  const std::vector<std::shared_ptr<Known>>& consulted() const { return consulted_; }
  /// The folded constants that it has used. They are forgotten once nothing holds them.
  const std::set<std::shared_ptr<Known>>& constants() const { return constants_; }

 private:
  struct Term;
  using Terms = std::vector<std::shared_ptr<Term>>;

  static std::shared_ptr<Term> term_of(const Tensor& tensor);
  static Tensor leaf(std::shared_ptr<Known> known, const std::optional<Digest>& identity);
  Tensor add(Node node, Terms operands, std::exception_ptr failure);

  /// The terms that have to be computed for `roots`, in the order in which they were recorded.
  static Terms pending_behind(const Terms& roots);
  static Subgraph subgraph_for(const Terms& outputs);
  /// Those of `pending` that something else will need, and that are cheaper to keep than to make again.
  static Terms shared_among(const Terms& pending, const Terms& roots);
  /// Computes the constants that the rest of the work for `roots` reads.
  void fold(const Terms& roots);
  /// Computes what lies behind `roots`. With `exactly`, it also computes those that are only views.
  void settle(const Terms& roots, bool exactly, bool may_use_host = true);
  void compute(const Terms& outputs, bool on_host);
  Tensor produced(Known known);
  /// Makes symbols of the elements of an earlier step's result, if it is a few integers.
  void symbolize(const std::shared_ptr<Known>& known);
  /// Notes that the path taken depends on this value's elements.
  void consult(const std::shared_ptr<Known>& known);

  Folded& folded_;
  SymbolTable no_symbols_;
  SymbolTable& symbols_;
  Trace* outer_;
  int64_t recorded_ = 0;
  bool repeatable_ = true;
  std::vector<Step> steps_;
  int64_t step_nodes_ = 0;
  std::vector<std::shared_ptr<Known>> consulted_;
  std::set<std::shared_ptr<Known>> constants_;
};

}  // namespace tenun
