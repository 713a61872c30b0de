#include "schedule/gpu/panel.h"

#include <algorithm>

namespace tenun::gpu {

using kernel::Value;

SharedBlocks::SharedBlocks(LoopWriter& loops, DType element, int64_t side, int64_t depth, bool is_depth_inner,
                           int64_t room)
    : writer(&loops),
      dtype(element),
      depth_inner(is_depth_inner),
      stride((depth_inner ? depth : side) + line_padding(size_of(dtype))),
      block_elements(stride * (depth_inner ? side : depth)),
      blocks(room),
      array(loops.builder().add_array({kernel::Space::Shared, dtype, blocks * block_elements})) {}

Index SharedBlocks::offset(const Index& block, const Index& along_side, const Index& along_depth) const {
  // As a variable of its own, the turn is computed once for all threads.
  const Index turn = writer->bind(writer->value_of(block % blocks), blocks);
  return turn * block_elements + (depth_inner ? along_side * stride + along_depth : along_depth * stride + along_side);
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
      fetch_(nest, matmul, factor, side_.axes.axes.back(), side_.width, reduced_, tiling, builder_.target()),
      shared_(writer, fetch_.dtype, side_.width, tiling.depth, fetch_.depth_inner, std::min(room, block_count())) {
  const int64_t lines_at_once = tiling.threads() / fetch_.threads_per_line;
  const Position own =
      digits(writer, writer.bind(builder_.thread(), tiling.threads()), {lines_at_once, fetch_.threads_per_line});
  for (int64_t first_line = 0; first_line < fetch_.lines; first_line += lines_at_once) {
    const Index line = own[0] + first_line;
    for (int64_t first_vector = 0; first_vector < fetch_.line_vectors; first_vector += fetch_.threads_per_line) {
      const Index vector = own[1] + first_vector;
      items_.push_back({is_below(writer, line, fetch_.lines), fetch_.along_depth ? line : vector,
                        fetch_.along_depth ? vector : line});
    }
  }
}

/// Whether the item's reduced points come before the end. Absent if all do.
Value Panel::exists(const Index& block, const Item& item) {
  if (reduced_.points % tiling_.depth == 0) return {};
  const int lanes = fetch_.depth_lanes();
  return reduced_.contains(writer_, block * (tiling_.depth / lanes) + item.depth, lanes);
}

Value Panel::place(const Index& block, const Item& item, int lane) {
  return writer_.value_of(
      shared_.offset(block, item.side * fetch_.side_lanes(), item.depth * fetch_.depth_lanes() + lane));
}

Value Panel::read(const Index& block, const Item& item) {
  writer_.use_lanes(1);
  Site site = base_;
  side_.axes.place_in_block(writer_, side_.first, side_.width, item.side, fetch_.side_lanes(), site);
  reduced_.place_in_block(writer_, block, tiling_.depth, item.depth, fetch_.depth_lanes(), site);
  if (fetch_.has_masked_load) site.values[fetch_.term] = masked_load(site, exists(block, item));
  return builder_.splat(builder_.cast(writer_.evaluate(fetch_.term, site), fetch_.dtype), fetch_.lanes);
}

Value Panel::masked_load(Site& site, Value is_wanted) {
  const Term& load = nest_.terms[fetch_.term];
  const Value check = writer_.holds(load.bounds, site, is_wanted);
  const Index index = writer_.at(load.index, site);
  if (!fetch_.gathers || is_async() || !check) return writer_.load(load.source, index, site, check);
  // Lanes in the padding read the first element, which is cheaper than a branch for each.
  const Value offsets = builder_.select(check, writer_.value_of(index, builder_.index_type()), builder_.index(0));
  const Value elements = builder_.load(load.source, builder_.splat(offsets, site.lanes), site.lanes);
  return builder_.select(check, elements, builder_.constant({load.dtype, 0}));
}

void Panel::fetch(const Index& block) {
  if (!is_async()) {
    // Under a condition, compilers would copy the registers, and so wait for the loads at once.
    for (Item& item : items_) item.fetched = read(clamped(writer_, block, block_count()), item);
    return;
  }
  builder_.when(is_below(writer_, block, block_count()), [&] {
    for (const Item& item : items_) {
      builder_.when(item.is_in_block,
                    [&] { builder_.copy_async(shared_.array, place(block, item), read(block, item)); });
    }
  });
}

void Panel::deposit(const Index& block) {
  if (is_async()) return;
  for (const Item& item : items_) {
    builder_.when(item.is_in_block, [&] {
      Value value = item.fetched;
      if (const Value is_inside = fetch_.has_masked_load ? Value() : exists(block, item))
        value = builder_.select(is_inside, value, builder_.constant({fetch_.dtype, 0}));
      if (!fetch_.transposes()) return builder_.store(shared_.array, place(block, item), value);
      for (int lane = 0; lane < fetch_.lanes; ++lane)
        builder_.store(shared_.array, place(block, item, lane), builder_.extract(value, lane));
    });
  }
}

}  // namespace tenun::gpu
