#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tenun {

/// "[2,3]"
std::string to_text(const std::vector<int64_t>& numbers);
std::string to_text(const std::vector<int>& numbers);

namespace detail {

std::string format_erased(std::string_view pattern, fmt::format_args arguments);

template <typename T>
decltype(auto) printable(const T& value) {
  if constexpr (requires { to_text(value); }) {
    return to_text(value);
  } else {
    return (value);
  }
}

template <typename... Args>
std::string format_printable(std::string_view pattern, const Args&... arguments) {
  return format_erased(pattern, fmt::make_format_args(arguments...));
}

}  // namespace detail

/// fmt::format, which also prints anything that has a `to_text`.
template <typename... Args>
std::string text(std::string_view pattern, const Args&... arguments) {
  return detail::format_printable(pattern, detail::printable(arguments)...);
}

}  // namespace tenun
