#include "ops/normalization.h"

#include <algorithm>

#include "ops/arithmetic.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/statistics.h"
#include "platform/error.h"

namespace tenun::ops {
namespace {

struct Parameter {
  std::string_view role;
  const Tensor& value;
};

/// Checks a norm's parameters against its input and `shape`. Returns their type, which is that of the statistics too.
DType check_parameters(std::string_view name, const Tensor& input, const Shape& shape,
                       std::initializer_list<Parameter> parameters) {
  expect_float(name, "input", input);
  const DType wide = arithmetic_type(input.dtype());
  const auto is_wide = [&](const Parameter& given) { return given.value && given.value.dtype() == wide; };
  const DType dtype = std::ranges::any_of(parameters, is_wide) ? wide : input.dtype();
  for (const auto& [role, value] : parameters) {
    if (value && value.shape() != shape) {
      throw UsageError("{}: the {} is {}, but the input {} needs the shape {}. Check the layer's number of features.",
                       name, role, value, input, shape);
    }
    expect_dtype(name, role, value, dtype);
  }
  return dtype;
}

Shape channels_of(std::string_view name, const Tensor& input) {
  if (input.rank() < 2) throw UsageError("{}: the input {} must be [batch, channels, ...]", name, input);
  return {input.dim(1)};
}

double count_of(const Tensor& x, const std::vector<int>& dims) {
  double count = 1;
  for (const int dim : dims) count *= static_cast<double>(x.dim(dim));
  return count;
}

Tensor inverse_deviation(const Tensor& variance, double epsilon) {
  return 1.0 / sqrt(variance + parameter(variance, epsilon));
}

Tensor weighted(const Tensor& x, const Tensor& weight) { return weight ? x * widen(weight) : x; }

Tensor centre_channels(const Tensor& x, const Tensor& mean) { return x - per_channel(mean, x.shape()); }

Tensor scale_channels(const Tensor& centred, const Tensor& scale, const Tensor& bias) {
  const Tensor scaled = centred * per_channel(scale, centred.shape());
  return bias ? scaled + per_channel(widen(bias), centred.shape()) : scaled;
}

/// The statistics are wide; `dtype` is that of the parameters. If `training`, they depend on the input.
LayerGradients batch_norm_backward(const Tensor& gradient, const Tensor& input, const Tensor& weight,
                                   const Statistics& statistics, DType dtype, bool training, Wanted wanted) {
  expect_type("batch_norm_backward", "gradient", gradient, input.type());
  const Tensor& inverse = statistics.inverse_deviation;
  const std::vector<int> dims = dims_off_channels(input);
  const Tensor dy = widen(gradient);
  const Tensor centred = centre_channels(widen(input), statistics.mean);
  const Tensor bias_gradient = sum(dy, dims, false);
  const Tensor weight_gradient = sum(dy * centred, dims, false) * inverse;
  LayerGradients result;
  if (wanted.input) {
    Tensor residual = dy;
    if (training) {
      const double count = count_of(input, dims);
      const Tensor slope = weight_gradient * inverse / count;
      residual = centre_channels(dy, bias_gradient / count) - scale_channels(centred, slope, {});
    }
    result.input = cast(scale_channels(residual, weighted(inverse, weight), {}), input.dtype());
  }
  if (wanted.weight) result.weight = cast(weight_gradient, dtype);
  if (wanted.bias) result.bias = cast(bias_gradient, dtype);
  return result;
}

/// How a layer or group norm sees its input: as `shape`, normalised over the dimensions from `first` on.
struct Rows {
  std::string_view name;
  Shape shape;
  int first;
  Shape parameters;  ///< As they are given.
  Shape broadcast;   ///< The parameters again, as they broadcast to `shape`.
  Shape statistics;  ///< As they are returned.

  std::vector<int> dims() const { return dims_between(first, static_cast<int>(shape.size())); }
  Tensor spread_parameter(const Tensor& x) const { return reshape(widen(x), broadcast); }

  Tensor spread_statistic(const Tensor& x) const {
    Shape kept = statistics;
    kept.resize(shape.size(), 1);
    return reshape(widen(x), std::move(kept));
  }
};

Rows layer_rows(const Tensor& input, const Shape& shape) {
  const int first = input.rank() - static_cast<int>(shape.size());
  if (shape.empty() || first < 0 || !std::equal(shape.begin(), shape.end(), input.shape().begin() + first)) {
    throw UsageError("layer_norm: the input {} must end in the normalised shape {}, of one dimension or more", input,
                     shape);
  }
  Shape statistics = input.shape();
  std::fill(statistics.begin() + first, statistics.end(), 1);
  return {"layer_norm", input.shape(), first, shape, shape, std::move(statistics)};
}

Rows group_rows(const Tensor& input, int64_t groups) {
  const Shape channels = channels_of("group_norm", input);
  if (groups < 1 || channels[0] % groups != 0) {
    throw UsageError("group_norm: the {} channels of {} cannot be split into {} groups", channels[0], input, groups);
  }
  Shape shape = input.shape();
  shape[1] /= groups;
  shape.insert(shape.begin() + 1, groups);
  Shape broadcast{groups, shape[2]};
  broadcast.resize(input.rank(), 1);
  return {"group_norm", std::move(shape), 2, channels, std::move(broadcast), {input.dim(0), groups}};
}

Normalized normalize(const Rows& rows, const Tensor& input, const Tensor& weight, const Tensor& bias, double epsilon) {
  const DType dtype = check_parameters(rows.name, input, rows.parameters, {{"weight", weight}, {"bias", bias}});
  const Tensor x = reshape(widen(input), rows.shape);
  const Tensor mean = ops::mean(x, rows.dims(), true);
  const Tensor centred = x - mean;
  const Tensor inverse = inverse_deviation(ops::mean(centred * centred, rows.dims(), true), epsilon);
  Tensor y = centred * inverse;
  if (weight) y = y * rows.spread_parameter(weight);
  if (bias) y = y + rows.spread_parameter(bias);
  return {reshape(cast(y, input.dtype()), input.shape()),
          {reshape(cast(mean, dtype), rows.statistics), reshape(cast(inverse, dtype), rows.statistics)}};
}

LayerGradients normalize_backward(const Rows& rows, const Tensor& gradient, const Tensor& input, const Tensor& weight,
                                  const Statistics& statistics, Wanted wanted) {
  check_parameters(rows.name, input, rows.parameters, {{"weight", weight}});
  expect_type(rows.name, "gradient", gradient, input.type());
  const Tensor dy = reshape(widen(gradient), rows.shape);
  const Tensor inverse = rows.spread_statistic(statistics.inverse_deviation);
  const Tensor standard = (reshape(widen(input), rows.shape) - rows.spread_statistic(statistics.mean)) * inverse;
  const auto parameter_gradient = [&](const Tensor& terms) {
    return reshape(cast(sum_to(terms, rows.broadcast), statistics.mean.dtype()), rows.parameters);
  };
  LayerGradients result;
  if (wanted.input) {
    const Tensor inner = weight ? dy * rows.spread_parameter(weight) : dy;
    const Tensor level = ops::mean(inner, rows.dims(), true);
    const Tensor slope = ops::mean(inner * standard, rows.dims(), true);
    result.input = reshape(cast((inner - level - standard * slope) * inverse, input.dtype()), input.shape());
  }
  if (wanted.weight) result.weight = parameter_gradient(dy * standard);
  if (wanted.bias) result.bias = parameter_gradient(dy);
  return result;
}

DType check_batch_norm(const Tensor& input, const Tensor& weight, const Tensor& bias, const RunningStatistics& running,
                       bool training) {
  if (static_cast<bool>(running.mean) != static_cast<bool>(running.variance) || (!training && !running.mean)) {
    throw UsageError("batch_norm: give both the running mean and the running variance; only training can do without");
  }
  return check_parameters(
      "batch_norm", input, channels_of("batch_norm", input),
      {{"weight", weight}, {"bias", bias}, {"running mean", running.mean}, {"running variance", running.variance}});
}

}  // namespace

Normalized batch_norm_training(const Tensor& input, const Tensor& weight, const Tensor& bias,
                               RunningStatistics& running, double momentum, double epsilon) {
  const DType dtype = check_batch_norm(input, weight, bias, running, true);
  if (input.elements() == 0) throw UsageError("batch_norm: cannot take statistics of the empty input {}", input);
  const std::vector<int> dims = dims_off_channels(input);
  const double count = count_of(input, dims);
  const Tensor x = widen(input);
  const Tensor mean = ops::mean(x, dims, false);
  const Tensor centred = centre_channels(x, mean);
  const Tensor squares = sum(centred * centred, dims, false);
  const Tensor inverse = inverse_deviation(squares / count, epsilon);
  if (running.mean) {
    const Tensor rate = parameter(x, momentum);
    const Tensor rest = parameter(x, 1 - momentum);
    const auto blend = [&](const Tensor& old, const Tensor& now) {
      return cast(widen(old) * rest + now * rate, dtype);
    };
    running = {blend(running.mean, mean), blend(running.variance, squares / (count - 1))};
  }
  return {cast(scale_channels(centred, weighted(inverse, weight), bias), input.dtype()),
          {cast(mean, dtype), cast(inverse, dtype)}};
}

LayerGradients batch_norm_training_backward(const Tensor& gradient, const Tensor& input, const Tensor& weight,
                                            const Statistics& statistics, Wanted wanted) {
  const auto& [mean, inverse] = statistics;
  if (!mean || !inverse) throw UsageError("batch_norm_backward: training needs the statistics of the forward pass");
  const DType dtype = check_parameters("batch_norm_backward", input, channels_of("batch_norm_backward", input),
                                       {{"weight", weight}, {"mean", mean}, {"inverse deviation", inverse}});
  return batch_norm_backward(gradient, input, weight, {widen(mean), widen(inverse)}, dtype, true, wanted);
}

Tensor batch_norm_inference(const Tensor& input, const Tensor& weight, const Tensor& bias,
                            const RunningStatistics& running, double epsilon) {
  check_batch_norm(input, weight, bias, running, false);
  const Tensor scale = weighted(inverse_deviation(widen(running.variance), epsilon), weight);
  return cast(scale_channels(centre_channels(widen(input), widen(running.mean)), scale, bias), input.dtype());
}

LayerGradients batch_norm_inference_backward(const Tensor& gradient, const Tensor& input, const Tensor& weight,
                                             const RunningStatistics& running, double epsilon, Wanted wanted) {
  const DType dtype = check_batch_norm(input, weight, {}, running, false);
  const Statistics statistics{widen(running.mean), inverse_deviation(widen(running.variance), epsilon)};
  return batch_norm_backward(gradient, input, weight, statistics, dtype, false, wanted);
}

Normalized layer_norm(const Tensor& input, const Shape& shape, const Tensor& weight, const Tensor& bias,
                      double epsilon) {
  return normalize(layer_rows(input, shape), input, weight, bias, epsilon);
}

LayerGradients layer_norm_backward(const Tensor& gradient, const Tensor& input, const Shape& shape,
                                   const Tensor& weight, const Statistics& statistics, Wanted wanted) {
  return normalize_backward(layer_rows(input, shape), gradient, input, weight, statistics, wanted);
}

Normalized group_norm(const Tensor& input, int64_t groups, const Tensor& weight, const Tensor& bias, double epsilon) {
  return normalize(group_rows(input, groups), input, weight, bias, epsilon);
}

LayerGradients group_norm_backward(const Tensor& gradient, const Tensor& input, int64_t groups, const Tensor& weight,
                                   const Statistics& statistics, Wanted wanted) {
  return normalize_backward(group_rows(input, groups), gradient, input, weight, statistics, wanted);
}

std::pair<Tensor, Tensor> weight_norm_backward(const Tensor& gradient, const Tensor& direction, const Tensor& length,
                                               const Tensor& norms) {
  const Tensor dy = widen(gradient);
  const Tensor norm = widen(norms);
  const Tensor unit = widen(direction) / norm;
  const Tensor along = sum_to(dy * unit, length.shape());
  const Tensor across = dy - unit * along;
  return {cast(across * (widen(length) / norm), direction.dtype()), cast(along, length.dtype())};
}

}  // namespace tenun::ops
