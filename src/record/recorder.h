#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <unordered_map>

#include "execute/plan_cache.h"
#include "platform/error.h"
#include "platform/mutex.h"
#include "record/captured_call.h"
#include "record/graph_builder.h"
#include "record/journal.h"
#include "record/pending_graph.h"

namespace tenun {

struct Origin;

/// Collects operations into a pending graph, and runs that graph when it is cut: where a pending value is read, where a
/// front end says that a step has ended, and at a cap on its size. Cuts depend on the program alone, so a loop finds
/// its own plans again. Every method may be called from any thread.
///
/// A graph that fails a requirement or does not fit the device overwrites nothing, and stays pending. Whichever method
/// throws the error first undoes its own thread's writes to variables: those of the training pass at fault and the
/// later ones, and those of values that have failed.
///
/// A false requirement's error names the origin of the call that made it. If no read has thrown it, that thread's next
/// `cut` or `end_step` does, even where nothing uses the value.
class Recorder final : public GraphBuilder {
 public:
  /// The process's recorder, on the `default_device`. Throws for as long as that cannot be opened.
  static Recorder& instance();

  /// Undoes the current training pass, for a call that is about to throw since it knows a requirement to be false.
  void abandon_pass();

  /// Runs the pending graph, unless a requirement of this thread is false and has not been thrown: then it throws that.
  /// Check mode throws once the graph has run. After any other exception, it is still pending.
  void cut();
  /// Runs the pending graph, and leaves a false requirement to a later call.
  void flush();
  /// Runs the pending graph, and waits until the device has done all its work.
  void wait();
  /// Waits for the device but runs nothing more. For the end of the process, which a driver at work may not survive.
  void drain();

  /// A backward pass has ended, having written `gradients`. So has the training pass, unless it `continues`. The graph
  /// is cut at the second end since the last cut.
  void end_backward_pass(Journal::Variables gradients, bool continues);
  /// Each has `action` called without the recorder's lock, if this thread's current training pass or open step is
  /// undone. It must not throw.
  void on_undo(Journal::Action action);
  static void on_abandoned_step(Journal::Action action);
  /// Gives another kind to the variable's latest write, which took the place of `before`.
  void reclassify_write(Variable& variable, const Tensor& before, Write kind);

  /// An optimizer's step on this thread is all or nothing. Only the hard cap cuts the graph within one. `end_step` is
  /// a `cut` that also refuses to leave a failed value in a variable of the step. If it throws, or anything else in the
  /// step does, `abandon_step` undoes the step, and says whether it did: one that has run to its end stands.
  void begin_step();
  void end_step();
  bool abandon_step();
  static bool is_in_step();

  /// Runs the pending graph, and begins to note what a function records over some distinct variables. Gives the
  /// capture's number, or nothing in an optimizer's step, in check mode, or if an argument has failed.
  std::optional<int64_t> begin_capture(std::span<Variable* const> arguments);
  /// Null if the function has read a value or used one that it was not given, or if the graph was cut meanwhile or has
  /// another thread's work. Either way, all that was recorded is pending as usual.
  std::shared_ptr<CapturedCall> end_capture(int64_t number, std::span<Variable* const> arguments,
                                            std::span<const Tensor> results);
  /// For an operation that would record something else the next time.
  void spoil_capture();
  /// Runs the pending graph and then the call. Gives nothing, and leaves the arguments as they are, if they do not fit
  /// the call or anything would fail. Recording the function then leads to the usual error.
  std::optional<std::vector<Tensor>> replay(CapturedCall& call, std::span<Variable* const> arguments);

  /// Counts the operations that have been recorded.
  int64_t time() const { return time_.load(std::memory_order_relaxed); }
  /// Grows whenever an error ends a training step: a false requirement, a lack of memory, or any error within a step.
  int64_t errors_thrown() const { return errors_thrown_; }

  /// The most bytes that one value can take on the device.
  size_t capacity() const { return backend_->memory().capacity(); }
  /// Throws OutOfMemoryError for more than that, and undoes the current training pass as any lack of memory does.
  void check_capacity(size_t bytes);

  /// Whether the device's memory is the process's own.
  bool has_host_memory() const;
  /// As `read`, without a copy: the elements stay as they are while the result is held. Null unless they lie in host
  /// memory in row-major order.
  std::shared_ptr<const std::byte> share(const Tensor& tensor);
  /// As `upload`, of bytes that the caller gives up. In host memory they are not copied.
  Tensor adopt(ValueType type, const std::shared_ptr<std::byte>& bytes);

  /// The device and its plans, for work that bypasses the pending graph. Other threads wait for as long as it lives.
  struct Loan {
    std::unique_lock<Mutex> lock;
    Backend& backend;
    PlanCache& plans;
  };
  Loan borrow() { return {std::unique_lock(mutex_), backend(), plans_}; }

 private:
  friend class Variable;
  using Value = Tensor::Value;

  /// Holds the mutex, and calls the actions that have become due once it has let go.
  class Lock {
   public:
    explicit Lock(Recorder& recorder) : recorder_(recorder) { recorder_.mutex_.lock(); }
    ~Lock();
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;

   private:
    Recorder& recorder_;
  };

  struct Requirement {
    /// An error relieves the requirements that are pending, since the program gives up their work.
    enum class Duty : uint8_t {
      Spoil,        ///< Only a read of its subject throws.
      ThrowIfLive,  ///< So does the next cut, if the subject is still needed.
      Throw,
    };

    NodeId subject;
    NodeId holds;
    Failure failure;
    std::shared_ptr<const Origin> origin;
    std::shared_ptr<Journal::Thread> thread;
    Duty duty = Duty::Throw;
  };

  struct Capture {
    /// Where a stored value comes from: an argument, or else an upload.
    struct Source {
      int argument = -1;
      size_t offset = 0;
      bool is_slice = false;
    };

    int64_t number = 0;
    const Journal::Thread* thread = nullptr;
    std::vector<Tensor> arguments = {};
    std::unordered_map<std::shared_ptr<Value>, Source> sources = {};
  };

  struct Pending {
    /// Begins the next graph, in the memory of this one.
    void restart(int64_t time);

    PendingGraph graph;
    std::vector<std::shared_ptr<Value>> values;  ///< By node.
    std::vector<NodeId> inputs;                  ///< By slot.
    std::vector<uint64_t> parameters;            ///< By slot.
    std::vector<Requirement> requirements;
    std::vector<std::shared_ptr<const Origin>> origins;  ///< By node, in check mode.
    std::vector<bool> follows_update;  ///< By node: it needs a large stored value to be written in part.
    std::optional<Capture> capture;
    int64_t start_time = 0;
    int64_t bytes_uploaded = 0;
    bool has_ended_pass = false;
    bool has_failures = false;  ///< Among its values.
    bool is_oversized = false;  ///< It did not fit the device when it passed a soft cap.
  };

  explicit Recorder(std::unique_ptr<Backend> backend);

  /// Finishes an interrupted run first. Throws UsageError in a process that cannot use it.
  Backend& backend();

  Tensor add_node(Node&& node, Operands operands) override;
  Tensor add_parameter(Scalar value) override;
  Tensor add_requirement(const Tensor& subject, const Tensor& holds, std::exception_ptr failure) override;
  Tensor add_data(ValueType type, std::span<const std::byte> bytes) override;
  void read_data(const Tensor& tensor, std::span<std::byte> bytes) override;

  /// A stored value with these elements. They are copied, unless `buffer` already has them.
  Tensor add_stored(ValueType type, std::span<const std::byte> bytes, std::shared_ptr<Buffer> buffer);

  // These need the lock.
  /// Where the pending graph does not fit the device, it computes no more than this value. Throws its failure.
  const Stored& computed(const Value& value);
  /// A value of this type that has nothing else yet.
  std::shared_ptr<Value> make_value(const ValueType& type);
  NodeId node_of(const std::shared_ptr<Value>& value);
  Tensor append(const Node& node, Operands operands);
  Tensor append_parameter(Scalar value);
  /// Where the view is part of a stored value, its offset is not part of the plan's key.
  Tensor append_view(Node& node, const Tensor& source);
  /// The same where the base is a stored value.
  Tensor append_update(Node& node, const Tensor& base, const Tensor& value);
  void cut_if_full(Op next_op, const ValueType& next_type);
  /// A cut amid an operator. It gives way to Ctrl-C, and unless it `is_needed`, to a lack of memory.
  void cut_early(bool is_needed);

  // In recorder_run.cpp. Each `try_` gives false if a requirement turns out false. It has then run nothing else, and
  // has marked the values that fail, which the next try leaves out. `finding` is what check mode has found.
  void run_pending();
  bool try_run_pending(std::exception_ptr& finding);
  /// Computes some values, and leaves the graph pending.
  bool try_run_alone(const std::vector<NodeId>& wanted);
  bool try_compute(const std::vector<NodeId>& wanted, bool checks_all, std::exception_ptr& finding);
  /// Whether a stored value fills its buffer and shares it with no other. It is then donated, unless it is held.
  static bool owns_buffer(const Value& value);
  void recycle_values();
  void spread_failures();
  void copy_out_slices();

  // In recorder_capture.cpp.
  /// Runs the pending graph, and says whether a call may now bypass it.
  bool prepare_for_call();
  void spoil_foreign_capture();
  void note_write(Write kind);
  void note_constant(const Tensor& constant);
  void note_slice(const Tensor& slice, const Tensor& whole);
  bool capture_inputs(const Capture& capture, const std::vector<bool>& is_returned, CapturedCall& call) const;
  std::optional<std::vector<Stored>> try_run_captured(CapturedCall& call, std::span<const Tensor> arguments);

  // In recorder_undo.cpp.
  void write(Variable& variable, Tensor value, Write kind);
  void relieve_requirements(Requirement::Duty duty, int64_t first_pass = 0);
  [[noreturn]] void throw_failure(const std::shared_ptr<const Failure>& failure, std::optional<int64_t> first_pass);
  [[noreturn]] void throw_from_read(const std::shared_ptr<const Failure>& failure);
  /// Throws this thread's unthrown failure, if it has one.
  void throw_unthrown();
  static std::vector<NodeId> pending_nodes(const std::vector<Tensor>& tensors);
  bool last_pass_fits();
  bool last_pass_needs_most();
  /// Undoes the current pass, and the one before it if that is what does not fit.
  [[noreturn]] void throw_out_of_memory(const OutOfMemoryError& error, bool ends_pass);
  void undo_oversized_writes();

  Mutex mutex_;
  std::unique_ptr<Backend> backend_;
  PlanCache plans_;
  int forks_;
  Pending pending_;
  std::vector<std::shared_ptr<Value>> spare_values_;  ///< Of the last graph, and held by nothing else.
  std::vector<NodeId> operand_nodes_;                 ///< Scratch memory for `append`.
  std::function<void()> unfinished_;                  ///< The rest of a run that was interrupted.
  Journal journal_;
  std::vector<Journal::Action> due_actions_;
  int64_t steps_begun_ = 0;
  int64_t captures_begun_ = 0;
  std::atomic<int64_t> time_ = 0;
  std::atomic<int64_t> errors_thrown_ = 0;
};

}  // namespace tenun
