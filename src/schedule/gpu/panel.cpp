#include "schedule/gpu/panel.h"

#include <algorithm>

#include "schedule/accesses.h"

namespace tenun::gpu {
namespace {

using kernel::Value;

bool is_padded_with_zeros(const Nest& nest, const Term& term) {
  if (term.kind != Term::Kind::Compute || term.op != Op::Select) return false;
  const Term& otherwise = nest.terms[term.operands[2]];
  return otherwise.kind == Term::Kind::Constant && otherwise.bits == 0;
}

bool lies_along_depth(const Nest& nest, TermId factor, int side, int depth) {
  constexpr int kNeighbours = 16;
  return vector_cost(nest, {factor}, depth, kNeighbours) < vector_cost(nest, {factor}, side, kNeighbours);
}

/// One more vector after each line spreads the lines over shared memory's banks.
int64_t padding(int64_t element_bytes, const Target& target) {
  return std::max<int64_t>(target.vector_bytes, 16) / element_bytes;
}

}  // namespace

std::optional<DType> half_type_of(const Nest& nest, TermId factor) {
  const Term& term = nest.terms[factor];
  if (is_padded_with_zeros(nest, term)) return half_type_of(nest, term.operands[1]);
  if (term.kind != Term::Kind::Compute || term.op != Op::Cast || term.dtype != DType::F32) return std::nullopt;
  const DType source = nest.terms[term.operands[0]].dtype;
  return is_half(source) ? std::optional(source) : std::nullopt;
}

int64_t Panel::bytes(const Sizes& sizes, int64_t element_bytes, const Target& target) {
  const int64_t lines = sizes.for_tiles ? std::max(sizes.width, sizes.depth) : sizes.depth;
  return 2 * round_up((sizes.width * sizes.depth + lines * padding(element_bytes, target)) * element_bytes, 32);
}

Panel::Panel(LoopWriter& writer, const Nest& nest, TermId factor, FlatAxes side, Index first, Site base,
             const Sizes& sizes)
    : writer_(writer),
      builder_(writer.builder()),
      nest_(nest),
      factor_(factor),
      side_(std::move(side)),
      reduced_(nest, nest.axes_with(Role::Reduced)),
      first_(std::move(first)),
      base_(std::move(base)),
      sizes_(sizes),
      dtype_(sizes.for_tiles ? *half_type_of(nest, factor) : nest.terms[factor].dtype),
      along_depth_(lies_along_depth(nest, factor, side_.axes.back(), reduced_.axes.back())),
      depth_inner_(along_depth_ && sizes.for_tiles) {
  const Target& target = builder_.target();
  const int64_t line = along_depth_ ? sizes.depth : sizes.width;
  const int64_t most = std::min(sizes.for_tiles ? target.vector_bytes / size_of(dtype_) : target.lanes(dtype_), line);
  lanes_ = aligned_lanes(nest, {factor}, (along_depth_ ? reduced_ : side_).axes.back(), static_cast<int>(most));
  stride_ = (depth_inner_ ? sizes.depth : sizes.width) + padding(size_of(dtype_), target);
  block_elements_ = stride_ * (depth_inner_ ? sizes.width : sizes.depth);
  const int64_t blocks = reduced_.points > sizes.depth ? 2 : 1;
  array_ = builder_.add_array({kernel::Space::Shared, dtype_, blocks * block_elements_});

  const Index thread = writer.bind(builder_.thread(), sizes.threads);
  const int64_t vectors = line / lanes_;
  const int64_t abreast = std::min(vectors, sizes.threads);
  const Position own = digits(writer, thread, {sizes.threads / abreast, abreast});
  for (int64_t first_item = 0; first_item < sizes.width * sizes.depth / lanes_; first_item += sizes.threads) {
    const Index inner = own[1] + first_item % vectors;
    const Index outer = own[0] + first_item / vectors;
    const Value fetched = builder_.variable(builder_.constant({dtype_, 0}, lanes_));
    items_.push_back({thread + first_item, along_depth_ ? outer : inner, along_depth_ ? inner : outer, fetched});
  }
}

Index Panel::offset(const Index& block, const Index& along_side, const Index& along_depth) const {
  return block % 2 * block_elements_ +
         (depth_inner_ ? along_side * stride_ + along_depth : along_depth * stride_ + along_side);
}

Value Panel::evaluate(TermId id, Site& site) {
  if (!sizes_.for_tiles) return writer_.evaluate(id, site);
  const Term& term = nest_.terms[id];
  if (!is_padded_with_zeros(nest_, term)) return writer_.evaluate(term.operands[0], site);
  const Value inside = evaluate(term.operands[1], site);
  // A load with the same guards already gives zeros, and is not waited for here.
  const Term& condition = nest_.terms[term.operands[0]];
  const Term& cast = nest_.terms[term.operands[1]];
  const Term& source = nest_.terms[cast.operands[0]];
  const bool zeroed = condition.kind == Term::Kind::InBounds && cast.op == Op::Cast &&
                      source.kind == Term::Kind::Load && source.guards == condition.guards;
  return zeroed ? inside
                : builder_.select(writer_.evaluate(term.operands[0], site), inside, builder_.constant({dtype_, 0}));
}

void Panel::fetch(const Index& block) {
  writer_.use_lanes(1);
  for (const Item& item : items_) {
    Site site = base_;
    side_.place(writer_, first_ * (sizes_.width / side_lanes()) + item.side, side_lanes(), site);
    reduced_.place(writer_, depth_number(block, item), depth_lanes(), site);
    builder_.write(item.fetched, evaluate(factor_, site));
  }
}

void Panel::deposit(const Index& block) {
  for (const Item& item : items_) {
    builder_.when(is_below(writer_, item.number, sizes_.width * sizes_.depth / lanes_), [&] {
      Value value = builder_.read(item.fetched);
      if (reduced_.points % sizes_.depth != 0) {
        const Value exists = reduced_.contains(writer_, depth_number(block, item), depth_lanes());
        value = builder_.select(exists, value, builder_.constant({dtype_, 0}));
      }
      const auto place = [&](int lane) {
        return writer_.value_of(offset(block, item.side * side_lanes(), item.depth * depth_lanes() + lane));
      };
      if (along_depth_ == depth_inner_) return builder_.store(array_, place(0), value);
      for (int lane = 0; lane < lanes_; ++lane) builder_.store(array_, place(lane), builder_.extract(value, lane));
    });
  }
}

}  // namespace tenun::gpu
