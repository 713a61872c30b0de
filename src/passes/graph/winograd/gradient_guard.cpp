// A weight's gradient is the dot product, over all pixels, of one channel of the data and one of the result's gradient.
// Transformed, it errs in proportion to the product of their 2-norms. Its own terms may be far smaller, as the two
// channels may be large in different places, and no norm can tell. So the sizes of the terms are summed over a sample
// of the pixels, which bounds their whole sum from below. The sample favours the pixels with the most gradient.

#include "passes/graph/winograd/gradient_guard.h"

#include <algorithm>
#include <cmath>

#include "passes/graph/rewrite.h"
#include "passes/graph/split_reductions.h"
#include "schedule/nest/matmul_shape.h"

namespace tenun::f43 {
namespace {

/// The sample has one pixel in so many, but enough of them to meet terms that ReLU has thinned out.
constexpr int64_t kPixelsPerSample = 48;
constexpr int64_t kMinSamples = 158;
/// Channels are multiplied several at a time, so with more than this share summed directly, few products are saved.
constexpr double kMaxDirectShare = 1.0 / 8;
/// The least share of the norms' product that the sampled terms alone must reach.
constexpr double kMinTerms = 1.0 / 2048;
/// Where both channels keep their signs, roundings add up rather than cancel. The mean of the sampled terms must then
/// reach this share of the product of the channels' means.
constexpr double kMinMeanTerm = 1.0 / 8;
/// Beyond these, squares underflow or the transformed products overflow.
constexpr double kMinEnergy = 1e-30;
constexpr double kMaxEnergy = 1e30;

Size pixel_count(const Node& node) { return element_count(node.get<Contraction>().reduced); }

/// Twice an odd number: the samples form pairs, and their spacing follows no image's rows.
Size sample_count(const Node& node) {
  const int64_t wanted = std::max(pixel_count(node).estimate() / kPixelsPerSample, kMinSamples);
  return std::min<Size>(2 * (wanted / 2 | 1), pixel_count(node));
}

/// What the contraction reads of an operand: its dimensions are the reduced indices, and then the result's. Those that
/// the operand ignores have size 1.
Expr factors_of(Graph& graph, const Node& node, int operand) {
  const std::vector<Affine>& map = node.get<Contraction>().maps[operand];
  const Expr source{&graph, node.operands[operand]};
  Shape shape = index_extents(node);
  for (int dim = 0; dim < node.rank(); ++dim) {
    if (!depends_on(map, dim)) shape[dim] = 1;
  }
  Node padded{Op::Pad, source.node().type, {source.id}, Padding{{}, {DType::F32, 0}}, source.node().layout};
  Sizes& before = std::get<Padding>(padded.attributes).before;
  for (size_t dim = 0; dim < map.size(); ++dim) {
    const auto [least, greatest] = affine_range(map[dim].coefficients, map[dim].offset, shape);
    before.push_back(-least);
    padded.type.shape[dim] = greatest - least + 1;
  }
  const Strides dense = row_major_strides(padded.shape());
  Placement placement{Strides(shape.size())};
  for (size_t dim = 0; dim < map.size(); ++dim) {
    placement.offset += (map[dim].offset + before[dim]) * dense[dim];
    for (size_t index = 0; index < shape.size(); ++index)
      placement.strides[index] += map[dim].coefficients[index] * dense[dim];
  }
  std::ranges::rotate(shape, shape.begin() + node.rank());
  std::ranges::rotate(placement.strides, placement.strides.begin() + node.rank());
  const int pixel_dims = static_cast<int>(shape.size()) - node.rank();
  Layout layout = row_major(pixel_dims);
  for (const int dim : node.layout) layout.push_back(pixel_dims + dim);
  return source.add({Op::View, {DType::F32, shape}, {source.add(std::move(padded)).id}, placement, std::move(layout)});
}

/// For each `first` below the number of samples, that one of the pixels `first + samples * k` which has most gradient.
Expr choose_pixels(Expr gradients, const Node& node) {
  std::vector<int> channel_dims = row_major(gradients.node().rank());
  channel_dims.erase(channel_dims.begin(), channel_dims.end() - node.rank());
  const Size pixels = pixel_count(node);
  const Size samples = sample_count(node);
  const Expr sizes = reshape(reduce(Aggregate::Sum, abs(gradients), channel_dims), {pixels}, {0});

  // A key has the size's bits above the pixel's number.
  constexpr int kNumberBits = 32;
  const Expr numbers = sizes.add({Op::Iota, {DType::I64, {pixels}}, {}, {}, {0}});
  const Expr bits = apply(Op::Cast, {apply(Op::Bitcast, {sizes}, DType::I32)}, DType::I64);
  const Expr keys = apply(Op::Shl, {bits, literal(bits, kNumberBits)}) | numbers;
  const Contraction largest{Aggregate::Max, {ceil_div(pixels, samples)}, {{Affine{{1, samples}}}}};
  Node chosen{Op::Contract, {DType::I64, {samples}}, {keys.id}, largest, {0}};
  drop_unit_indices(chosen);
  return stored(keys.add(std::move(chosen)) & literal(keys, std::exp2(kNumberBits) - 1));
}

/// The sizes of the factors at the chosen pixels, with one dimension for those. They are rounded to bfloat16, which is
/// close enough for a bound, and which some processors multiply twice as fast.
Expr sizes_at(Expr chosen, Expr factors, const Node& node) {
  Shape shape(factors.node().shape().end() - node.rank(), factors.node().shape().end());
  shape.insert(shape.begin(), pixel_count(node));
  Layout layout = {0};
  for (const int dim : node.layout) layout.push_back(1 + dim);
  const Expr rows = reshape(factors, shape, layout);
  shape[0] = sample_count(node);
  Strides strides(shape.size());
  strides[0] = 1;
  const Expr indices = view(chosen, shape, std::move(strides), layout);
  const Expr taken = rows.add({Op::Gather, {DType::F32, shape}, {rows.id, indices.id}, Indexing{0}, std::move(layout)});
  return stored(cast(abs(taken), DType::BF16));
}

/// For each weight, the sum of the sizes of its terms at the sampled pixels.
Expr sampled_terms(Graph& graph, const Convolution& convolution) {
  const Node& node = convolution.node;
  const Expr chosen = choose_pixels(factors_of(graph, node, convolution.other_operand()), node);
  const size_t indices = node.rank() + 1;
  Contraction sum{Aggregate::Sum, {sample_count(node)}, {}};
  std::vector<NodeId> operands;
  for (const int operand : {0, 1}) {
    const Expr sizes = sizes_at(chosen, factors_of(graph, node, operand), node);
    operands.push_back(sizes.id);
    std::vector<Affine>& map = sum.maps.emplace_back(1, single_index(node.rank(), indices));
    for (int dim = 0; dim < node.rank(); ++dim) {
      const bool is_ignored = sizes.node().shape()[1 + dim] == 1;
      map.push_back(is_ignored ? Affine{Strides(indices)} : single_index(dim, indices));
    }
  }
  return chosen.add({Op::Contract, node.type, std::move(operands), std::move(sum), node.layout});
}

/// Of each of an operand's channels, placed along the result's dimensions.
struct ChannelSizes {
  /// The 2-norm. It is infinite for a channel that needs the direct sum: one of whole numbers, whose sums users expect
  /// to be exact, or one out of range.
  Expr norms;
  Expr means;  ///< Without their signs.
};

ChannelSizes measure_channels(Graph& graph, const Node& node, int operand, const Target& target) {
  const Expr values{&graph, node.operands[operand]};
  std::vector<int> pixel_dims = row_major(values.node().rank());
  std::vector<int> channel_dims(node.rank());
  for (int dim = 0; dim < node.rank(); ++dim) {
    channel_dims[dim] = walked_dim(graph, node, operand, dim);
    std::erase(pixel_dims, channel_dims[dim]);
  }
  const auto sum = [&](Expr terms) {
    return Expr{&graph, add_split_reduction(graph, reduction(Aggregate::Sum, terms, pixel_dims), target)};
  };
  const Expr energies = sum(square(values));
  const Expr fractions = sum(fraction(values));
  const Expr totals = sum(values);
  const Expr is_plain = (fractions > 0) & (energies > kMinEnergy) & (energies < kMaxEnergy);
  const Expr is_empty = is_zero(energies) & is_zero(fractions);
  const Expr norms = stored(select(is_plain | is_empty, sqrt(energies), HUGE_VAL));
  const Expr means = stored(apply(Op::Div, {abs(totals), size_value(totals, pixel_count(node))}));

  const Strides dense = row_major_strides(norms.node().shape());
  Shape shape(node.rank(), 1);
  Strides strides(node.rank(), 0);
  for (int dim = 0; dim < node.rank(); ++dim) {
    if (channel_dims[dim] < 0) continue;
    shape[dim] = node.shape()[dim];
    strides[dim] = dense[channel_dims[dim]];
  }
  return {view(norms, shape, strides, node.layout), view(means, shape, strides, node.layout)};
}

}  // namespace

Expr channels_to_sum_directly(Graph& graph, const Convolution& convolution, const Target& target) {
  const Node& node = convolution.node;
  const ChannelSizes gradient = measure_channels(graph, node, convolution.other_operand(), target);
  const ChannelSizes data = measure_channels(graph, node, convolution.data_operand(), target);

  const Expr own_terms = sampled_terms(graph, convolution);
  const Expr samples = size_value(own_terms, sample_count(node));
  const Expr needed_terms =
      data.norms * kMinTerms * gradient.norms + data.means * (samples * kMinMeanTerm) * gradient.means;
  // The comparison fails if either side is not finite.
  const Expr lack = needed_terms - own_terms;
  const Expr is_unsafe = stored(~apply(Op::Le, {lack, literal(lack, 0)}));

  std::vector<int> filters_and_taps;
  for (int dim = 0; dim < node.rank(); ++dim) {
    if (data.norms.node().shape()[dim] == 1) filters_and_taps.push_back(dim);
  }
  const Expr channels = reduce(Aggregate::Max, is_unsafe, filters_and_taps);
  const Expr count = reduce_all(Aggregate::Sum, apply(Op::Cast, {channels}, DType::F32));
  return stored(channels | (count > kMaxDirectShare * static_cast<double>(channels.node().elements())));
}

double sampled_share(const Node& node) {
  return static_cast<double>(sample_count(node).estimate()) / static_cast<double>(pixel_count(node).estimate());
}

}  // namespace tenun::f43
