#pragma once

#include <optional>
#include <string_view>

#include "frontend/onnx/value.h"
#include "platform/error.h"

namespace tenun::onnx {

struct ModelGraph;
struct ModelNode;
class Scope;

using Integers = Sizes;

/// The most elements of a sequence, or of a tensor that is read as a list.
inline constexpr int64_t kMaxItems = int64_t{1} << 20;

/// These compute a tensor now, and give its elements to the host.
Integers read_integers(const Tensor& x);
std::vector<double> read_numbers(const Tensor& x);
/// The one element of a tensor.
Scalar read_scalar(const Tensor& x);

/// Distinct dimensions within 0 .. rank - 1, from ones that count from the end if they are negative.
std::vector<int> normalize_axes(const Integers& axes, int rank);

/// One use of an operator: a node with the values of its inputs. Each accessor throws UsageError for what is missing or
/// of the wrong kind.
class Call {
 public:
  Call(const ModelNode& node, const Scope& scope, Values inputs);

  /// The same node with other inputs.
  Call with_inputs(Values inputs) const { return {node_, scope_, std::move(inputs)}; }

  std::string_view name() const;
  /// "Gather node 'rows'", for an error that is thrown only once the graph has run.
  std::string title() const;
  int64_t opset() const;
  const Scope& scope() const { return scope_; }

  size_t output_count() const;
  bool wants(size_t output) const;

  Values& values() { return inputs_; }
  /// Whether an input is a tensor.
  bool has(size_t input) const { return input < inputs_.size() && inputs_[input].tensor; }
  const Tensor& operator[](size_t input) const;
  /// An input in the type in which arithmetic on it is done, and unrounded.
  Tensor widened(size_t input) const;
  /// An input that must have this rank.
  const Tensor& ranked(size_t input, int rank) const;
  Tensor optional(size_t input) const { return has(input) ? inputs_[input].tensor : Tensor(); }
  const Element& element(size_t input) const;
  /// An input of one element, without its dimensions.
  Tensor scalar(size_t input) const;
  /// The same, read on the host.
  Size read_integer(size_t input) const;
  std::vector<Tensor> all() const;

  bool has(std::string_view attribute) const;
  int64_t integer(std::string_view attribute, std::optional<int64_t> fallback = std::nullopt) const;
  bool flag(std::string_view attribute, bool fallback = false) const { return integer(attribute, fallback) != 0; }
  double number(std::string_view attribute, std::optional<double> fallback = std::nullopt) const;
  /// A number as a scalar of the first input's type.
  Tensor parameter(std::string_view attribute, double fallback) const;
  std::string_view string(std::string_view attribute, std::optional<std::string_view> fallback = std::nullopt) const;
  Integers integers(std::string_view attribute, std::optional<Integers> fallback = std::nullopt) const;
  /// Empty if there is no such attribute.
  std::vector<float> numbers(std::string_view attribute) const;
  std::vector<std::string> strings(std::string_view attribute) const;
  const Value& tensor(std::string_view attribute) const;
  const ModelGraph& graph(std::string_view attribute) const;
  /// The type that an attribute names. Zero names none.
  const Element& type(std::string_view attribute, const Element* fallback = nullptr) const;
  /// The same, where that may not be narrow.
  DType dtype(std::string_view attribute, DType fallback) const;

  /// The attribute "axis", as a dimension of the first input.
  int axis(std::optional<int64_t> fallback = std::nullopt) const;
  /// What was an attribute in earlier opsets, and is an input in later ones.
  std::optional<Integers> list(std::string_view attribute, size_t input) const;

  /// The option that a string names. The first is the default.
  template <typename T>
  T choice(std::string_view attribute, std::initializer_list<std::pair<std::string_view, T>> options) const {
    const std::string_view given = string(attribute, options.begin()->first);
    for (const auto& [spelling, option] : options) {
      if (spelling == given) return option;
    }
    refuse(attribute, given);
  }
  [[noreturn]] static void refuse(std::string_view attribute, std::string_view given);

 private:
  const ModelNode& node_;
  const Scope& scope_;
  Values inputs_;
};

}  // namespace tenun::onnx
