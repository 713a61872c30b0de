#include "schedule/gpu/panel.h"

#include <algorithm>

#include "schedule/nest/accesses.h"

namespace tenun::gpu {
namespace {

using kernel::Value;

bool lies_along_depth(const Nest& nest, TermId factor, int side, int depth) {
  constexpr int kNeighbours = 16;
  return vector_cost(nest, {factor}, depth, kNeighbours) < vector_cost(nest, {factor}, side, kNeighbours);
}

}  // namespace

SharedBlocks::SharedBlocks(kernel::Builder& builder, DType element, int64_t side, int64_t depth, bool is_depth_inner,
                           int64_t room)
    : dtype(element),
      depth_inner(is_depth_inner),
      stride((depth_inner ? depth : side) + line_padding(size_of(dtype))),
      block_elements(stride * (depth_inner ? side : depth)),
      blocks(room),
      array(builder.add_array({kernel::Space::Shared, dtype, blocks * block_elements})) {}

Index SharedBlocks::offset(const Index& block, const Index& along_side, const Index& along_depth) const {
  return block % blocks * block_elements +
         (depth_inner ? along_side * stride + along_depth : along_depth * stride + along_side);
}

Panel::Panel(LoopWriter& writer, const Nest& nest, const Reduction& matmul, size_t factor, Side side, FlatAxes reduced,
             Site base, const Tiling& tiling, int64_t room)
    : writer_(writer),
      builder_(writer.builder()),
      factor_(matmul.factors[factor]),
      side_(std::move(side)),
      reduced_(std::move(reduced)),
      base_(std::move(base)),
      tiling_(tiling),
      along_depth_(lies_along_depth(nest, factor_, side_.axes.axes.back(), reduced_.axes.back())),
      shared_(builder_, shared_type(nest, matmul, factor, tiling), side_.width, tiling.depth,
              along_depth_ && tiling.uses_fragments(), std::min(room, block_count())) {
  const Target& target = builder_.target();
  const int64_t line = along_depth_ ? tiling.depth : side_.width;
  const int64_t most =
      tiling.uses_fragments() ? target.vector_bytes / size_of(shared_.dtype) : target.lanes(shared_.dtype);
  lanes_ = aligned_lanes(nest, {factor_}, (along_depth_ ? reduced_ : side_.axes).axes.back(),
                         static_cast<int>(std::min(most, line)));

  const int64_t threads = tiling.threads();
  const Index thread = writer.bind(builder_.thread(), threads);
  const int64_t vectors = line / lanes_;
  const int64_t abreast = std::min(vectors, threads);
  const Position own = digits(writer, thread, {threads / abreast, abreast});
  for (int64_t first_item = 0; first_item < side_.width * tiling.depth / lanes_; first_item += threads) {
    const Index inner = own[1] + first_item % vectors;
    const Index outer = own[0] + first_item / vectors;
    const Value fetched = builder_.variable(builder_.constant({shared_.dtype, 0}, lanes_));
    items_.push_back({thread + first_item, along_depth_ ? outer : inner, along_depth_ ? inner : outer, fetched});
  }
}

void Panel::fetch(const Index& block) {
  writer_.use_lanes(1);
  for (const Item& item : items_) {
    Site site = base_;
    side_.axes.place(writer_, side_.first * (side_.width / side_lanes()) + item.side, side_lanes(), site);
    reduced_.place(writer_, depth_number(block, item), depth_lanes(), site);
    builder_.write(item.fetched, builder_.cast(writer_.evaluate(factor_, site), shared_.dtype));
  }
}

void Panel::deposit(const Index& block) {
  for (const Item& item : items_) {
    builder_.when(is_below(writer_, item.number, side_.width * tiling_.depth / lanes_), [&] {
      Value value = builder_.read(item.fetched);
      if (reduced_.points % tiling_.depth != 0) {
        const Value exists = reduced_.contains(writer_, depth_number(block, item), depth_lanes());
        value = builder_.select(exists, value, builder_.constant({shared_.dtype, 0}));
      }
      const auto place = [&](int lane) {
        return writer_.value_of(shared_.offset(block, item.side * side_lanes(), item.depth * depth_lanes() + lane));
      };
      if (along_depth_ == shared_.depth_inner) return builder_.store(shared_.array, place(0), value);
      for (int lane = 0; lane < lanes_; ++lane)
        builder_.store(shared_.array, place(lane), builder_.extract(value, lane));
    });
  }
}

}  // namespace tenun::gpu
