#include "graph/shape.h"

#include <algorithm>
#include <numeric>

#include "platform/error.h"

namespace tenun {

int64_t element_count(const Shape& shape) {
  int64_t span = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) throw UsageError("the shape {} has a negative size", shape);
    empty = empty || size == 0;
    if (__builtin_mul_overflow(span, std::max<int64_t>(size, 1), &span) || span > kMaxElements) {
      throw UsageError("the shape {} has more than 2^56 elements", shape);
    }
  }
  return empty ? 0 : span;
}

Layout row_major(size_t rank) {
  Layout layout(rank);
  std::iota(layout.begin(), layout.end(), 0);
  return layout;
}

Strides strides_of(const Shape& shape, const Layout& layout) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (size_t place = layout.size(); place-- > 0;) {
    strides[layout[place]] = stride;
    stride *= std::max<int64_t>(shape[layout[place]], 1);
  }
  return strides;
}

Strides row_major_strides(const Shape& shape) { return strides_of(shape, row_major(shape.size())); }

bool is_row_major(const Shape& shape, const Layout& layout) {
  int previous = -1;
  for (const int dim : layout) {
    if (shape[dim] == 1) continue;
    if (dim < previous) return false;
    previous = dim;
  }
  return true;
}

bool advance(std::vector<int64_t>& position, const Shape& shape) {
  for (size_t dim = shape.size(); dim-- > 0;) {
    if (++position[dim] < shape[dim]) return true;
    position[dim] = 0;
  }
  return false;
}

int64_t offset_of(const std::vector<int64_t>& position, const Strides& strides) {
  return std::inner_product(strides.begin(), strides.end(), position.begin(), int64_t{0});
}

}  // namespace tenun
