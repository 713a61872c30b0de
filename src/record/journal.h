#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "record/variable.h"

namespace tenun {

/// The undo log of writes to variables. An entry refers to the old value weakly: a graph that fails overwrites nothing
/// and stays pending, so it still has that value. Only a write that may have to be undone after its graph has run pins
/// the old value. A thread undoes only its own writes, and those of threads that have ended. The recorder's lock guards
/// all of it.
class Journal {
 public:
  using Action = std::function<void()>;

  using Variables = std::vector<std::weak_ptr<Variable>>;

  /// Each thread has its own training passes. Their numbers rise, and no two threads share one.
  struct Thread {
    int64_t pass = 0;
    int64_t last_pass = 0;  ///< No earlier one is undone, unless a variable still holds a failed value from it.
    Variables gradients;    ///< Of the last backward pass.
    std::shared_ptr<const Failure> unthrown;  ///< Of its own calls, since it last threw one.
  };

  /// An optimizer's step, to which all that its thread writes belongs, but for the variables that it makes.
  struct Step {
    int64_t number = 0;
    int64_t time = 0;  ///< The recorder's, when it began.
  };

  /// The writes to undo. A write that is to stand keeps all earlier ones to its variable too.
  struct Selection {
    std::optional<int64_t> first_pass = std::nullopt;  ///< Those of this training pass and the thread's later ones.
    std::optional<int64_t> step = std::nullopt;
    /// Beside those, writes of a value that has failed, or of one whose node is marked here.
    const std::vector<bool>* oversized = nullptr;
  };

  /// The calling thread, to which all other methods refer but `pin` and `commit`.
  const std::shared_ptr<Thread>& thread();
  void end_pass();
  void end_backward_pass(Variables gradients);

  /// Notes that the variable has just lost the value `before`. A statistic that is written again after its last write
  /// has run belongs to another forward pass, which ends the current one.
  void add(Variable& variable, const Tensor& before, Write kind, const std::optional<Step>& step);
  /// The same, in place of the entry that this write already has.
  void replace(Variable& variable, const Tensor& before, Write kind, const std::optional<Step>& step);
  /// Notes how to drop the gradients that the current pass is the first to give.
  void add(Action action) { first_gradients_.push_back({thread(), thread()->pass, std::move(action), {}}); }

  /// The first pass that is to be undone when an error is thrown, if any. It is the one that made a gradient or a
  /// statistic fail, or that of the unthrown failure, unless this is earlier than `reach`.
  std::optional<int64_t> pass_at_fault(int64_t reach) { return pass_at_fault(*thread(), reach); }
  /// Says whether there was a write of a training pass among them. Their actions are added to `due`.
  bool undo(const Selection& selection, std::vector<Action>& due);
  /// The pending graph is about to run. Keeps the old values that each thread's error would give back.
  void pin(bool has_failures);
  /// Lets a step's last graph overwrite the old values that it reads.
  void unpin(int64_t step);

  /// The pending graph has run.
  void commit();
  /// A step has run to its end, and with it the passes before it.
  void commit_step(int64_t step);
  /// Drops what is left of a step that has been undone.
  void forget_step(int64_t step);

  /// The values now held by the variables that were written, in one step or at all.
  std::vector<Tensor> written(std::optional<int64_t> step);
  /// Those of the last pass's gradients and statistics.
  std::vector<Tensor> written_by_last_pass();

  bool has_entries() const { return !entries_.empty(); }

 private:
  struct Entry {
    std::weak_ptr<Variable> variable;
    int64_t number = 0;
    WeakTensor before;
    Tensor pinned;
    std::optional<int64_t> pass;
    std::optional<int64_t> step;
    std::weak_ptr<Thread> thread;
    bool awaits_error = false;  ///< It is kept however old it is.
  };

  struct FirstGradients {
    std::weak_ptr<Thread> thread;
    int64_t pass = 0;
    Action drop;
    Variables gradients;  ///< All of that backward pass, once it has ended.
  };

  static bool has_failed(const std::weak_ptr<Variable>& variable);
  std::optional<int64_t> pass_at_fault(const Thread& owner, int64_t reach);

  /// No write so far to the variable will be undone.
  void forget(Variable& variable) const;
  /// For each variable that `undo` would change, the entry whose old value it would get.
  std::vector<Entry*> find(const Thread& owner, const Selection& selection);

  std::vector<Entry> entries_;
  std::vector<FirstGradients> first_gradients_;
  int64_t next_number_ = 0;
  int64_t passes_begun_ = 0;
  bool awaits_error_ = false;  ///< Some entry does.
};

}  // namespace tenun
