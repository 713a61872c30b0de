#pragma once

#include <climits>
#include <span>

#include "frontend/onnx/call.h"
#include "ops/arithmetic.h"
#include "ops/movement.h"

namespace tenun::onnx {

/// What an operator sees of the types of its inputs. Only the last two take narrow types.
enum class Types : uint8_t {
  Widened,  ///< Half types arrive as F32, and results of that type get the first input's.
  Plain,    ///< As they are, and so rounded. `Call::widened` gives an input's other bits.
  Copied,   ///< Its floats are those of its inputs. It is Widened if one of them is unrounded, and otherwise Plain.
  Moved,    ///< The same, and its results keep the narrow type of its first input.
  Any,      ///< As they are, and it looks after narrow types itself.
};

inline constexpr int kMany = INT_MAX;

/// An operator, in all its versions.
struct Operator {
  using One = Tensor (*)(Call&);
  using Several = Values (*)(Call&);

  constexpr Operator(std::string_view type, int inputs, std::string_view takes, One body, Types sees = Types::Widened)
      : name(type), max_inputs(inputs), attributes(takes), types(sees), one_(body) {}
  constexpr Operator(std::string_view type, int inputs, std::string_view takes, Several body,
                     Types sees = Types::Widened)
      : name(type), max_inputs(inputs), attributes(takes), types(sees), several_(body) {}

  bool takes(std::string_view attribute) const;
  Values translate(Call& call) const { return one_ != nullptr ? Values{one_(call)} : several_(call); }

  std::string_view name;
  int max_inputs;
  /// All that it handles, apart by spaces. A model that gives it any other is refused.
  std::string_view attributes;
  Types types;

 private:
  One one_ = nullptr;
  Several several_ = nullptr;
};

using Operators = std::span<const Operator>;

/// Null if there is none. The standard domain has no name.
const Operator* find_operator(std::string_view domain, std::string_view name);
/// What a standard operator gives for this call.
Values translate_as(std::string_view name, Call& call);

// The tables, each in the file of its name.
Operators attention_operators();
Operators control_flow_operators();
Operators creation_operators();
Operators elementwise_operators();
Operators image_operators();
Operators indexing_operators();
Operators layer_operators();
Operators movement_operators();
Operators packing_operators();
Operators quantization_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators sequence_operators();
Operators signal_operators();
Operators window_operators();

/// Those of ONNX Runtime's own domain.
namespace microsoft {
Operators attention_operators();
Operators block_quantized_operators();
Operators fused_operators();
Operators quantized_operators();
}  // namespace microsoft

// What several of them share.

/// `x` converted as by Cast, which takes narrow types too.
Value convert(const Tensor& x, const Element& to, bool saturate);
/// A convolution by the attributes of Conv. The bias may be absent.
Tensor convolve(const Call& call, const Tensor& x, const Tensor& weight, const Tensor& bias);
/// The same in I32, of bytes that are padded with `fill`. That is zero if it is absent.
Tensor convolve_bytes(const Call& call, const Tensor& x, const Tensor& fill, const Tensor& weight);
/// The parts, each with a new dimension, joined along that.
Tensor stack(std::vector<Tensor> parts, int64_t axis);
/// Consecutive slices of these sizes, which must take up all of the dimension.
std::vector<Tensor> split(const Tensor& x, int dim, const Integers& sizes);

}  // namespace tenun::onnx
