#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "runtime/variable.h"

namespace tenun {

/// The undo log of writes to variables. An entry refers to the old value weakly: a graph that fails overwrites nothing
/// and stays pending, so it still has that value. Only a write that may have to be undone after its graph has run pins
/// the old value. The recorder's lock guards all of it.
class Journal {
 public:
  using Action = std::function<void()>;

  /// An optimizer's step, to which all that its thread writes belongs, but for the variables that it makes.
  struct Step {
    int64_t number = 0;
    int64_t time = 0;  ///< The recorder's, when it began.
  };

  /// The writes to undo. A write that is to stand keeps all earlier ones to its variable too.
  struct Selection {
    std::optional<int64_t> first_pass = std::nullopt;  ///< Those of this training pass and all later ones.
    std::optional<int64_t> step = std::nullopt;
    /// Beside those, writes of a value that has failed, or of one whose node is marked here.
    const std::vector<bool>* oversized = nullptr;
  };

  /// The number of the current training pass.
  int64_t pass() const { return pass_; }
  void end_pass() { ++pass_; }

  /// Notes that the variable has just lost the value `before`. Noting the same write again replaces its kind.
  void add(Variable& variable, const Tensor& before, Write kind, const std::optional<Step>& step);
  /// Notes how to undo what the current pass does outside of variables.
  void add(Action action) { actions_.emplace_back(pass_, std::move(action)); }

  /// Says whether there was a write of a training pass among them. Their actions are added to `due`.
  bool undo(const Selection& selection, std::vector<Action>& due);
  /// Keeps the old values that `undo` would give back, for when the graph is about to run though a check has failed.
  void pin(const Selection& selection);
  /// Lets a step's last graph overwrite the old values that it reads.
  void unpin(int64_t step);

  /// The pending graph has run. `has_failed` says that an error is yet to be thrown.
  void commit(bool has_failed);
  /// A step has run to its end, and with it the passes before it.
  void commit_step(int64_t step);
  /// Drops what is left of a step that has been undone.
  void forget_step(int64_t step);

  /// The values now held by the variables that were written, in one step or at all.
  std::vector<Tensor> written(std::optional<int64_t> step) const;

 private:
  struct Entry {
    std::weak_ptr<Variable> variable;
    int64_t number = 0;
    WeakTensor before;
    Tensor pinned;
    std::optional<int64_t> pass;
    std::optional<int64_t> step;
  };

  /// No write so far to the variable will be undone.
  void forget(Variable& variable) const;
  /// For each variable that `undo` would change, the entry whose old value it would get.
  std::vector<Entry*> find(const Selection& selection);

  std::vector<Entry> entries_;
  std::vector<std::pair<int64_t, Action>> actions_;  ///< With their passes.
  int64_t next_number_ = 0;
  int64_t pass_ = 0;
};

}  // namespace tenun
