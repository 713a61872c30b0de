#include "schedule/gpu/panel.h"

#include <algorithm>

namespace tenun::gpu {

using kernel::Value;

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
      nest_(nest),
      side_(std::move(side)),
      reduced_(std::move(reduced)),
      base_(std::move(base)),
      tiling_(tiling),
      fetch_(nest, matmul, factor, side_.axes.axes.back(), reduced_.axes.back(), side_.width, tiling,
             builder_.target()),
      shared_(builder_, fetch_.dtype, side_.width, tiling.depth, fetch_.depth_inner, std::min(room, block_count())) {
  const int64_t threads = tiling.threads();
  const Index thread = writer.bind(builder_.thread(), threads);
  const int64_t all = side_.width * tiling.depth / fetch_.lanes;
  const int64_t vectors = (fetch_.along_depth ? tiling.depth : side_.width) / fetch_.lanes;
  const int64_t abreast = std::min(vectors, threads);
  const Position own = digits(writer, thread, {threads / abreast, abreast});
  for (int64_t first = 0; first < all; first += threads) {
    const Index inner = own[1] + first % vectors;
    const Index outer = own[0] + first / vectors;
    const Value fetched = is_async() ? Value() : builder_.variable(builder_.constant({fetch_.dtype, 0}, fetch_.lanes));
    items_.push_back({is_below(writer, thread + first, all), fetch_.along_depth ? outer : inner,
                      fetch_.along_depth ? inner : outer, fetched});
  }
}

/// Whether the item's reduced points come before the end. Absent if all do.
Value Panel::exists(const Index& block, const Item& item) {
  if (reduced_.points % tiling_.depth == 0) return {};
  return reduced_.contains(writer_, depth_number(block, item), fetch_.depth_lanes());
}

Value Panel::place(const Index& block, const Item& item, int lane) {
  return writer_.value_of(
      shared_.offset(block, item.side * fetch_.side_lanes(), item.depth * fetch_.depth_lanes() + lane));
}

void Panel::fetch(const Index& block) {
  writer_.use_lanes(1);
  for (const Item& item : items_) {
    Site site = base_;
    const int side_lanes = fetch_.side_lanes();
    side_.axes.place(writer_, side_.first * (side_.width / side_lanes) + item.side, side_lanes, site);
    reduced_.place(writer_, depth_number(block, item), fetch_.depth_lanes(), site);
    if (!is_async()) {
      builder_.write(item.fetched, builder_.cast(writer_.evaluate(fetch_.term, site), fetch_.dtype));
      continue;
    }
    builder_.when(item.is_in_block, [&] {
      const Term& load = nest_.terms[fetch_.term];
      const Value check = both(writer_.holds(load.bounds, site), exists(block, item));
      const Value value = writer_.load(load.source, writer_.at(load.index, site), site, check);
      builder_.copy_async(shared_.array, place(block, item), builder_.splat(value, fetch_.lanes));
    });
  }
}

void Panel::deposit(const Index& block) {
  if (is_async()) return;
  for (const Item& item : items_) {
    builder_.when(item.is_in_block, [&] {
      Value value = builder_.read(item.fetched);
      if (const Value is_inside = exists(block, item))
        value = builder_.select(is_inside, value, builder_.constant({fetch_.dtype, 0}));
      if (!fetch_.transposes()) return builder_.store(shared_.array, place(block, item), value);
      for (int lane = 0; lane < fetch_.lanes; ++lane)
        builder_.store(shared_.array, place(block, item, lane), builder_.extract(value, lane));
    });
  }
}

}  // namespace tenun::gpu
