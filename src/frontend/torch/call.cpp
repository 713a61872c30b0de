#include "frontend/torch/call.h"

#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>

#include <map>
#include <sstream>

#include "ops/complex.h"

namespace tenun::bridge {
namespace {

std::map<std::string, ComplexKernel>& complex_kernels() {
  static std::map<std::string, ComplexKernel> kernels;
  return kernels;
}

}  // namespace

bool Call::has(size_t position) const {
  if (position >= size()) return false;
  const c10::IValue& argument = arguments_[position];
  return argument.isTensor() ? argument.toTensor().defined() : !argument.isNone();
}

const at::Tensor& Call::tensor(size_t position) const {
  static const at::Tensor kUndefined;
  return has(position) ? arguments_[position].toTensor() : kUndefined;
}

std::vector<Tensor> Call::values(size_t position) const {
  std::vector<Tensor> result;
  for (const c10::IValue& element : arguments_[position].toListRef()) result.push_back(read(element.toTensor()));
  return result;
}

double Call::real(size_t position) const {
  const at::Scalar number = arguments_[position].toScalar();
  if (number.isComplex()) throw Unsupported();
  return number.toDouble();
}

Sizes Call::integers(size_t position) const {
  Sizes result;
  if (!has(position)) return result;
  for (const c10::IValue& element : arguments_[position].toListRef()) result.push_back(element.toInt());
  return result;
}

std::vector<bool> Call::flags(size_t position) const {
  std::vector<bool> result;
  for (const c10::IValue& element : arguments_[position].toListRef()) result.push_back(element.toBool());
  return result;
}

DType Call::dtype_or(size_t position, DType otherwise) const {
  return has(position) ? to_dtype(arguments_[position].toScalarType()) : otherwise;
}

void Call::give_parts(const ops::Complex& value, c10::DimVector strides) {
  give(Result{.value = value.real, .strides = std::move(strides), .imaginary = value.imaginary});
}

void Call::give_in_format_of(Tensor value, const at::Tensor& model) {
  Result result{std::move(value)};
  if (result.value && result.value.rank() == model.dim()) {
    const at::DimVector sizes = to_dims(result.value.shape());
    const at::MemoryFormat format = model.suggest_memory_format();
    if (format == at::MemoryFormat::ChannelsLast)
      result.strides = c10::DimVector(c10::get_channels_last_strides_2d(sizes));
    if (format == at::MemoryFormat::ChannelsLast3d)
      result.strides = c10::DimVector(c10::get_channels_last_strides_3d(sizes));
  }
  give(std::move(result));
}

void Call::give_like(Tensor value, const at::Tensor& model) {
  if (model.is_non_overlapping_and_dense()) return give(Result{std::move(value), c10::DimVector(model.strides())});
  give(Result{std::move(value), c10::DimVector(at::infer_dense_strides(model.sizes(), model.strides()))});
}

void check_destination(const at::Tensor& destination, const Call::Result& result, bool resizes) {
  const Tensor& value = result.value;
  if (!is_on_device(destination)) {
    throw UsageError("Expected all tensors to be on the same device, but the result goes to {}", describe(destination));
  }
  const at::ScalarType real_type = to_scalar_type(value.dtype());
  const at::ScalarType type = result.imaginary ? c10::toComplexType(real_type) : real_type;
  const bool same_type = destination.scalar_type() == type;
  if (!same_type && !result.imaginary) to_dtype(destination.scalar_type());
  // Which other types an `out` may have differs from one operator to the next.
  if ((!same_type && !result.converts) || destination.is_neg()) throw Unsupported();
  if (!c10::canCast(type, destination.scalar_type())) {
    throw UsageError("result type {} can't be cast to the desired output type {}", c10::toString(type),
                     c10::toString(destination.scalar_type()));
  }
  if (has_shape(destination, value.shape())) return at::assert_no_internal_overlap(destination);
  if (!resizes) throw UsageError("the result {} does not fit into {}", value, describe(destination));
}

Operators::Operators(std::vector<Entry> entries) { std::ranges::move(entries, std::back_inserter(all())); }

std::vector<Operators::Entry>& Operators::all() {
  static std::vector<Entry> entries;
  return entries;
}

ComplexOperators::ComplexOperators(std::initializer_list<std::pair<std::string, ComplexKernel>> entries) {
  for (const auto& [names, kernel] : entries) {
    std::istringstream words(names);
    for (std::string name; words >> name;) complex_kernels().emplace(name, kernel);
  }
}

ComplexKernel ComplexOperators::find(const std::string& name) {
  const auto found = complex_kernels().find(name);
  return found == complex_kernels().end() ? nullptr : found->second;
}

}  // namespace tenun::bridge
