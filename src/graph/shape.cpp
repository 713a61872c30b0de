#include "graph/shape.h"

#include <algorithm>
#include <numeric>

#include "platform/error.h"
#include "platform/overflow.h"

namespace tenun {

Size element_count(const Shape& shape) {
  int64_t span = 1;
  Size count = 1;
  for (const Size size : shape) {
    if (size < 0) throw UsageError("the shape {} has a negative size", shape);
    if (multiply_overflows(span, std::max<int64_t>(size.present(), 1), span) || span > kMaxElements) {
      throw UsageError("the shape {} has more than 2^56 elements", shape);
    }
    count *= size;
  }
  return count;
}

bool is_symbolic(const Sizes& sizes) { return std::ranges::any_of(sizes, &Size::is_symbolic); }

Layout row_major(size_t rank) {
  Layout layout(rank);
  std::iota(layout.begin(), layout.end(), 0);
  return layout;
}

Strides strides_of(const Shape& shape, const Layout& layout) {
  Strides strides(shape.size());
  Size stride = 1;
  for (size_t place = layout.size(); place-- > 0;) {
    strides[layout[place]] = stride;
    stride *= std::max<Size>(shape[layout[place]], 1);
  }
  return strides;
}

Strides row_major_strides(const Shape& shape) {
  Strides strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;) strides[dim - 1] = strides[dim] * std::max<Size>(shape[dim], 1);
  return strides;
}

bool is_row_major(const Shape& shape, const Layout& layout) {
  int previous = -1;
  for (const int dim : layout) {
    if (shape[dim] == 1) continue;
    if (dim < previous) return false;
    previous = dim;
  }
  return true;
}

bool advance(Sizes& position, const Shape& shape) {
  for (size_t dim = shape.size(); dim-- > 0;) {
    if (++position[dim] < shape[dim]) return true;
    position[dim] = 0;
  }
  return false;
}

Size offset_of(const Sizes& position, const Strides& strides) {
  return std::inner_product(strides.begin(), strides.end(), position.begin(), Size());
}

}  // namespace tenun
