#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <algorithm>
#include <optional>

/// For kernels that serve many operators, and so learn about their arguments from schemas and IValues.
namespace tenun::bridge {

inline bool is_declared_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

/// The position of the argument that an operator writes and then returns as `result`.
inline std::optional<size_t> written_argument(const c10::FunctionSchema& schema, const c10::Argument& result) {
  if (!is_declared_written(result)) return std::nullopt;
  const auto found = std::ranges::find_if(schema.arguments(), [&](const c10::Argument& argument) {
    return is_declared_written(argument) && *argument.alias_info() == *result.alias_info();
  });
  if (found == schema.arguments().end()) return std::nullopt;
  return found - schema.arguments().begin();
}

/// `value` with `convert` applied to each defined tensor in it.
template <typename Convert>
c10::IValue map_tensors(const c10::IValue& value, const Convert& convert) {
  if (value.isTensor() && value.toTensor().defined()) return convert(value.toTensor());
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& element : value.toListRef()) list.push_back(map_tensors(element, convert));
  return list;
}

}  // namespace tenun::bridge
