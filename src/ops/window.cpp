#include "ops/window.h"

#include <algorithm>

#include "platform/error.h"

namespace tenun::ops {

void Window::check(std::string_view name) const {
  if (size < 1 || stride < 1 || dilation < 1 || padding < 0) {
    throw UsageError(
        "{}: the kernel size {}, stride {} and dilation {} must be positive, and the padding {} at least 0", name, size,
        stride, dilation, padding);
  }
  if (std::max<Size>({size, stride, dilation, padding}) > INT32_MAX) {
    throw UsageError("{}: the kernel size {}, stride {}, dilation {} and padding {} must be below 2^31", name, size,
                     stride, dilation, padding);
  }
}

Size Window::count(std::string_view name, const Shape& input, int dim, bool ceil) const {
  check(name);
  const Size room = input[dim] + 2 * padding - span();
  Size last = ceil ? ceil_div(room, stride) : floor_div(room, stride);
  if (ceil && last * stride >= input[dim] + padding) --last;
  if (last < 0) {
    throw UsageError(
        "{}: a kernel that spans {} does not fit dimension {} of the shape {} with padding {}. Use a larger input, "
        "more "
        "padding or a smaller kernel.",
        name, span(), dim, input, padding);
  }
  return last + 1;
}

Affine Window::map(int window, int tap, int indices) const {
  Affine position{Sizes(indices), -padding};
  position.coefficients[window] = stride;
  position.coefficients[tap] = dilation;
  return position;
}

}  // namespace tenun::ops
