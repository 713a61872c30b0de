#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "record/tensor.h"

namespace tenun {

/// All that one call of a function has recorded. `Recorder::replay` runs it for other arguments of the same types and
/// layouts, and records nothing. The recorder's lock guards it.
class CapturedCall {
 private:
  friend class Recorder;

  struct Argument {
    std::optional<ValueType> type;  ///< Absent if the variable holds no value.
    Layout layout;
    bool is_written = false;
    NodeId written = -1;  ///< The node of its new value, unless that is none.
  };

  /// An argument, a slice of one, or else data that the function has uploaded.
  struct Input {
    NodeId node = 0;
    int argument = -1;
    size_t offset = 0;
    bool may_be_donated = false;
    Tensor constant = {};
  };

  Graph graph_;  ///< Its outputs ascend, up to the preconditions.
  int preconditions_ = 0;
  std::optional<Digest> key_;  ///< For the inputs that are now marked as donated.
  std::vector<uint64_t> parameters_;
  std::vector<Argument> arguments_;
  std::vector<Input> inputs_;    ///< By slot.
  std::vector<Stored> stored_;   ///< By slot. They keep their layouts, and have buffers only during a run.
  std::vector<NodeId> results_;  ///< -1 for no value.
};

}  // namespace tenun
