#include "ops/layer.h"

#include "frontend/onnx/integer_products.h"
#include "frontend/onnx/operators.h"
#include "ops/indexing.h"
#include "ops/loss.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/softmax.h"
#include "ops/statistics.h"

namespace tenun::onnx {
namespace {

using namespace ops;

double epsilon_of(const Call& call) { return call.number("epsilon", 1e-5F); }

/// The first input in the type in which its statistics are taken, which is at least as wide as its own.
Tensor stashed(const Call& call) {
  expect_float(call.name(), "input", call[0]);
  return call.dtype("stash_type", DType::F32) == DType::F64 ? cast(call.widened(0), DType::F64) : call.widened(0);
}

Tensor plain_product(Call& call) {
  const Tensor product = matmul_of_codes(call);
  return product ? product : matmul(call.name(), call[0], call[1]);
}

Tensor general_product(Call& call) {
  const Tensor& rows = call.opset() < 29 ? call.ranked(0, 2) : call[0];
  const Tensor a = call.flag("transA") && rows.rank() > 1 ? transpose(rows, -2, -1) : rows;
  const Tensor b = call.flag("transB") ? transpose(call.ranked(1, 2), 0, 1) : call.ranked(1, 2);
  const Scalar alpha = Scalar::from_double(DType::F64, call.number("alpha", 1));
  const Scalar beta = Scalar::from_double(DType::F64, call.has(2) ? call.number("beta", 1) : 0);
  for (const Scalar factor : {alpha, beta}) {
    if (!is_float(a.dtype()) && cast(factor, a.dtype()).to_double() != factor.to_double()) {
      throw UsageError("a product of integers cannot be scaled by {}", factor);
    }
  }
  if (const Tensor product = matmul_of_codes(call, call.flag("transA"), call.flag("transB"))) {
    const Tensor scaled = product * call.parameter("alpha", 1);
    return beta.to_double() == 0 ? scaled : scaled + expand(call[2], scaled.shape()) * call.parameter("beta", 1);
  }
  return add_matmul(call.name(), call.has(2) ? call[2] : zeros(a.dtype(), {}), a, b, beta, alpha);
}

/// Few rows gather their matrices. Many are multiplied by all, since a copy of a matrix for each would not fit memory.
Tensor grouped_product(Call& call) {
  const Tensor& rows = call.ranked(0, 2);
  const Tensor matrices = call.flag("transB") ? transpose(call.ranked(1, 3), 1, 2) : call.ranked(1, 3);
  expect_shape(call.name(), "group indices", call[2], {rows.dim(0), call.ranked(2, 2).dim(1)});
  expect_shape(call.name(), "bias", call.optional(3), {matrices.dim(0), matrices.dim(2)});
  const Tensor groups = check_indices(call.title(), call[2], 0, matrices.dim(0));
  const Shape shape{groups.dim(0), groups.dim(1), matrices.dim(2)};
  Tensor product;
  if (groups.elements() <= matrices.dim(0)) {
    const Tensor vectors = unsqueeze(unsqueeze(rows, 1), 1);
    product = reshape(matmul(call.name(), vectors, take_unchecked(matrices, 0, groups)), shape);
  } else {
    const Tensor by_every_group = transpose(matmul(call.name(), rows, matrices), 0, 1);
    product = prim::gather(by_every_group, expand(unsqueeze(groups, 2), shape), 1);
  }
  return call.has(3) ? product + take_unchecked(call[3], 0, groups) : product;
}

Values normalize_batch(Call& call) {
  if (!call.flag("spatial", true)) Call::refuse("spatial", "0");
  if (call.opset() < 14 && (call.wants(1) || (call.opset() < 7 && !call.flag("is_test")))) {
    throw UsageError("its training mode is not supported before opset 14");
  }
  const Tensor x = call[0].rank() == 1 ? unsqueeze(call.widened(0), 1) : call.widened(0);
  const auto wide = [&](size_t input) { return cast(call.widened(input), x.dtype()); };
  const auto finished = [&](const Tensor& y) { return result_as(reshape(y, call[0].shape()), call[0].dtype()); };
  const Tensor weight = wide(1);
  const Tensor bias = wide(2);
  const RunningStatistics running{wide(3), wide(4)};
  const Tensor y = batch_norm_inference(x, weight, bias, running, epsilon_of(call));
  if (!call.flag("training_mode")) return {finished(y)};

  const std::vector<int> dims = dims_off_channels(x);
  const RunningStatistics own{mean(x, dims, false), variance(x, dims, false, 0)};
  const Tensor kept = parameter(x, call.number("momentum", 0.9F));
  const auto blend = [&](const Tensor& old, const Tensor& now) {
    return result_as(old * kept + now * (1.0 - kept), call[3].dtype());
  };
  return {finished(batch_norm_inference(x, weight, bias, own, epsilon_of(call))), blend(running.mean, own.mean),
          blend(running.variance, own.variance)};
}

/// `x * scale + bias`, where the two broadcast and the bias may be absent.
Value scale_and_shift(const Call& call, const Tensor& x, DType dtype) {
  const auto spread = [&](size_t input) { return expand(cast(call.widened(input), x.dtype()), x.shape()); };
  const Tensor scaled = x * spread(1);
  return result_as(call.has(2) ? scaled + spread(2) : scaled, dtype);
}

Values normalize_layer(Call& call) {
  const Tensor x = stashed(call);
  const auto [y, statistics] =
      layer_norm(x, {x.shape().begin() + call.axis(-1), x.shape().end()}, {}, {}, epsilon_of(call));
  const DType kept = call.dtype("stash_type", DType::F32);
  return {scale_and_shift(call, y, call[0].dtype()), cast(statistics.mean, kept),
          cast(statistics.inverse_deviation, kept)};
}

Values normalize_by_root_mean_square(Call& call) {
  const Tensor x = stashed(call);
  const Tensor squares = mean(x * x, dims_between(call.axis(-1), x.rank()), true);
  const Tensor inverse = 1.0 / sqrt(squares + parameter(x, epsilon_of(call)));
  return {scale_and_shift(call, x * inverse, call[1].dtype()), inverse};
}

Tensor normalize_groups(const Call& call, int64_t groups) {
  const Tensor x = stashed(call);
  // Opset 18 gave the parameters by group.
  const auto by_channel = [&](const Tensor& given) {
    Tensor wide = cast(given, x.dtype());
    if (groups < 1 || given.shape() != Shape{groups} || x.rank() < 2) return wide;
    return flatten(expand(unsqueeze(wide, 1), {groups, x.dim(1) / groups}));
  };
  const Tensor weight = by_channel(call[1]);
  return cast(group_norm(x, groups, weight, by_channel(call[2]), epsilon_of(call)).output, call[0].dtype());
}

Tensor normalize_length(Call& call) {
  const int64_t order = call.integer("p", 2);
  if (order != 1 && order != 2) Call::refuse("p", std::to_string(order));
  const Tensor length = vector_norm(call[0], {call.axis(-1)}, true, static_cast<double>(order));
  const Tensor nothing = constant(length, 0);
  return where(equal(length, nothing), nothing, call[0] / length);
}

Tensor standardize(Call& call) {
  const Tensor& x = call[0];
  const Integers axes = call.integers("axes", Integers{0, 2, 3});
  const std::vector<int> dims = axes.empty() ? dims_between(0, x.rank()) : normalize_axes(axes, x.rank());
  const Tensor centred = x - mean(x, dims, true);
  return centred / (sqrt(variance(x, dims, true, 0)) + call.parameter("epsilon", 1e-9));
}

Tensor likelihood_loss(const Call& call, const Tensor& logarithms) {
  const auto reduction = call.choice<Reduction>(
      "reduction", {{"mean", Reduction::Mean}, {"sum", Reduction::Sum}, {"none", Reduction::None}});
  if (!is_integer(call[1].dtype())) throw UsageError("its targets {} must be integers", call[1]);
  return nll_loss({logarithms, cast(call[1], DType::I64), call.optional(2), reduction,
                   call.integer("ignore_index", INT64_MIN)})
      .loss;
}

Values cross_entropy(Call& call) {
  const Tensor logarithms = log_softmax(call[0], 1);
  return {likelihood_loss(call, logarithms), logarithms};
}

constexpr Operator kOperators[] = {
    {"MatMul", 2, "", plain_product},
    {"Gemm", 3, "alpha beta broadcast transA transB", general_product},
    {"GroupedMatMul", 4, "transB", grouped_product},
    {"BatchNormalization", 5, "epsilon is_test momentum spatial training_mode", normalize_batch, Types::Plain},
    {"LayerNormalization", 3, "axis epsilon stash_type", normalize_layer, Types::Plain},
    {"RMSNormalization", 2, "axis epsilon stash_type", normalize_by_root_mean_square, Types::Plain},
    // ONNX Runtime has put this one of its own into the standard domain.
    {"SimplifiedLayerNormalization", 2, "axis epsilon stash_type", normalize_by_root_mean_square, Types::Plain},
    {"GroupNormalization", 3, "epsilon num_groups stash_type",
     [](Call& call) { return normalize_groups(call, call.integer("num_groups")); }},
    {"InstanceNormalization", 3, "epsilon",
     [](Call& call) { return normalize_groups(call, call[0].rank() < 2 ? Size(1) : call[0].dim(1)); }},
    {"LpNormalization", 1, "axis p", normalize_length},
    {"MeanVarianceNormalization", 1, "axes epsilon", standardize},
    {"NegativeLogLikelihoodLoss", 3, "ignore_index reduction",
     [](Call& call) { return likelihood_loss(call, call[0]); }},
    {"SoftmaxCrossEntropyLoss", 3, "ignore_index reduction", cross_entropy},
};

}  // namespace

Operators layer_operators() { return kOperators; }

}  // namespace tenun::onnx
