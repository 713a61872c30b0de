#pragma once

#include <exception>
#include <initializer_list>
#include <optional>
#include <span>

#include "record/tensor.h"

namespace tenun {

/// The one way by which operators and front ends make nodes, upload data and read values. Each static method checks its
/// arguments, and then hands them to one of this thread's builders.
///
/// Those form a stack. At its bottom is the `Recorder`, which adds when to cut and the journal. A `Trace` adds knowing
/// which values are constant, and a `LoopScope` collects a loop's body. A call goes to the innermost one that accepts
/// its operands.
class GraphBuilder {
 public:
  using Operands = std::span<const Tensor* const>;

  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;

  /// Adds a node, whose own `operands` are filled in here.
  static Tensor record(Node&& node, Operands operands);
  static Tensor record(Node&& node, std::initializer_list<const Tensor*> operands = {}) {
    return record(std::move(node), std::span(operands));
  }

  /// A scalar that is not part of the plan's key: changing it compiles nothing.
  static Tensor parameter(Scalar value);

  /// The same value as `subject`. If the Bool scalar `holds` turns out false, reading it or anything computed from it
  /// throws `failure`. The caller must hold no lock.
  static Tensor require(const Tensor& subject, const Tensor& holds, std::exception_ptr failure);

  /// Both take the elements in row-major order.
  static Tensor upload(ValueType type, std::span<const std::byte> bytes);
  static void read(const Tensor& tensor, std::span<std::byte> bytes);

  /// The same for a list of integers. In a trace, symbolic sizes stay symbolic both ways.
  static Tensor upload_sizes(const Sizes& sizes);
  static Sizes read_sizes(const Tensor& tensor);
  /// The elements of a small value, as expressions where they are computed from symbolic sizes. Nothing outside a trace
  /// with symbols, or if the elements are no whole numbers or cannot be followed. They can then be read as any others.
  static std::optional<Sizes> read_symbolic(const Tensor& tensor);

  /// Whether the value is known to be the same each time that the program comes this way.
  static bool is_constant(const Tensor& tensor);

 protected:
  /// Makes a builder, or with null the recorder, this thread's innermost for as long as it lives.
  class Activation {
   public:
    explicit Activation(GraphBuilder* builder);
    ~Activation();
    Activation(const Activation&) = delete;
    Activation& operator=(const Activation&) = delete;

   private:
    friend class GraphBuilder;

    GraphBuilder* builder_;
    const Activation* outer_;
  };

  GraphBuilder() = default;
  virtual ~GraphBuilder() = default;

  static GraphBuilder& builder_for(Operands operands);
  /// A view of all of a value, which is what stands for a requirement's subject.
  static Node identity_view(const Tensor& tensor);

  virtual bool accepts(Operands /*operands*/) const { return true; }

  // The static methods call these with arguments that have been checked.
  virtual Tensor add_node(Node&& node, Operands operands) = 0;
  virtual Tensor add_requirement(const Tensor& subject, const Tensor& holds, std::exception_ptr failure) = 0;
  virtual Tensor add_data(ValueType type, std::span<const std::byte> bytes) = 0;
  virtual void read_data(const Tensor& tensor, std::span<std::byte> bytes) = 0;
  /// Unless overridden, these add data, which specialises symbolic sizes.
  virtual Tensor add_parameter(Scalar value);
  virtual Tensor add_sizes(const Sizes& sizes);
  virtual std::optional<Sizes> evaluate_sizes(const Tensor& /*tensor*/) { return std::nullopt; }
  virtual bool is_known_constant(const Tensor& /*tensor*/) const { return false; }

 private:
  static const Activation*& innermost();
};

}  // namespace tenun
