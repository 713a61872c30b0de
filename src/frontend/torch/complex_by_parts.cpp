// Complex operators that are computed by their own real kernels, which thereby also check the arguments. One that only
// moves and adds elements runs once on each part. One that asks only for magnitudes, or for zeros, runs once on those.

#include <ATen/native/TypeProperties.h>

#include "frontend/torch/boxed.h"
#include "frontend/torch/call.h"
#include "frontend/torch/parts.h"
#include "ops/trigonometry.h"

namespace tenun::bridge {
namespace {

using Results = std::vector<Call::Result>;

std::vector<c10::IValue> arguments_of(const Call& call) { return {call.arguments().begin(), call.arguments().end()}; }

Results run(const Kernel& kernel, std::span<const c10::IValue> arguments, const at::Tensor& destination = {}) {
  Call call(arguments, destination.defined() ? &destination : nullptr);
  kernel(call);
  return {call.results().begin(), call.results().end()};
}

/// A call split into one for each part. `roles` has a letter for each leading argument.
///   x  Data: a tensor of the complex type, or a number.
///   p  Data that is promoted to that type: a tensor, or a list of them.
///   t  The type itself, if it is given.
///   -  An index or an option.
class SplitCall {
 public:
  SplitCall(const Call& call, std::string_view roles) : call_(call), roles_(roles), arguments_(arguments_of(call)) {
    at::native::ResultTypeState state;
    const auto promote = [&](const at::Tensor& tensor) {
      state = at::native::update_result_type_state(tensor, state);
      return tensor;
    };
    for (size_t position = 0; position < roles.size(); ++position) {
      if (is_data(position)) map_tensors(call[position], promote);
    }
    const size_t given = roles.find('t');
    type_ = call.has(given) ? call[given].toScalarType() : at::native::result_type(state);
    const at::Tensor* destination = call.destination();
    if (destination != nullptr && destination->scalar_type() != type_) throw Unsupported();
    part_type(type_);
  }

  Results run_on(Part part, const Kernel& real) const {
    std::vector<c10::IValue> arguments = arguments_;
    for (size_t position = 0; position < roles_.size(); ++position) {
      if (roles_[position] == 't') arguments[position] = c10::toRealValueType(type_);
      if (is_data(position)) arguments[position] = part_of_argument(position, part);
    }
    return run(real, arguments, call_.destination() ? part_of(*call_.destination(), part) : at::Tensor());
  }

 private:
  bool is_data(size_t position) const { return roles_[position] == 'x' || roles_[position] == 'p'; }

  c10::IValue part_of_argument(size_t position, Part part) const {
    if (arguments_[position].isScalar()) {
      const c10::complex<double> number = arguments_[position].toScalar().toComplexDouble();
      return part == Part::Real ? number.real() : number.imag();
    }
    return map_tensors(arguments_[position], [&](const at::Tensor& tensor) {
      if (tensor.scalar_type() == type_) return part_of(tensor, part);
      if (roles_[position] != 'p') throw Unsupported();
      return part_of(tensor.to(type_), part);
    });
  }

  const Call& call_;
  std::string_view roles_;
  std::vector<c10::IValue> arguments_;
  at::ScalarType type_;
};

ComplexKernel linear(std::string_view roles) {
  return [roles](Call& call, const Kernel& real) {
    const SplitCall split(call, roles);
    Call::Result result = split.run_on(Part::Real, real).at(0);
    result.imaginary = split.run_on(Part::Imaginary, real).at(0).value;
    call.give(std::move(result));
  };
}

/// For an operator that is linear only if its `reduce` argument, the fifth, names a sum.
void scatter_sum(Call& call, const Kernel& real) {
  if (call.string(4) != "add" && call.string(4) != "sum") throw Unsupported();
  linear("x--x")(call, real);
}

void index_add(Call& call, const Kernel& real) {
  if (call[4].toScalar().isComplex()) throw Unsupported();
  linear("x--x")(call, real);
}

/// The variance is the sum of those of the parts. A second result is the mean.
template <bool kIsDeviation>
void dispersion(Call& call, const Kernel& real) {
  part_type(call.tensor(0).scalar_type());
  const Call without_destination(call.arguments());
  const SplitCall split(without_destination, "x");
  const Results first = split.run_on(Part::Real, real);
  const Results second = split.run_on(Part::Imaginary, real);
  call.give(kIsDeviation ? ops::hypot(first[0].value, second[0].value)
                         : ops::operator+(first[0].value, second[0].value));
  if (first.size() > 1) call.give_parts({first[1].value, second[1].value});
}

/// Runs the real kernel with `measure` of the first argument in its place.
void run_on_measure(Call& call, const Kernel& real, std::vector<c10::IValue> arguments,
                    Tensor (*measure)(const Complex&)) {
  part_type(call.tensor(0).scalar_type());
  arguments[0] = wrap(measure(read_parts(call.tensor(0))));
  for (Call::Result& result : run(real, arguments)) call.give(std::move(result));
}

void on_truth(Call& call, const Kernel& real) { run_on_measure(call, real, arguments_of(call), ops::is_nonzero); }

void vector_norm(Call& call, const Kernel& real) {
  std::vector<c10::IValue> arguments = arguments_of(call);
  if (call.has(4)) arguments[4] = to_scalar_type(part_type(call[4].toScalarType()));
  run_on_measure(call, real, std::move(arguments), ops::abs);
}

const ComplexOperators kOperators = {
    {"cat", linear("p")},
    {"flip roll tril triu gather index_select take index.Tensor masked_select embedding col2im", linear("x")},
    {"reflection_pad1d reflection_pad2d reflection_pad3d", linear("x")},
    {"replication_pad1d replication_pad2d replication_pad3d", linear("x")},
    {"reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward", linear("xx")},
    {"replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward", linear("xx")},
    {"constant_pad_nd put_ _index_put_impl_ masked_scatter_", linear("x-x")},
    {"scatter.src scatter.value scatter_add index_copy index_fill_.int_Scalar index_fill_.int_Tensor", linear("x--x")},
    {"scatter.reduce scatter.value_reduce scatter_reduce.two", scatter_sum},
    {"index_add", index_add},
    {"sum mean", linear("pt")},
    {"sum.dim_IntList mean.dim", linear("p--t")},
    {"cumsum", linear("p-t")},
    {"nan_to_num", linear("x")},
    {"var.correction var_mean.correction", dispersion<false>},
    {"std.correction std_mean.correction", dispersion<true>},
    {"any any.dim any.dims all all.dim all.dims count_nonzero.dim_IntList nonzero nonzero_static", on_truth},
    {"linalg_vector_norm norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype", vector_norm},
};

}  // namespace
}  // namespace tenun::bridge
