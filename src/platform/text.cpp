// The one file that compiles fmt's implementation.
#define FMT_HEADER_ONLY
#include "platform/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tenun {

std::string to_text(const std::vector<int64_t>& numbers) { return fmt::format("[{}]", fmt::join(numbers, ",")); }
std::string to_text(const std::vector<int>& numbers) { return fmt::format("[{}]", fmt::join(numbers, ",")); }

std::string detail::format_erased(std::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

}  // namespace tenun
