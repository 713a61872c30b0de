#include "frontend/onnx/heads.h"

#include "frontend/onnx/operators.h"
#include "ops/matmul.h"
#include "ops/softmax.h"

namespace tenun::onnx {

using namespace ops;

Tensor split_heads(const Tensor& x, int64_t heads) {
  if (heads < 1 || x.dim(2) % heads != 0) throw UsageError("{} cannot be split into {} heads", x, heads);
  return reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads});
}

Tensor join_heads(const Tensor& x) {
  return reshape(x, {x.dim(0), x.dim(1), element_count({x.shape().begin() + 2, x.shape().end()})});
}

Tensor rotate_pairs(const Tensor& x, const Tensor& cosines, const Tensor& sines, int64_t pairs, bool interleaved) {
  if (pairs < 0 || 2 * pairs > x.dim(3)) throw UsageError("it cannot rotate {} elements of {}", 2 * pairs, x);
  const Shape shape{x.dim(0), x.dim(1), x.dim(2), pairs};
  const Tensor cosine = expand(unsqueeze(cosines, 2), shape);
  const Tensor sine = expand(unsqueeze(sines, 2), shape);
  const Tensor real = slice(x, 3, 0, pairs, interleaved ? 2 : 1);
  const Tensor imaginary = slice(x, 3, interleaved ? 1 : pairs, pairs, interleaved ? 2 : 1);
  const Tensor turned =
      stack({cosine * real - sine * imaginary, sine * real + cosine * imaginary}, interleaved ? 4 : 3);
  return concatenate(
      {reshape(turned, {x.dim(0), x.dim(1), x.dim(2), 2 * pairs}), slice(x, 3, 2 * pairs, x.dim(3) - 2 * pairs)}, 3);
}

AttentionStages::AttentionStages(std::string_view name, const Attention& arguments, double cap) {
  const Tensor& query = arguments.query;
  const Size heads = query.dim(1);
  const auto repeated = [&](const Tensor& x) {
    if (x.dim(1) == 0 || heads % x.dim(1) != 0) throw UsageError("the heads of {} must divide those of {}", x, query);
    const Shape groups{x.dim(0), x.dim(1), heads / x.dim(1), x.dim(2), x.dim(3)};
    return reshape(expand(unsqueeze(x, 2), groups), {x.dim(0), heads, x.dim(2), x.dim(3)});
  };
  const Tensor products = matmul(name, query, transpose(repeated(arguments.key), 2, 3));
  scores[0] = products * parameter(query, arguments.scale.value_or(1));
  scores[1] = cap > 0 ? tanh(scores[0] / parameter(query, cap)) * parameter(query, cap) : scores[0];
  scores[2] = arguments.mask ? scores[1] + expand(arguments.mask, scores[1].shape()) : scores[1];
  scores[3] = safe_softmax(scores[2], -1);
  output = matmul(name, scores[3], repeated(arguments.value));
}

}  // namespace tenun::onnx
