#include "frontend/onnx/activations.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "ops/activation.h"
#include "ops/pointwise.h"

namespace tenun::onnx {
namespace {

using namespace ops;
using X = const Tensor&;

struct NamedActivation {
  std::string_view name;
  /// The defaults of alpha and beta, for one that takes them.
  std::optional<float> alpha;
  std::optional<float> beta;
  Tensor (*apply)(X x, X alpha, X beta);
};

constexpr NamedActivation kActivations[] = {
    {"relu", {}, {}, [](X x, X, X) { return relu(x); }},
    {"tanh", {}, {}, [](X x, X, X) { return tanh(x); }},
    {"sigmoid", {}, {}, [](X x, X, X) { return sigmoid(x); }},
    {"softsign", {}, {}, [](X x, X, X) { return x / (abs(x) + 1.0); }},
    {"softplus", {}, {}, [](X x, X, X) { return softplus(x, constant(x, 1), constant(x, 40)); }},
    {"leakyrelu", 0.01F, {}, [](X x, X alpha, X) { return leaky_relu(x, alpha); }},
    {"thresholdedrelu", 1.0F, {}, [](X x, X alpha, X) { return threshold(x, alpha, constant(x, 0)); }},
    {"elu", 1.0F, {}, [](X x, X alpha, X) { return elu(x, {alpha, constant(x, 1), constant(x, 1)}); }},
    {"selu", 1.6732632F, 1.050701F, [](X x, X alpha, X gamma) { return elu(x, {alpha, gamma, constant(x, 1)}); }},
    {"hardswish", {}, {}, [](X x, X, X) { return hardswish(x); }},
    {"clip", -HUGE_VALF, HUGE_VALF, [](X x, X least, X most) { return clamp(x, least, most); }},
    {"affine", 1.0F, 0.0F, [](X x, X alpha, X beta) { return alpha * x + beta; }},
    {"scaledtanh", 1.0F, 1.0F, [](X x, X alpha, X beta) { return alpha * tanh(beta * x); }},
    {"hardsigmoid", 0.2F, 0.5F,
     [](X x, X alpha, X beta) { return clamp(alpha * x + beta, constant(x, 0), constant(x, 1)); }},
};

}  // namespace

Activation named_activation(std::string_view attribute, std::string_view name, const TakeNumber& first,
                            const TakeNumber& second) {
  const auto* found = std::ranges::find_if(kActivations, [&](const NamedActivation& each) {
    return std::ranges::equal(each.name, name, {}, {}, [](unsigned char letter) { return std::tolower(letter); });
  });
  if (found == std::end(kActivations)) Call::refuse(attribute, name);
  const Tensor alpha = found->alpha ? first(*found->alpha) : Tensor();
  const Tensor beta = found->beta ? second(*found->beta) : Tensor();
  return [=](X x) { return found->apply(x, alpha, beta); };
}

TakeNumber numbers_in_turn(const Call& call, std::string_view attribute, const Tensor& like) {
  return [like, list = call.numbers(attribute), next = size_t{0}](float fallback) mutable {
    return parameter(like, next < list.size() ? list[next++] : fallback);
  };
}

}  // namespace tenun::onnx
