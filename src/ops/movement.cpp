#include "ops/movement.h"

#include <algorithm>

#include "ops/primitives.h"
#include "platform/error.h"
#include "record/graph_builder.h"

namespace tenun::ops {

int normalize_dim(std::string_view name, int64_t dim, int rank) {
  if (dim < -rank || dim >= rank) throw IndexError("{}: dimension {} is out of range for rank {}", name, dim, rank);
  return static_cast<int>(dim < 0 ? dim + rank : dim);
}

Shape broadcast_shape(std::string_view name, const Shape& a, const Shape& b) {
  Shape result = a.size() < b.size() ? b : a;
  const Shape& shorter = a.size() < b.size() ? a : b;
  auto size = result.end() - std::ssize(shorter);
  for (const Size other : shorter) {
    if (*size == 1) *size = other;
    if (other != 1 && other != *size) {
      throw UsageError("{}: cannot broadcast {} with {}: sizes {} and {} differ", name, a, b, *size, other);
    }
    ++size;
  }
  return result;
}

Tensor reshape(const Tensor& x, Shape shape) {
  if (element_count(shape) != x.elements()) throw UsageError("reshape: {} cannot become {}", x, shape);
  Strides strides = row_major_strides(shape);
  return prim::view(x, std::move(shape), std::move(strides));
}

Tensor flatten_from(const Tensor& x, int first) {
  Shape shape(x.shape().begin(), x.shape().begin() + first);
  shape.push_back(element_count({x.shape().begin() + first, x.shape().end()}));
  return reshape(x, std::move(shape));
}

Tensor expand(const Tensor& x, const Shape& shape) {
  if (shape == x.shape()) return x;
  if (broadcast_shape("expand", x.shape(), shape) != shape) throw UsageError("expand: {} cannot become {}", x, shape);
  Strides strides = row_major_strides(x.shape());
  for (int dim = 0; dim < x.rank(); ++dim) {
    if (x.dim(dim) == 1) strides[dim] = 0;
  }
  strides.insert(strides.begin(), shape.size() - strides.size(), 0);
  return prim::view(x, shape, std::move(strides));
}

Tensor permute(const Tensor& x, const std::vector<int>& order) {
  if (!std::ranges::is_permutation(order, row_major(x.rank()))) {
    throw UsageError("permute: {} is no order of the dimensions of {}", order, x);
  }
  const Strides dense = row_major_strides(x.shape());
  Shape shape;
  Strides strides;
  for (const int dim : order) {
    shape.push_back(x.dim(dim));
    strides.push_back(dense[dim]);
  }
  return prim::view(x, std::move(shape), std::move(strides));
}

Tensor transpose(const Tensor& x, int first, int second) {
  std::vector<int> order = row_major(x.rank());
  std::swap(order[normalize_dim("transpose", first, x.rank())], order[normalize_dim("transpose", second, x.rank())]);
  return permute(x, order);
}

Tensor unsqueeze(const Tensor& x, int dim) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + normalize_dim("unsqueeze", dim, x.rank() + 1), 1);
  return reshape(x, std::move(shape));
}

Tensor slice(const Tensor& x, int dim, Size start, Size count, Size step) {
  dim = normalize_dim("slice", dim, x.rank());
  const auto [least, greatest] = affine_range({step}, start, {count});
  if (count > 0 && (least < 0 || greatest >= x.dim(dim))) {
    throw IndexError("slice: positions {} to {} lie outside dimension {} of {}", least, greatest, dim, x);
  }
  Shape shape = x.shape();
  Strides strides = row_major_strides(shape);
  const Size offset = start * strides[dim];
  shape[dim] = count;
  strides[dim] *= step;
  // Also where it takes all of `x`, so that a graph has one structure at all sizes.
  return GraphBuilder::record({Op::View, {x.dtype(), std::move(shape)}, {}, Placement{std::move(strides), offset}},
                              {&x});
}

Tensor select(const Tensor& x, int dim, Size position) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + normalize_dim("select", dim, x.rank()));
  return reshape(slice(x, dim, position, 1), std::move(shape));
}

Tensor concatenate(const std::vector<Tensor>& parts, int dim) {
  if (parts.empty()) throw UsageError("concatenate: needs at least one tensor");
  if (parts.size() == 1) return parts[0];
  dim = normalize_dim("concatenate", dim, parts[0].rank());
  ValueType type = parts[0].type();
  Size total = 0;
  for (const Tensor& part : parts) {
    if (part.rank() > dim) type.shape[dim] = part.dim(dim);
    if (part.type() != type) throw UsageError("concatenate: cannot join {} and {} along {}", parts[0], part, dim);
    total += part.dim(dim);
  }
  type.shape[dim] = total;
  const Strides strides = row_major_strides(type.shape);
  Tensor result = prim::blank(type);
  Size start = 0;
  for (const Tensor& part : parts) {
    result = prim::update(result, part, strides, start * strides[dim]);
    start += part.dim(dim);
  }
  return result;
}

Tensor flip(const Tensor& x, int dim) {
  const int64_t size = x.dim(normalize_dim("flip", dim, x.rank()));
  return slice(x, dim, size - 1, size, -1);
}

Tensor roll(const Tensor& x, int dim, Size shift) {
  const int64_t size = x.dim(normalize_dim("roll", dim, x.rank()));
  if (size == 0) return x;
  const Size wrapped = shift - floor_div(shift, size) * size;
  return concatenate({slice(x, dim, size - wrapped, wrapped), slice(x, dim, 0, size - wrapped)}, dim);
}

}  // namespace tenun::ops
