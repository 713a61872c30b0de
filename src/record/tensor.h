#pragma once

#include <exception>
#include <memory>
#include <optional>

#include "execute/backend.h"
#include "graph/node.h"

namespace tenun {

/// Why a value cannot be trusted.
struct Failure {
  std::exception_ptr error;
  int64_t time = 0;  ///< The recorder's, at the call that failed.
  int64_t pass = 0;  ///< The training pass of that call.
};

/// Either may be null.
inline std::shared_ptr<const Failure> earlier(const std::shared_ptr<const Failure>& a,
                                              const std::shared_ptr<const Failure>& b) {
  return !a || (b && b->time < a->time) ? b : a;
}

/// A handle to an immutable value, which may not have been computed yet. Copying one is cheap. A pending value that
/// some handle still holds when the graph is cut is computed and stored; all others may be fused away or dropped.
class Tensor {
 public:
  /// Holds no value, and stands for an absent argument.
  Tensor() = default;

  explicit operator bool() const { return value_ != nullptr; }
  const ValueType& type() const { return value_->type; }
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return static_cast<int>(shape().size()); }
  Size elements() const { return element_count(shape()); }
  /// The size of a dimension, which counts from the end if negative.
  Size dim(int dim) const { return shape().at(dim < 0 ? dim + rank() : dim); }

  /// The least and greatest element, where the value is an integer parameter, or an upload of indices that is not
  /// empty.
  std::optional<std::pair<int64_t, int64_t>> known_range() const {
    return value_->is_captured_argument ? std::nullopt : value_->range;
  }
  /// The same, also where what is recorded will be replayed on other elements. It may only decide to throw.
  const std::optional<std::pair<int64_t, int64_t>>& present_range() const { return value_->range; }

 private:
  friend class Journal;
  friend class LoopScope;
  friend class Recorder;
  friend class Trace;
  friend class WeakTensor;

  struct Value {
    ValueType type;
    std::optional<std::pair<int64_t, int64_t>> range = std::nullopt;
    bool is_captured_argument = false;
    // The recorder's lock guards the rest.
    NodeId node = -1;  ///< In the pending graph, if the value is made or read there.
    Stored stored = {};
    std::shared_ptr<const Failure> failure = nullptr;  ///< If it has one before it is computed, it never is.
    int64_t pass = 0;                                  ///< The training pass that recorded it.

    bool is_pending() const { return !stored.buffer && !failure; }
    /// Leaves the type, and the memory of the layout.
    void clear() {
      range.reset();
      is_captured_argument = false;
      stored.buffer = nullptr;
      stored.offset = 0;
      stored.layout.clear();
      stored.derived = nullptr;
      failure = nullptr;
    }
  };

  explicit Tensor(std::shared_ptr<Value> value) : value_(std::move(value)) {}

  std::shared_ptr<Value> value_;
};

/// Finds a value for as long as a handle or the pending graph holds it, and does not cause it to be computed or kept.
class WeakTensor {
 public:
  explicit WeakTensor(const Tensor& tensor) : value_(tensor.value_) {}

  /// Holds no value once that is gone.
  Tensor lock() const { return Tensor(value_.lock()); }

 private:
  std::weak_ptr<Tensor::Value> value_;
};

inline std::string to_text(const Tensor& tensor) { return to_text(tensor.type()); }

}  // namespace tenun
