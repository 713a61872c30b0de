#include "random_shapes.h"

#include <algorithm>

namespace tenun::test {
namespace {

Shape random_reshape(Dice& dice, int64_t elements) {
  Shape shape;
  for (int64_t dims = dice.between(0, 3); dims > 0; --dims) {
    int64_t size = dice.between(1, 16);
    while (elements % size != 0) --size;
    shape.push_back(size);
    elements /= size;
  }
  shape.insert(shape.begin() + dice.between(0, std::ssize(shape)), elements);
  return shape;
}

void slice(Dice& dice, Part& part, size_t dim) {
  Size& size = part.shape[dim];
  Size& stride = part.placement.strides[dim];
  if (size == 0) return;
  const int64_t start = dice.percent(50) ? 0 : dice.between(0, size / 2);
  const int64_t step = dice.among({1, 1, 1, 2, 3});
  part.placement.offset += start * stride;
  size = dice.between(dice.percent(3) ? 0 : 1, ceil_div(size - start, step));
  stride *= step;
}

void flip(Part& part, size_t dim) {
  Size& stride = part.placement.strides[dim];
  part.placement.offset += stride * std::max<int64_t>(part.shape[dim] - 1, 0);
  stride = -stride;
}

/// Splits a dimension into windows that may overlap.
void unfold(Dice& dice, Part& part) {
  const int64_t dim = dice.between(0, std::ssize(part.shape) - 1);
  if (part.shape[dim] == 0) return;
  const int64_t window = dice.between(1, std::min<int64_t>(part.shape[dim], 4));
  const int64_t step = dice.between(1, 2);
  Strides& strides = part.placement.strides;
  part.shape[dim] = (part.shape[dim] - window) / step + 1;
  part.shape.push_back(window);
  strides.push_back(strides[dim]);
  strides[dim] *= step;
}

Part arbitrary_view(Dice& dice, int64_t elements, int64_t limit) {
  Part part{random_shape(dice, limit), {}};
  int64_t room = elements - 1;
  for (const int64_t size : part.shape) {
    const int64_t stride = dice.between(0, room / std::max<int64_t>(size - 1, 1));
    room -= stride * std::max<int64_t>(size - 1, 0);
    part.placement.strides.push_back(stride);
    if (dice.percent(25)) flip(part, part.placement.strides.size() - 1);
  }
  part.placement.offset += dice.between(0, room);
  return part;
}

Affine sum_of(size_t indices, std::initializer_list<std::pair<size_t, int64_t>> terms, int64_t offset = 0) {
  Affine affine{Sizes(indices), offset};
  for (const auto& [index, coefficient] : terms) affine.coefficients[index] += coefficient;
  return affine;
}

/// Adds an operand each of whose dimensions is one of the form's indices.
void add_plain_operand(Form& form, const std::vector<int>& indices) {
  Shape extents = form.result;
  extents.insert(extents.end(), form.contraction.reduced.begin(), form.contraction.reduced.end());
  Shape& shape = form.operands.emplace_back();
  std::vector<Affine>& map = form.contraction.maps.emplace_back();
  for (const int index : indices) {
    shape.push_back(extents[index]);
    map.push_back(sum_of(extents.size(), {{index, 1}}));
  }
}

void add_operand(Form& form, Shape shape, std::vector<Affine> map) {
  form.operands.push_back(std::move(shape));
  form.contraction.maps.push_back(std::move(map));
}

Form start_form(Shape result, Shape reduced, Aggregate aggregate = Aggregate::Sum) {
  return {std::move(result), {aggregate, std::move(reduced), {}}, {}};
}

Aggregate random_aggregate(Dice& dice) {
  return dice.among({Aggregate::Sum, Aggregate::Sum, Aggregate::Max, Aggregate::Min, Aggregate::Product});
}

/// A size that fills whole tiles, or leaves a tail.
int64_t tiled_size(Dice& dice, int64_t most) {
  if (dice.percent(35)) return std::min<int64_t>(most, 16 * dice.among({1, 2, 3, 4, 4, 8, 16}));
  return dice.between(1, dice.among({most, most / 4, most / 16}) + 1);
}

Form matrix_product(Dice& dice) {
  const int batch_rank = dice.among({0, 0, 0, 1, 2});
  Shape result;
  for (int dim = 0; dim < batch_rank; ++dim) result.push_back(dice.between(1, 5));
  result.insert(result.end(), {tiled_size(dice, 300), tiled_size(dice, 600)});
  Form form = start_form(result, {tiled_size(dice, 2500)});
  for (const int outer : {batch_rank, batch_rank + 1}) {
    std::vector<int> indices = row_major(dice.percent(80) ? batch_rank : 0);
    indices.insert(indices.end(), {outer, batch_rank + 2});
    if (dice.percent(50)) std::swap(indices.back(), indices[indices.size() - 2]);
    add_plain_operand(form, indices);
  }
  return form;
}

/// The sizes of a square window that slides over a batch of images.
struct Sliding {
  int64_t batch, height, width;
  int64_t window = 3, stride = 1, dilation = 1, padding = 1;

  Sliding(Dice& dice, bool common)
      : batch(dice.between(1, 5)), height(dice.between(1, 14)), width(dice.between(1, 18)) {
    if (common) return;
    window = dice.among({1, 2, 3, 3, 5});
    stride = dice.between(1, 2);
    dilation = dice.among({1, 1, 1, 2});
    padding = dice.between(0, window / 2);
  }

  int64_t steps(int64_t size) const {
    return std::max<int64_t>((size + 2 * padding - dilation * (window - 1) - 1) / stride + 1, 1);
  }
  Affine position(size_t indices, size_t step, size_t tap) const {
    return sum_of(indices, {{step, stride}, {tap, dilation}}, -padding);
  }
};

Form convolution(Dice& dice) {
  const Sliding s(dice, dice.percent(60));
  const int64_t inputs = tiled_size(dice, 64);
  const int64_t outputs = tiled_size(dice, 64);
  const Shape image = {s.batch, inputs, s.height, s.width};
  const Shape result = {s.batch, outputs, s.steps(s.height), s.steps(s.width)};
  const auto index = [](size_t which) { return sum_of(7, {{which, 1}}); };
  Form form;
  const int64_t direction = dice.between(0, s.stride == 1 ? 2 : 1);
  if (direction == 0) {
    form = start_form(result, {inputs, s.window, s.window});
    add_operand(form, image, {index(0), index(4), s.position(7, 2, 5), s.position(7, 3, 6)});
    add_plain_operand(form, {1, 4, 5, 6});
  } else if (direction == 1) {  // The gradient of the weights.
    form = start_form({outputs, inputs, s.window, s.window}, {s.batch, result[2], result[3]});
    add_plain_operand(form, {4, 0, 5, 6});
    add_operand(form, image, {index(4), index(1), s.position(7, 5, 2), s.position(7, 6, 3)});
  } else {  // The gradient of the image.
    const auto back = [&](size_t step, size_t tap) { return sum_of(7, {{step, 1}, {tap, -s.dilation}}, s.padding); };
    form = start_form(image, {outputs, s.window, s.window});
    add_operand(form, result, {index(0), index(4), back(2, 5), back(3, 6)});
    add_plain_operand(form, {4, 1, 5, 6});
  }
  return form;
}

/// A pooling or a depthwise convolution.
Form channel_windows(Dice& dice) {
  const Sliding s(dice, dice.percent(20));
  const int64_t channels = tiled_size(dice, 100);
  Form form = start_form({s.batch, channels, s.steps(s.height), s.steps(s.width)}, {s.window, s.window},
                         dice.among({Aggregate::Sum, Aggregate::Sum, Aggregate::Max}));
  add_operand(form, {s.batch, channels, s.height, s.width},
              {sum_of(6, {{0, 1}}), sum_of(6, {{1, 1}}), s.position(6, 2, 4), s.position(6, 3, 5)});
  if (form.contraction.aggregate == Aggregate::Sum && dice.percent(70)) add_plain_operand(form, {1, 4, 5});
  return form;
}

int64_t terms_of(const Form& form) { return element_count(form.result) * element_count(form.contraction.reduced); }

}  // namespace

Shape random_shape(Dice& dice, int64_t limit) {
  const Layout order = dice.permutation(dice.among({0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5}));
  Shape shape(order.size());
  for (const int dim : order) {
    const bool fills = dim == order.back() && dice.percent(limit > 5000 ? 90 : 20);
    const int64_t size = fills ? dice.between(limit / 4, limit) : dice.among({1, 2, 2, 3, 4, 5, 7, 8, 16, 17, 33, 64});
    shape[dim] = dice.percent(1) ? 0 : std::clamp<int64_t>(size, 1, limit);
    limit /= std::max<int64_t>(shape[dim], 1);
  }
  return shape;
}

Part random_part(Dice& dice, const Shape& whole) {
  const Shape shape = dice.percent(30) ? random_reshape(dice, element_count(whole)) : whole;
  const Strides strides = row_major_strides(shape);
  const bool slices = dice.percent(50);
  Part part;
  for (const int dim : dice.percent(45) ? dice.permutation(shape.size()) : row_major(shape.size())) {
    part.shape.push_back(shape[dim]);
    part.placement.strides.push_back(strides[dim]);
    if (slices && dice.percent(50)) slice(dice, part, part.shape.size() - 1);
    if (dice.percent(8)) flip(part, part.shape.size() - 1);
    if (part.shape.back() == 1 && dice.percent(40)) {
      part.shape.pop_back();
      part.placement.strides.pop_back();
    }
  }
  return part;
}

Part random_view(Dice& dice, const Shape& whole, int64_t limit) {
  if (element_count(whole) > 0 && dice.percent(12)) return arbitrary_view(dice, element_count(whole), limit);
  Part part = random_part(dice, whole);
  if (part.shape.size() >= 5 || 4 * element_count(part.shape) > limit) return part;
  if (!part.shape.empty() && dice.percent(20)) {
    unfold(dice, part);
  } else if (dice.percent(30)) {
    const int64_t dim = dice.between(0, std::ssize(part.shape));
    part.shape.insert(part.shape.begin() + dim, dice.between(1, 4));
    part.placement.strides.insert(part.placement.strides.begin() + dim, 0);
  }
  return part;
}

Form random_reduction(Dice& dice, const Shape& source) {
  Form form = start_form({}, {}, random_aggregate(dice));
  std::vector<int> indices(source.size());
  std::vector<size_t> reduced;
  for (size_t dim = 0; dim < source.size(); ++dim) {
    indices[dim] = static_cast<int>(form.result.size());
    const bool kept = dice.percent(45);
    if (!kept) reduced.push_back(dim);
    if (kept || dice.percent(20)) form.result.push_back(kept ? Size(source[dim]) : Size(1));
  }
  for (const size_t dim : reduced) {
    indices[dim] = static_cast<int>(form.result.size() + form.contraction.reduced.size());
    form.contraction.reduced.push_back(source[dim]);
  }
  add_plain_operand(form, indices);
  if (form.contraction.aggregate == Aggregate::Sum && dice.percent(30)) add_plain_operand(form, indices);
  return form;
}

Form random_maps(Dice& dice, const Shape& source, int64_t limit) {
  Form form = start_form(random_shape(dice, limit), {}, random_aggregate(dice));
  for (int64_t dims = dice.between(0, 3); dims > 0 && terms_of(form) < 4 * limit; --dims) {
    form.contraction.reduced.push_back(dice.percent(2) ? 0 : dice.among({1, 2, 3, 3, 5, 17}));
  }
  const auto indices = static_cast<int64_t>(form.result.size() + form.contraction.reduced.size());
  const auto read = [&](const Shape& shape) {
    std::vector<Affine> map;
    for (const int64_t size : shape) {
      Affine affine = sum_of(indices, {}, dice.among({0, 0, 0, 0, -1, 1}));
      for (int terms = indices == 0 ? 0 : dice.among({0, 1, 1, 1, 1, 2, 2, 3}); terms > 0; --terms) {
        const int64_t coefficient = dice.among({1, 1, 1, 1, 1, 2, 3, -1, -2});
        affine.coefficients[dice.between(0, indices - 1)] = coefficient;
        if (coefficient < 0) affine.offset = size - 1;
      }
      map.push_back(affine);
    }
    add_operand(form, shape, map);
  };
  read(source);
  if (form.contraction.aggregate == Aggregate::Sum && dice.percent(70)) read(random_shape(dice, limit));
  return form;
}

Form random_layer(Dice& dice, int64_t limit) {
  const int64_t kind = dice.between(0, 9);
  const auto draw = [&] {
    if (kind < 3) return matrix_product(dice);
    if (kind < 7) return convolution(dice);
    return kind < 8 ? channel_windows(dice) : random_reduction(dice, random_shape(dice, limit / 16));
  };
  Form form = draw();
  while (terms_of(form) > limit) form = draw();
  return form;
}

}  // namespace tenun::test
