#pragma once

#include <initializer_list>
#include <optional>
#include <span>

#include "platform/mutex.h"
#include "runtime/plan_cache.h"
#include "runtime/tensor.h"

namespace tenun {

struct Origin;

/// Collects operations into a pending graph, and runs that graph when it is cut: where a pending value is read, where a
/// front end says that a step has ended, and at a cap on its size. Cuts depend on the program alone, so a loop finds
/// its own plans again. Every method may be called from any thread.
class Recorder {
 public:
  /// The process's recorder, on the `default_device`. Throws for as long as that cannot be opened.
  static Recorder& instance();

  /// Checks the node, whose `operands` are filled in here, and adds it to the pending graph.
  Tensor record(Node node, std::initializer_list<const Tensor*> operands = {});

  /// A scalar that is not part of the plan's key: changing it compiles nothing.
  Tensor parameter(Scalar value);

  /// Records a view. Where it is part of a stored value, its offset is not part of the plan's key.
  Tensor view(const Tensor& source, Shape shape, Placement placement);
  /// Records an update. Where the base is a stored value, the offset is not part of the plan's key.
  Tensor update(const Tensor& base, const Tensor& value, Placement placement);

  /// The same value as `subject`. If the Bool scalar `holds` turns out false, reading it or anything computed from it
  /// throws `failure`, which then names the origin of this call. The caller must hold no lock.
  Tensor require(const Tensor& subject, const Tensor& holds, std::exception_ptr failure);

  /// Both take the elements in row-major order. Where the pending graph does not fit the device, a read computes no
  /// more than its own value.
  Tensor upload(ValueType type, std::span<const std::byte> bytes);
  void read(const Tensor& tensor, std::span<std::byte> bytes);

  /// Runs the pending graph, then throws the failure of any requirement that has turned out false and not been thrown.
  /// Check mode throws once the graph has run. After any other exception, it is still pending and no value has changed.
  void cut();
  /// Runs the pending graph, and waits until the device has done all its work.
  void wait();
  /// Waits for the device but runs nothing more. For the end of the process, which a driver at work may not survive.
  void settle();

  /// Marks a point that a loop passes once a step, such as the end of a backward pass. The graph is cut at the second
  /// mark since the last cut.
  void mark();

  /// Notes where an optimizer's step begins. Only the hard cap cuts the graph from here to the next `cut`.
  void begin_step();
  /// Whether all that was recorded since `begin_step` is still pending, and so can be undone.
  bool is_step_pending();
  /// For after a step that did not fit the device. Each history lists the values that one variable has had, oldest
  /// first. It is cut back to the latest that is from before the step and can be computed, if there is such a one.
  void undo_step(std::span<std::vector<Tensor>> histories);

  /// The most bytes that one value can take on the device.
  size_t capacity() const { return backend_->memory().capacity(); }

  /// The device and its plans, for work that bypasses the pending graph. Other threads wait for as long as it lives.
  struct Loan {
    std::unique_lock<Mutex> lock;
    Backend& backend;
    PlanCache& plans;
  };
  Loan borrow() { return {std::unique_lock(mutex_), backend(), plans_}; }

 private:
  using Value = Tensor::Value;

  struct Requirement {
    NodeId subject;
    NodeId holds;
    std::exception_ptr failure;
    std::shared_ptr<const Origin> origin;
  };

  using Failure = std::pair<NodeId, std::exception_ptr>;

  struct Pending {
    Graph graph;
    std::vector<std::shared_ptr<Value>> values;  ///< By node.
    std::vector<NodeId> inputs;                  ///< By slot.
    std::vector<uint64_t> parameters;            ///< By slot.
    std::vector<Requirement> requirements;
    std::vector<std::shared_ptr<const Origin>> origins;  ///< By node, in check mode.
    std::optional<NodeId> step_start;                    ///< While none of an optimizer's step has run.
    int64_t bytes_uploaded = 0;
    bool marked = false;
    bool is_oversized = false;  ///< It did not fit the device when it passed a soft cap.
  };

  explicit Recorder(std::unique_ptr<Backend> backend);

  /// Throws UsageError in a process that cannot use it.
  Backend& backend() const;
  /// A loop records the same nodes again, so the next one gets the lists of its forerunner in the last graph.
  void take_spare_memory(Node& node);
  NodeId node_of(const std::shared_ptr<Value>& value);
  Tensor append(Node node, std::initializer_list<const Tensor*> operands);
  Tensor append_parameter(Scalar value);
  void cut_if_full(const Node& next);
  void run_pending();
  /// Computes some values, and leaves the graph pending.
  void run_alone(const std::vector<NodeId>& wanted);
  /// Gives what check mode has found, if anything.
  std::exception_ptr compute(const std::vector<NodeId>& wanted);
  void detach_stretches();
  std::vector<std::exception_ptr> failures(std::span<const Failure> found) const;

  Mutex mutex_;
  std::unique_ptr<Backend> backend_;
  PlanCache plans_;
  int forks_;
  Pending pending_;
  std::vector<Node> spare_nodes_;
  std::exception_ptr unthrown_;  ///< The first failure since one was last thrown.
};

}  // namespace tenun
