// A contraction becomes `reduce` or `dot_general` over operands that have a dimension for each of their indices. Where
// an operand is read through sliding windows, `reduce_window` or `convolution` slides them, so they are never stored.

#include <algorithm>
#include <functional>

#include "emit/stablehlo_primitives.h"
#include "platform/text.h"

namespace tenun::hlo {
namespace {

Dims operator+(Dims a, const Dims& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

bool has(const Dims& list, int64_t index) { return std::ranges::count(list, Size(index)) > 0; }

Dims where(Dims list, const std::function<bool(int64_t)>& holds) {
  erase_if(list, std::not_fn(holds));
  return list;
}

Dims among(const Dims& list, const Dims& others) {
  return where(list, [&](int64_t index) { return has(others, index); });
}

Dims except(const Dims& list, const Dims& others) {
  return where(list, [&](int64_t index) { return !has(others, index); });
}

Dims positions_in(const Dims& list, const Dims& indices) {
  Dims positions;
  for (const int64_t index : indices) positions.push_back(std::ranges::find(list, Size(index)) - list.begin());
  return positions;
}

Dims indices_of(const Affine& affine) {
  return where(counting(std::ssize(affine.coefficients)),
               [&](int64_t index) { return affine.coefficients[index] != 0; });
}

struct Operand {
  Value value;
  std::vector<Affine> map;

  /// Those that it depends on, in the order of its dimensions.
  Dims indices() const {
    Dims found;
    for (const Affine& affine : map) found = found + except(indices_of(affine), found);
    return found;
  }

  int64_t uses(int64_t index) const {
    return std::ranges::count_if(map, [&](const Affine& affine) { return affine.coefficients[index] != 0; });
  }
};

/// Dimensions of an operand that were read at `stride * step + dilation * tap - low`, and are now read at `spot`.
struct Windows {
  Dims steps, taps, spots;
  Dims strides, dilations, low, high;
};

/// A value with a dimension for each of some indices.
struct Indexed {
  Value value;
  Dims indices;
};

class Contractor {
 public:
  Contractor(Writer& w, const Node& node, const std::vector<Value>& values, ProductPrecision precision)
      : w_(w),
        node_(node),
        aggregate_(node.get<Contraction>().aggregate),
        extents_(index_extents(node)),
        precision_(precision) {
    const Dims moving = where(counting(std::ssize(extents_)), [&](int64_t index) { return extents_[index] > 1; });
    reduced_ = except(moving, counting(node.rank()));
    for (const Value& value : values) {
      operands_.push_back({value, node.get<Contraction>().maps[operands_.size()]});
      for (Affine& affine : operands_.back().map) {
        for (const int64_t index : except(indices_of(affine), moving)) affine.coefficients[index] = 0;
      }
    }
  }

  Value result() {
    const auto [value, indices] = operands_.size() == 1 ? reduction() : product();
    return w_.arrange(value, node_.shape(), indices);
  }

 private:
  Scalar neutral() const { return identity(aggregate_, node_.dtype()); }

  Shape shape_of(const Dims& indices) const {
    Shape shape;
    for (const int64_t index : indices) shape.push_back(extents_[index]);
    return shape;
  }

  int64_t count_of(const Dims& indices) const { return element_count(shape_of(indices)); }

  /// The operand at each point of these indices, which include its own.
  Value read(const Operand& operand, const Dims& indices) const {
    Shape reached;
    Dims before;
    for (size_t dim = 0; dim < operand.map.size(); ++dim) {
      const auto [least, greatest] = affine_range(operand.map[dim].coefficients, operand.map[dim].offset, extents_);
      reached.push_back(greatest - least + 1);
      before.push_back(-least);
    }
    const Strides dense = row_major_strides(reached);
    Placement placement{Strides(indices.size())};
    for (size_t dim = 0; dim < dense.size(); ++dim) {
      const auto& [coefficients, offset] = operand.map[dim];
      placement.offset += (offset + before[dim]) * dense[dim];
      for (size_t to = 0; to < indices.size(); ++to) placement.strides[to] += coefficients[indices[to]] * dense[dim];
    }
    return view(w_, w_.pad(operand.value, reached, before, neutral()), shape_of(indices), placement);
  }

  /// Lets a reduced index run the other way.
  void flip(int64_t index) {
    for (Operand& operand : operands_) {
      for (auto& [coefficients, offset] : operand.map) {
        offset += coefficients[index] * (extents_[index] - 1);
        coefficients[index] = -coefficients[index];
      }
    }
  }

  int64_t add_index(int64_t extent) {
    extents_.push_back(extent);
    for (Operand& operand : operands_) {
      for (Affine& affine : operand.map) affine.coefficients.push_back(0);
    }
    return std::ssize(extents_) - 1;
  }

  /// `fixed` are the indices that cannot be steps.
  Windows take_windows(Operand& image, const Dims& fixed) {
    Windows windows;
    for (size_t dim = 0; dim < image.map.size(); ++dim) {
      Affine& affine = image.map[dim];
      const Dims pair = indices_of(affine);
      if (pair.size() != 2) continue;
      const int64_t step = pair[0];
      const int64_t tap = pair[1];
      const bool slides =
          step < node_.rank() && !has(fixed, step) && has(reduced_, tap) && affine.coefficients[step] > 0;
      if (!slides || image.uses(step) > 1 || image.uses(tap) > 1) continue;
      const auto [least, greatest] = affine_range(affine.coefficients, affine.offset, extents_);
      const int64_t first = std::max<int64_t>(least, 0);
      const int64_t last = std::min(greatest, image.value.shape()[dim] - 1);
      if (first > last) continue;
      if (affine.coefficients[tap] < 0) flip(tap);
      windows.steps.push_back(step);
      windows.taps.push_back(tap);
      windows.spots.push_back(add_index(last - first + 1));
      windows.strides.push_back(affine.coefficients[step]);
      windows.dilations.push_back(affine.coefficients[tap]);
      windows.low.push_back(first - least);
      windows.high.push_back(greatest - last);
      affine = {Dims(extents_.size()), first};
      affine.coefficients.back() = 1;
    }
    return windows;
  }

  Indexed reduction() {
    const Windows windows = take_windows(operands_[0], {});
    const Dims summed = except(reduced_, windows.taps);
    Dims indices = operands_[0].indices();
    indices = indices + except(summed, indices);
    Value value = read(operands_[0], indices);
    const std::string combine = region(aggregate_, node_.dtype());
    if (!summed.empty()) {
      const std::string dims = text("dimensions = {}", array(positions_in(indices, summed)));
      indices = except(indices, summed);
      value = w_.op("reduce", {node_.dtype(), shape_of(indices)}, {value, w_.constant(neutral())}, dims, combine);
    }
    if (windows.taps.empty()) return {value, indices};
    const Dims dims = positions_in(indices, windows.spots);
    const auto placed = [&](const Dims& numbers, Dims others) {
      for (size_t window = 0; window < dims.size(); ++window) others[dims[window]] = numbers[window];
      return others;
    };
    const Dims zeros(indices.size(), 0);
    const Dims ones(indices.size(), 1);
    indices = placed(windows.steps, indices);
    const std::string attributes =
        text("window_dimensions = {}, window_strides = {}, window_dilations = {}, padding = {}",
             array(placed(shape_of(windows.taps), ones)), array(placed(windows.strides, ones)),
             array(placed(windows.dilations, ones)), pairs(placed(windows.low, zeros), placed(windows.high, zeros)));
    return {w_.op("reduce_window", {node_.dtype(), shape_of(indices)}, {value, w_.constant(neutral())}, attributes,
                  combine),
            indices};
  }

  std::string precision() const {
    constexpr std::array<std::string_view, 3> kNames = {"DEFAULT", "HIGH", "HIGHEST"};
    return text("precision_config = [#stablehlo<precision {0}>, #stablehlo<precision {0}>]",
                kNames[static_cast<int>(precision_)]);
  }

  Indexed product() {
    for (size_t image = 0; image < 2 && is_float(node_.dtype()); ++image) {
      const Windows windows = take_windows(operands_[image], operands_[1 - image].indices());
      if (!windows.taps.empty()) return convolution(operands_[image], operands_[1 - image], windows);
    }
    const Dims left = operands_[0].indices() + except(reduced_, operands_[0].indices());
    const Dims right = operands_[1].indices() + except(reduced_, operands_[1].indices());
    const Dims batch = except(among(left, right), reduced_);
    const Dims indices = batch + except(left, right) + except(right, left);
    const std::string attributes = text(
        "dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = {}, rhs_batching_dimensions = {}, "
        "lhs_contracting_dimensions = {}, rhs_contracting_dimensions = {}>, {}",
        positions_in(left, batch), positions_in(right, batch), positions_in(left, reduced_),
        positions_in(right, reduced_), precision());
    return {w_.op("dot_general", {node_.dtype(), shape_of(indices)},
                  {read(operands_[0], left), read(operands_[1], right)}, attributes),
            indices};
  }

  /// The gradient of the weights is one too: the gradient of the result is its kernel, and the samples its channels.
  Indexed convolution(const Operand& image, const Operand& kernel, const Windows& windows) const {
    const Dims own = except(image.indices(), reduced_ + windows.spots);
    const Dims groups = among(own, kernel.indices());
    const Dims batch = except(own, groups);
    const Dims inputs = except(reduced_, windows.taps);
    const Dims outputs = groups + except(kernel.indices(), reduced_ + groups);
    const Value x = w_.reshape(read(image, batch + windows.spots + groups + inputs),
                               Shape{count_of(batch)} + shape_of(windows.spots) + Shape{count_of(groups + inputs)});
    const Value weights = w_.reshape(read(kernel, windows.taps + inputs + outputs),
                                     shape_of(windows.taps) + Shape{count_of(inputs), count_of(outputs)});
    std::string space;
    for (size_t axis = 0; axis < windows.taps.size(); ++axis) space += text("{}, ", axis);
    const std::string attributes = text(
        "dimension_numbers = #stablehlo.conv<[b, {0}f]x[{0}i, o]->[b, {0}f]>, window_strides = {1}, rhs_dilation = "
        "{2}, "
        "padding = {3}, feature_group_count = {4} : i64, batch_group_count = 1 : i64, {5}",
        space, array(windows.strides), array(windows.dilations), pairs(windows.low, windows.high), count_of(groups),
        precision());
    const Shape shape = Shape{count_of(batch)} + shape_of(windows.steps) + Shape{count_of(outputs)};
    const Dims indices = batch + windows.steps + outputs;
    return {w_.reshape(w_.op("convolution", {node_.dtype(), shape}, {x, weights}, attributes), shape_of(indices)),
            indices};
  }

  Writer& w_;
  const Node& node_;
  Aggregate aggregate_;
  Shape extents_;
  Dims reduced_;
  std::vector<Operand> operands_;
  ProductPrecision precision_;
};

}  // namespace

Value contract(Writer& w, const Node& node, const std::vector<Value>& operands, ProductPrecision precision) {
  return Contractor(w, node, operands, precision).result();
}

/// XLA knows this window for a scan, and does not take quadratic time over it.
Value scan(Writer& w, const Value& source, Indexing along) {
  Dims window(source.rank(), 1);
  Dims low(source.rank(), 0);
  window[along.axis] = source.shape()[along.axis];
  low[along.axis] = window[along.axis] - 1;
  return w.op("reduce_window", source.type, {source, w.constant(identity(along.aggregate, source.dtype()))},
              text("window_dimensions = {}, padding = {}", array(window), pairs(low, Dims(source.rank()))),
              region(along.aggregate, source.dtype()));
}

}  // namespace tenun::hlo
