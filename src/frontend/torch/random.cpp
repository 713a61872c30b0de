// Random fills. PyTorch's factories (`rand`, `randn`, `randint` and the rest) allocate a tensor and call these.

#include "ops/random.h"

#include <ATen/ops/randperm.h>

#include <cmath>

#include "frontend/torch/call.h"
#include "frontend/torch/generator.h"
#include "frontend/torch/numbers.h"
#include "ops/distributions.h"
#include "ops/movement.h"
#include "ops/primitives.h"

namespace tenun::bridge {
namespace {

ValueType type_of(const at::Tensor& tensor) { return {to_dtype(tensor.scalar_type()), to_sizes(tensor.sizes())}; }

/// The type of `self`, if it is a float and `options_are_valid`. What is not valid is left for PyTorch to refuse.
ValueType float_type(const Call& call, bool options_are_valid) {
  if (!call.tensor(0).is_floating_point() || !options_are_valid) throw Unsupported();
  return type_of(call.tensor(0));
}

/// Reserves the draws for `self` from the generator, which is the last argument.
ops::RandomStream draws(const Call& call) { return reserve_random(call[call.size() - 1], call.tensor(0).numel()); }

void uniform(Call& call) {
  const double least = call.real(1);
  const double limit = call.real(2);
  const ValueType type = float_type(call, least <= limit && std::isfinite(limit - least));
  for (const double number : {least, limit, limit - least}) to_element(number, type.dtype);
  call.give(ops::random_uniform(draws(call), type, least, limit));
}

void normal(Call& call) {
  const ValueType type = float_type(call, call.real(2) >= 0);
  call.give(ops::random_normal(draws(call), type, call.real(1), call.real(2)));
}

void exponential(Call& call) {
  const ValueType type = float_type(call, call.real(1) > 0);
  call.give(ops::random_exponential(draws(call), type, call.real(1)));
}

double probability(const Call& call) {
  const double p = call.real(1);
  if (!(p >= 0 && p <= 1)) throw UsageError("the probability must be from 0 to 1");
  return p;
}

void bernoulli_number(Call& call) {
  const ValueType type = type_of(call.tensor(0));
  const double p = probability(call);
  call.give(prim::cast(ops::random_bools(draws(call), type.shape, p), type.dtype));
}

void bernoulli_tensor(Call& call) {
  const ValueType type = type_of(call.tensor(0));
  const at::Tensor& p = call.tensor(1);
  if (!p.is_floating_point()) throw Unsupported();
  const Tensor probabilities = p.is_cpu() ? upload(p) : read(p);
  call.give(prim::cast(ops::random_bools(draws(call), type.shape, probabilities), type.dtype));
}

/// The greatest whole number up to which a type holds them all.
int64_t greatest_whole(DType dtype) {
  switch (dtype) {
    case DType::F16: return int64_t{1} << 11;
    case DType::BF16: return int64_t{1} << 8;
    case DType::F32: return int64_t{1} << 24;
    case DType::F64: return int64_t{1} << 53;
    default: return Scalar::highest(computable(dtype)).to_integer();
  }
}

/// Takes `from` and `to`, only `to`, or neither.
void random_integers(Call& call) {
  const ValueType type = type_of(call.tensor(0));
  const int64_t most = greatest_whole(type.dtype);
  const int64_t fewest = is_float(type.dtype) ? -most : Scalar::lowest(type.dtype).to_integer();
  const size_t to = call.size() - 2;
  const bool has_to = to > 0 && call.has(to);
  const int64_t least = to == 2 ? call.integer(1) : 0;
  if (has_to && call.integer(to) <= least) throw UsageError("'from' must be less than 'to'");
  const int64_t greatest = has_to ? call.integer(to) - 1 : most;
  const uint64_t count = static_cast<uint64_t>(greatest) - static_cast<uint64_t>(least) + 1;
  if (least < fewest || least > greatest || greatest > most || count == 0) throw Unsupported();
  call.give(ops::random_integers(draws(call), type, least, count));
}

/// A shuffle is sequential, so the host makes it.
void randperm(Call& call) {
  const at::TensorOptions options(call.destination()->scalar_type());
  call.give(read(adopt(at::randperm(call.integer(0), draw_host_generator(call[1]), options))));
}

void dropout(Call& call) {
  const at::Tensor& input = call.tensor(0);
  const ValueType type = float_type(call, true);
  const double kept_share = !call.has(2) || call.flag(2) ? 1 - probability(call) : 1;
  const Tensor kept = ops::random_bools(reserve_random({}, input.numel()), type.shape, kept_share);
  call.give_like(ops::scale_kept(read(input), kept, kept_share == 0 ? 0 : 1 / kept_share), input);
  call.give_like(kept, input);
}

void dropout_backward(Call& call) {
  const at::Tensor& gradient = call.tensor(0);
  float_type(call, call.tensor(1).scalar_type() == at::kBool && call.tensor(1).sizes() == gradient.sizes());
  const Tensor kept = call.value(1);
  call.give_like(ops::scale_kept(read(gradient), kept, call.real(2)), gradient);
}

void log_normal(Call& call) {
  const ValueType type = float_type(call, call.real(2) > 0);
  call.give(ops::random_log_normal(draws(call), type, call.real(1), call.real(2)));
}

void cauchy(Call& call) {
  const ValueType type = float_type(call, call.real(2) > 0);
  call.give(ops::random_cauchy(draws(call), type, call.real(1), call.real(2)));
}

void geometric(Call& call) {
  const ValueType type = type_of(call.tensor(0));
  if (computable(type.dtype) == DType::Bool || !(call.real(1) > 0 && call.real(1) < 1)) throw Unsupported();
  call.give(ops::random_geometric(draws(call), type, call.real(1)));
}

/// The mean, the deviation or both are tensors, of which the first gives the type.
void normal_of_tensors(Call& call) {
  const DType dtype = type_of(call.tensor(call[0].isTensor() ? 0 : 1)).dtype;
  if (!is_float(dtype) || (!call[1].isTensor() && !(call.real(1) >= 0))) throw Unsupported();
  const auto operand = [&](size_t position) {
    if (!call[position].isTensor()) return prim::parameter(to_element(call.real(position), dtype));
    return is_on_device(call.tensor(position)) ? prim::cast(call.value(position), dtype) : throw Unsupported();
  };
  const Tensor mean = operand(0);
  const Tensor deviation = operand(1);
  const Shape shape = ops::broadcast_shape("normal", mean.shape(), deviation.shape());
  call.give(ops::random_normal(reserve_random(call[2], element_count(shape)), shape, mean, deviation));
}

template <auto kDraw>
void from_concentration(Call& call) {
  const Tensor concentration = call.value(0);
  float_type(call, !is_half(concentration.dtype()));
  call.give(kDraw(reserve_random(call[1], concentration.elements() * ops::kGammaDraws), concentration));
}

void multinomial(Call& call) {
  const Tensor weights = call.value(0);
  const int64_t count = call.integer(1);
  const bool replaces = call.flag(2) && count > 1;
  float_type(call, (weights.rank() == 1 || weights.rank() == 2) && weights.elements() > 0 && count > 0 &&
                       (replaces || count <= weights.dim(-1)));
  const int64_t counters = replaces ? element_count({weights.elements() / weights.dim(-1), count}) : weights.elements();
  call.give(ops::random_categories(reserve_random(call[3], counters), weights, count, replaces));
}

const Operators kOperators = {
    {"uniform_", uniform},
    {"normal_", normal},
    {"exponential_", exponential},
    {"bernoulli_.float", bernoulli_number},
    {"bernoulli_.Tensor", bernoulli_tensor},
    {"random_ random_.to random_.from", random_integers},
    {"randperm.generator_out", randperm},
    {"native_dropout", dropout},
    {"native_dropout_backward", dropout_backward},
    {"log_normal_", log_normal},
    {"cauchy_", cauchy},
    {"geometric_", geometric},
    {"normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor", normal_of_tensors},
    {"_standard_gamma", from_concentration<ops::random_gamma>},
    {"_sample_dirichlet", from_concentration<ops::random_dirichlet>},
    {"multinomial", multinomial},
};

}  // namespace
}  // namespace tenun::bridge
