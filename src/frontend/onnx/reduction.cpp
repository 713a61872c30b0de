#include <cmath>

#include "frontend/onnx/operators.h"
#include "ops/einsum.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/softmax.h"
#include "ops/statistics.h"

namespace tenun::onnx {
namespace {

using namespace ops;

using Dims = const std::vector<int>&;
using Reducer = Tensor (*)(const Tensor&, Dims, bool);

template <Reducer kReducer>
Tensor reduced(Call& call) {
  const Integers axes = call.list("axes", 1).value_or(Integers());
  const bool all = axes.empty() && !call.flag("noop_with_empty_axes");
  const int rank = call[0].rank();
  return kReducer(call[0], all ? row_major(rank) : normalize_axes(axes, rank), call.flag("keepdims", true));
}

template <Aggregate kAggregate>
Tensor aggregated(const Tensor& x, Dims dims, bool keep) {
  return reduce(kAggregate, x, dims, keep);
}

/// Lets a reduction that needs floats take integers too.
template <Reducer kReducer>
Tensor in_floats(const Tensor& x, Dims dims, bool keep) {
  return cast(kReducer(is_float(x.dtype()) ? x : cast(x, DType::F64), dims, keep), x.dtype());
}

/// The sum of integers may not fit their type, where their mean does.
Tensor wide_mean(const Tensor& x, Dims dims, bool keep) {
  return cast(mean(is_float(x.dtype()) || size_of(x.dtype()) == 8 ? x : cast(x, DType::I64), dims, keep), x.dtype());
}

Tensor sum_of_magnitudes(const Tensor& x, Dims dims, bool keep) { return sum(abs(x), dims, keep); }
Tensor sum_of_squares(const Tensor& x, Dims dims, bool keep) { return sum(x * x, dims, keep); }
Tensor length(const Tensor& x, Dims dims, bool keep) { return sqrt(sum_of_squares(x, dims, keep)); }
Tensor log_of_sum(const Tensor& x, Dims dims, bool keep) { return log(sum(x, dims, keep)); }

Tensor log_sum_of_powers(const Tensor& x, Dims dims, bool keep) {
  const Tensor greatest = reduce(Aggregate::Max, x, dims, true);
  const Tensor shift = where(is_equal_to(abs(greatest), HUGE_VAL), constant(x, 0), greatest);
  const Tensor logarithm = log_of_sum(exp(x - shift), dims, keep);
  return logarithm + reshape(shift, logarithm.shape());
}

template <Aggregate kAggregate>
Tensor extreme_position(Call& call) {
  const int dim = call.axis(0);
  if (call[0].dim(dim) == 0) throw UsageError("dimension {} of {} is empty", dim, call[0]);
  const bool last = call.flag("select_last_index");
  const Tensor place =
      find_extreme(kAggregate, last ? flip(call[0], dim) : call[0], {dim}, call.flag("keepdims", true)).position;
  return last ? size_parameter(call[0].dim(dim) - 1) - place : place;
}

template <Aggregate kAggregate>
Tensor running(Call& call) {
  const int dim = normalize_dim("axis", call.read_integer(1), call[0].rank());
  const auto oriented = [&](const Tensor& x) { return call.flag("reverse") ? flip(x, dim) : x; };
  Integers before(call[0].rank());
  before[dim] = call.flag("exclusive") ? 1 : 0;
  const Tensor shifted = prim::pad(oriented(call[0]), call[0].shape(), before, identity(kAggregate, call[0].dtype()));
  return oriented(prim::scan(shifted, dim, kAggregate));
}

Tensor running_log_sum(Call& call) {
  if (!is_float(call[0].dtype())) throw UsageError("it takes floats, and not {}", call[0]);
  return running_log_sum_exp(call[0], call.axis(0));
}

Tensor hardmax(const Tensor& x, int64_t dim) {
  const int along = static_cast<int>(dim);
  const Tensor winner = find_extreme(Aggregate::Max, x, {along}, true).position;
  return cast(equal(winner, positions(DType::I64, x.shape(), along)), x.dtype());
}

/// Before opset 13, a row was all the dimensions from the axis on.
template <Tensor (*kFunction)(const Tensor&, int64_t)>
Tensor by_rows(Call& call) {
  const Tensor& x = call[0];
  if (call.opset() >= 13) return kFunction(x, call.axis(-1));
  const int dim = call.axis(1);
  Shape rows(x.shape().begin(), x.shape().begin() + dim);
  rows.push_back(element_count({x.shape().begin() + dim, x.shape().end()}));
  return reshape(kFunction(reshape(x, std::move(rows)), dim), x.shape());
}

constexpr std::string_view kAxes = "axes keepdims noop_with_empty_axes";

constexpr Operator kOperators[] = {
    {"ReduceSum", 2, kAxes, reduced<aggregated<Aggregate::Sum>>},
    {"ReduceProd", 2, kAxes, reduced<aggregated<Aggregate::Product>>},
    {"ReduceMax", 2, kAxes, reduced<aggregated<Aggregate::Max>>},
    {"ReduceMin", 2, kAxes, reduced<aggregated<Aggregate::Min>>},
    {"ReduceMean", 2, kAxes, reduced<wide_mean>},
    {"ReduceL1", 2, kAxes, reduced<sum_of_magnitudes>},
    {"ReduceSumSquare", 2, kAxes, reduced<sum_of_squares>},
    {"ReduceL2", 2, kAxes, reduced<in_floats<length>>},
    {"ReduceLogSum", 2, kAxes, reduced<in_floats<log_of_sum>>},
    {"ReduceLogSumExp", 2, kAxes, reduced<in_floats<log_sum_of_powers>>},
    {"ArgMax", 1, "axis keepdims select_last_index", extreme_position<Aggregate::Max>},
    {"ArgMin", 1, "axis keepdims select_last_index", extreme_position<Aggregate::Min>},
    {"CumSum", 2, "exclusive reverse", running<Aggregate::Sum>},
    {"CumProd", 2, "exclusive reverse", running<Aggregate::Product>},
    {"LogCumSumExp", 1, "axis", running_log_sum},
    {"Softmax", 1, "axis", by_rows<softmax>},
    {"LogSoftmax", 1, "axis", by_rows<log_softmax>},
    {"Hardmax", 1, "axis", by_rows<hardmax>},
    {"Einsum", kMany, "equation", [](Call& call) { return einsum(call.string("equation"), call.all()); }},
};

}  // namespace

Operators reduction_operators() { return kOperators; }

}  // namespace tenun::onnx
