#include "schedule/cpu/attention.h"

#include <algorithm>
#include <map>

#include "schedule/cost/cost_model.h"
#include "schedule/cpu/attention_decoding.h"
#include "schedule/cpu/blocks.h"
#include "schedule/nest/accesses.h"
#include "schedule/nest/attention.h"

namespace tenun::cpu {
namespace {

using kernel::Value;
using Sum = AttentionNest::Sum;

constexpr int64_t kBlockRows = 64;
constexpr int64_t kMaxPanels = 4;
constexpr int64_t kMaxTileRows = 8;

/// Beside the sums, a row of vectors and one broadcast element need registers.
int64_t tile_rows(const Target& target, int64_t vectors) {
  return std::min((target.vector_registers - vectors - 1) / vectors, kMaxTileRows);
}

/// The most vectors, up to what a register tile holds, that cut these into equal parts with the least to spare.
int64_t tile_vectors(const Target& target, int64_t vectors) {
  return ceil_div(vectors, ceil_div(vectors, target.vector_registers / 8));
}

/// The terms that do not depend on a reduction, but that these do by way of one that does.
std::vector<TermId> modifiers_of(const Nest& nest, const std::vector<TermId>& roots) {
  const auto is_reduced = [&](TermId id) { return nest.terms[id].kind == Term::Kind::Reduced; };
  const auto reads_reduction = [&](TermId id) { return std::ranges::any_of(nest.needed_by({id}), is_reduced); };
  std::vector<TermId> found;
  for (const TermId id : nest.needed_by(roots)) {
    if (reads_reduction(id))
      std::ranges::remove_copy_if(nest.terms[id].operands, back_inserter(found), reads_reduction);
  }
  return found;
}

class AttentionWriter {
 public:
  AttentionWriter(const Nest& nest, const Schedule& schedule, const Target& target)
      : nest_(nest),
        parts_(nest),
        schedule_(schedule),
        writer_(nest, target),
        builder_(writer_.builder()),
        dtype_(nest.terms[parts_.products[0].result].dtype),
        blocks_(writer_, dtype_, nest.terms[parts_.products[0].reduction->factors[0]].dtype),
        lanes_(blocks_.lanes()),
        resident_(schedule.vector_axis),
        streamed_(resident_ == parts_.key ? parts_.queries.back() : parts_.key),
        vectors_(schedule.unroll[resident_]),
        width_(vectors_ * lanes_),
        panels_(ceil_div(schedule.tile[resident_], width_)),
        height_(schedule.tile[streamed_]) {
    allocate();
  }

  kernel::Kernel write() {
    std::vector<int> axes = parts_.batch;
    if (resident_ != parts_.key) axes.insert(axes.end(), parts_.queries.begin(), parts_.queries.end() - 1);
    const bool is_serial = streamed_sum_ != nullptr;
    if (!is_serial) axes.push_back(resident_);
    const Shape sizes = tile_sizes(schedule_, axes);
    return builder_.finish(writer_.each_tile(axes, sizes, [&](Value number) {
      const std::vector<Span> spans = writer_.tile(axes, sizes, number);
      base_ = writer_.origin();
      for (const Span& span : spans) base_.position[span.axis] = span.origin;
      if (!is_serial) return write_tile(spans.back());
      each_tile({resident_}, [&](const Span& tile) { write_tile(tile); });
    }));
  }

 private:
  /// Some of the resident side, by some of the streamed.
  struct Pairs {
    Index number;  ///< Of the panel, in its task.
    Span panel;
    Span block;
  };

  int64_t extent(int axis) const { return nest_.axes[axis].extent; }
  /// The rows that a panel of features takes when it is transposed.
  int64_t panel_rows(int axis) const { return round_up(extent(axis), lanes_); }
  Block panel_of(const Block& all, int axis, const Index& number) const { return all.from(number * panel_rows(axis)); }
  size_t resident_factor() const { return resident_ == parts_.key ? 1 : 0; }

  TermId weight_of(const Sum& sum) const { return blocks_.multiplies_pairs() ? sum.weight() : parts_.wide_weight(sum); }

  void allocate() {
    const auto stream = [&](TermId term, int axis) {
      if (!streams_.contains(term)) streams_[term] = {axis, blocks_.allocate(height_, extent(axis))};
    };
    for (const auto& [reduction, result, axis] : parts_.products) {
      panels_of_[result] = blocks_.allocate(panels_ * panel_rows(axis), width_);
      pairs_[result] = blocks_.allocate(height_, width_);
      stream(reduction->factors[1 - resident_factor()], axis);
    }
    std::vector<TermId> roots;
    if (parts_.has_softmax()) {
      softmax_ = blocks_.allocate(2 * panels_, width_);
      roots.push_back(parts_.score);
    }
    for (const Sum& sum : parts_.sums) {
      // Weights take the places of the products while those last.
      const size_t count = weights_.size();
      if (!weights_.contains(weight_of(sum))) {
        weights_[weight_of(sum)] =
            count < pairs_.size() ? pairs_.at(parts_.products[count].result) : blocks_.allocate(height_, width_);
      }
      roots.push_back(weight_of(sum));
      if (sum.reduction->over == nest_.axes[streamed_].role) {
        resident_sums_.push_back(&sum);
        panels_of_[sum.result] = blocks_.allocate(panels_ * panel_rows(sum.axis), width_);
        stream(sum.features(), sum.axis);
      } else {
        streamed_sum_ = &sum;
        streamed_columns_ = round_up(extent(sum.axis), streamed_vectors() * lanes_);
        resident_features_ = blocks_.allocate(panels_ * width_, streamed_columns_);
        streamed_sums_ = blocks_.allocate(height_, streamed_columns_);
      }
    }
    for (const TermId term : modifiers_of(nest_, roots)) {
      if (lies_across_lanes(term)) modifiers_[term] = blocks_.allocate(round_up(height_, lanes_), width_);
    }
  }

  /// Whether a term such as a mask is better read along the streamed side, and then transposed.
  bool lies_across_lanes(TermId term) const {
    const auto cost = [&](int axis) {
      double sum = 0;
      for (const Term* load : loads_of(nest_, {term})) sum += access_cost(nest_, load->index, axis, lanes_);
      return sum;
    };
    return nest_.terms[term].dtype == dtype_ && varies(nest_, {term}, {streamed_}) && cost(streamed_) < cost(resident_);
  }

  int64_t streamed_vectors() const {
    return tile_vectors(builder_.target(), ceil_div(extent(streamed_sum_->axis), lanes_));
  }

  /// Moves the base over the tiles of these axes, in order, and gives the span of the last axis.
  void each_tile(const std::vector<int>& axes, const std::function<void(const Span&)>& body) {
    if (axes.size() > 1)
      return each_tile({axes[0]}, [&](const Span&) { each_tile({axes.begin() + 1, axes.end()}, body); });
    const int64_t size = std::min<int64_t>(schedule_.tile[axes[0]], extent(axes[0]));
    blocks_.each(writer_.length(whole(nest_, axes[0])), extent(axes[0]), size, [&](const Index& origin) {
      base_.position[axes[0]] = origin;
      body({axes[0], origin, size});
    });
  }

  void each_panel(const Span& tile, const std::function<void(const Index&, const Span&)>& body) {
    blocks_.each(writer_.length(tile), tile.size, width_,
                 [&](const Index& first) { body(first / width_, {resident_, tile.origin + first, width_}); });
  }

  void when_needed(const Span& resident, const Span& streamed, const std::function<void()>& body) {
    const Span& queries = resident_ == parts_.key ? streamed : resident;
    const Span& keys = resident_ == parts_.key ? resident : streamed;
    builder_.when(parts_.is_needed(writer_, base_, queries.origin + (queries.size - 1), keys.origin), body);
  }

  void write_tile(const Span& tile) {
    each_panel(tile, [&](const Index& number, const Span& panel) { start_panel(number, panel); });
    each_tile(resident_ == parts_.key ? parts_.queries : std::vector{parts_.key},
              [&](const Span& block) { when_needed(tile, block, [&] { write_block(tile, block); }); });
    each_panel(tile, [&](const Index& number, const Span& panel) { finish_panel(number, panel); });
  }

  void start_panel(const Index& number, const Span& panel) {
    for (const auto& [reduction, result, axis] : parts_.products) {
      blocks_.copy_transposed(reduction->factors[resident_factor()], base_, panel, whole(nest_, axis),
                              panel_of(panels_of_.at(result), axis, number));
    }
    for (const Sum* sum : resident_sums_) {
      blocks_.fill(panel_of(panels_of_.at(sum->result), sum->axis, number), panel_rows(sum->axis), width_,
                   blocks_.zeros());
    }
    if (parts_.has_softmax()) {
      blocks_.fill(softmax_.from(number * 2), 1, width_, builder_.constant(Scalar::lowest(dtype_)));
      blocks_.fill(softmax_.from(number * 2 + 1), 1, width_, blocks_.zeros());
    }
    if (streamed_sum_ == nullptr) return;
    const Block features = resident_features_.from(number * width_);
    if (streamed_columns_ > panel_rows(streamed_sum_->axis))
      blocks_.fill(features, width_, streamed_columns_, blocks_.zeros());
    blocks_.copy(streamed_sum_->features(), base_, panel, whole(nest_, streamed_sum_->axis), features, 0);
  }

  void write_block(const Span& tile, const Span& block) {
    for (const auto& [term, stream] : streams_)
      blocks_.copy(term, base_, block, whole(nest_, stream.axis), stream.block, kMaxTileRows - 1);
    if (streamed_sum_ != nullptr) blocks_.fill(streamed_sums_, height_, streamed_columns_, blocks_.zeros());
    each_panel(tile, [&](const Index& number, const Span& panel) {
      when_needed(panel, block, [&] { write_pairs({number, panel, block}); });
    });
    if (streamed_sum_ != nullptr) store_streamed_sums(tile, block);
  }

  void write_pairs(const Pairs& pairs) {
    for (const auto& [term, block] : modifiers_) blocks_.copy_transposed(term, base_, pairs.panel, pairs.block, block);
    for (const AttentionNest::Product& product : parts_.products) multiply_product(product, pairs);
    std::vector<Value> rescalings;
    if (parts_.has_softmax()) {
      rescalings = write_softmax(pairs);
    } else {
      each_pair(pairs, [&](Site& site, const Index& row, int64_t vector) {
        for (const auto& [result, block] : pairs_) site.values[result] = blocks_.load(block, row, vector * lanes_);
        store_weights(site, row, vector);
      });
    }
    for (const Sum* sum : resident_sums_) multiply_resident_sum(*sum, pairs, rescalings);
    if (streamed_sum_ != nullptr) multiply_streamed_sum(pairs);
  }

  /// Gives each vector of pairs with its row and its number in the row.
  void each_pair(const Pairs& pairs, const std::function<void(Site&, const Index&, int64_t)>& body) {
    blocks_.each(writer_.length(pairs.block), pairs.block.size, 1, [&](const Index& row) {
      for (int64_t vector = 0; vector < vectors_; ++vector) {
        Site site = blocks_.at_vector(base_, pairs.panel, vector * lanes_);
        site.position[streamed_] = pairs.block.origin + row;
        for (const auto& [term, block] : modifiers_) site.values[term] = blocks_.load(block, row, vector * lanes_);
        body(site, row, vector);
      }
    });
  }

  void store_weights(Site& site, const Index& row, int64_t vector) {
    for (const auto& [term, block] : weights_) blocks_.store(block, row, vector * lanes_, blocks_.evaluate(term, site));
  }

  /// One step of online softmax, which leaves the weights. It returns what the sums so far must be multiplied by.
  std::vector<Value> write_softmax(const Pairs& pairs) {
    const TermId product = parts_.products[0].result;
    const Block scores = pairs_.at(product);
    const Block state = softmax_.from(pairs.number * 2);
    std::vector<Value> maxima;
    std::vector<Value> totals;
    for (int64_t vector = 0; vector < vectors_; ++vector) {
      maxima.push_back(builder_.variable(blocks_.load(state, 0, vector * lanes_)));
      totals.push_back(builder_.variable(blocks_.zeros()));
    }
    each_pair(pairs, [&](Site& site, const Index& row, int64_t vector) {
      site.values[product] = blocks_.load(scores, row, vector * lanes_);
      const Value score = writer_.evaluate(parts_.maximum->factors[0], site);
      builder_.write(maxima[vector], builder_.compute(Op::Max, {builder_.read(maxima[vector]), score}));
      blocks_.store(scores, row, vector * lanes_, score);
    });
    for (Value& maximum : maxima) maximum = builder_.read(maximum);
    each_pair(pairs, [&](Site& site, const Index& row, int64_t vector) {
      site.values[parts_.score] = blocks_.load(scores, row, vector * lanes_);
      parts_.set_softmax(site, maxima[vector]);
      builder_.write(totals[vector], builder_.read(totals[vector]) + writer_.evaluate(parts_.total->factors[0], site));
      store_weights(site, row, vector);
    });
    std::vector<Value> rescalings;
    for (int64_t vector = 0; vector < vectors_; ++vector) {
      const int64_t column = vector * lanes_;
      rescalings.push_back(parts_.rescaling(writer_, blocks_.load(state, 0, column), maxima[vector]));
      const Value total =
          builder_.fma(blocks_.load(state, 1, column), rescalings.back(), builder_.read(totals[vector]));
      blocks_.store(state, 0, column, maxima[vector]);
      blocks_.store(state, 1, column, total);
    }
    return rescalings;
  }

  void multiply_product(const AttentionNest::Product& product, const Pairs& pairs) {
    blocks_.multiply({.left = streams_.at(product.reduction->factors[1 - resident_factor()]).block,
                      .right = panel_of(panels_of_.at(product.result), product.axis, pairs.number),
                      .rows = writer_.length(pairs.block),
                      .most_rows = pairs.block.size,
                      .steps = builder_.index(extent(product.axis)),
                      .most_steps = extent(product.axis),
                      .tile_rows = schedule_.unroll[streamed_],
                      .vectors = vectors_},
                     [&](const Index& row, int64_t vector, Value sum) {
                       blocks_.store(pairs_.at(product.result), row, vector * lanes_, sum);
                     });
  }

  void multiply_resident_sum(const Sum& sum, const Pairs& pairs, const std::vector<Value>& rescalings) {
    const Block sums = panel_of(panels_of_.at(sum.result), sum.axis, pairs.number);
    blocks_.multiply({.left = streams_.at(sum.features()).block,
                      .is_left_transposed = true,
                      .right = weights_.at(weight_of(sum)),
                      .rows = builder_.index(extent(sum.axis)),
                      .most_rows = extent(sum.axis),
                      .steps = writer_.length(pairs.block),
                      .most_steps = pairs.block.size,
                      .tile_rows = schedule_.unroll[streamed_],
                      .vectors = vectors_},
                     [&](const Index& row, int64_t vector, Value part) {
                       const Value before = blocks_.load(sums, row, vector * lanes_);
                       const Value after =
                           rescalings.empty() ? before + part : builder_.fma(before, rescalings[vector], part);
                       blocks_.store(sums, row, vector * lanes_, after);
                     });
  }

  void multiply_streamed_sum(const Pairs& pairs) {
    const int64_t vectors = streamed_vectors();
    blocks_.each(streamed_columns_, vectors * lanes_, [&](const Index& first) {
      blocks_.multiply({.left = weights_.at(weight_of(*streamed_sum_)),
                        .right = resident_features_.from(pairs.number * width_, first),
                        .rows = writer_.length(pairs.block),
                        .most_rows = pairs.block.size,
                        .steps = writer_.length(pairs.panel),
                        .most_steps = width_,
                        .tile_rows = tile_rows(builder_.target(), vectors),
                        .vectors = vectors},
                       [&](const Index& row, int64_t vector, Value part) {
                         const Index column = first + vector * lanes_;
                         blocks_.store(streamed_sums_, row, column, blocks_.load(streamed_sums_, row, column) + part);
                       });
    });
  }

  /// The result holds the bare sum until the last tile that adds to it.
  void store_streamed_sums(const Span& tile, const Span& block) {
    const Store& store = *streamed_sum_->store;
    const Value origin = writer_.value_of(tile.origin);
    const Index following = tile.origin + tile.size;
    const Value has_more = (writer_.value_of(following) < writer_.length(whole(nest_, resident_))) &
                           parts_.is_needed(writer_, base_, block.origin + (block.size - 1), following);
    const Span features{streamed_sum_->axis, 0, extent(streamed_sum_->axis), lanes_};
    writer_.sweep(std::array{block, features}, {base_}, [&](std::vector<Site>& sites) {
      Site& site = sites[0];
      const Index place = streamed_sums_.place(site.position[streamed_] - block.origin, site.position[features.axis]);
      const Value part = writer_.load(streamed_sums_.array, place, {site.position, lanes_});
      const Value is_adding = both(builder_.index(0) < origin, writer_.condition_of(store, site));
      const Value sum = writer_.load(store.array, writer_.at(store.index, site), site, is_adding) + part;
      site.values[streamed_sum_->result] = sum;
      writer_.store(store, builder_.select(has_more, sum, writer_.evaluate(store.value, site)), site);
    });
  }

  void finish_panel(const Index& number, const Span& panel) {
    const Value length = writer_.length(panel);
    blocks_.each(length, width_, lanes_, [&](const Index& first) {
      Site site = blocks_.at_vector(base_, panel, first);
      if (parts_.has_softmax()) {
        const Value maximum = blocks_.load(softmax_, number * 2, first);
        parts_.set_softmax(site, maximum, blocks_.load(softmax_, number * 2 + 1, first));
      }
      for (const Store* store : parts_.row_stores) writer_.store(*store, writer_.evaluate(store->value, site), site);
      for (const Sum* sum : resident_sums_) {
        const Block sums = panel_of(panels_of_.at(sum->result), sum->axis, number).from(0, first);
        const Span rows{resident_, panel.origin + first, lanes_};
        blocks_.each(extent(sum->axis), lanes_,
                     [&](const Index& feature) { store_square(*sum, sums, site, rows, feature); });
      }
    });
  }

  /// Stores a vector of features for each of a vector of resident rows, at which `across` is.
  void store_square(const Sum& sum, const Block& sums, const Site& across, const Span& rows, const Index& feature) {
    std::vector<Value> square;
    for (int lane = 0; lane < lanes_; ++lane) {
      Site site = across;
      site.values[sum.result] = blocks_.load(sums, feature + lane, 0);
      square.push_back(writer_.evaluate(sum.store->value, site));
    }
    square = blocks_.transposed(std::move(square));
    for (int lane = 0; lane < lanes_; ++lane) {
      builder_.when(builder_.index(lane) < writer_.length(rows), [&] {
        Site site = blocks_.at_vector(base_, whole(nest_, sum.axis), feature);
        site.position[resident_] = rows.origin + lane;
        writer_.store(*sum.store, square[lane], site);
      });
    }
  }

  struct Stream {
    int axis = 0;
    Block block;
  };

  const Nest& nest_;
  AttentionNest parts_;
  const Schedule& schedule_;
  LoopWriter writer_;
  kernel::Builder& builder_;
  DType dtype_;
  BlockWriter blocks_;
  int lanes_;
  int resident_;
  int streamed_;
  int64_t vectors_;
  int64_t width_;   ///< Of a panel.
  int64_t panels_;  ///< In a task.
  int64_t height_;  ///< Of a block.
  Site base_;
  std::vector<const Sum*> resident_sums_;  ///< Those with a result for each resident row.
  const Sum* streamed_sum_ = nullptr;

  /// By a reduction's result, [panel][feature][resident]: a product's resident factor, or a resident sum so far.
  std::map<TermId, Block> panels_of_;
  std::map<TermId, Stream> streams_;  ///< [streamed][feature]
  // [streamed][resident], for one panel.
  std::map<TermId, Block> pairs_;
  std::map<TermId, Block> weights_;
  std::map<TermId, Block> modifiers_;
  Block softmax_;  ///< [panel][maximum, total][resident]
  // The streamed sum's factor as [resident][feature], and its part from one tile as [streamed][feature].
  Block resident_features_;
  Block streamed_sums_;
  int64_t streamed_columns_ = 0;
};

}  // namespace

Schedule choose_attention_schedule(const Nest& nest, const Target& target) {
  const AttentionNest parts(nest);
  const int lanes = target.lanes(nest.terms[parts.products[0].result].dtype);
  if (is_decoding(parts, lanes)) return choose_decoding_schedule(parts, target, lanes);
  const bool holds_keys = parts.has_sum_over(Role::Query);
  const int resident = holds_keys ? parts.key : parts.queries.back();
  const int streamed = holds_keys ? parts.queries.back() : parts.key;
  const int64_t length = nest.axes[resident].typical_extent();
  const int64_t vectors = tile_vectors(target, ceil_div(length, lanes));
  const int64_t panels = ceil_div(length, vectors * lanes);

  // More panels share the copies of a block, but make fewer tasks.
  int64_t all_panels = panels;
  for (const int axis : parts.batch) all_panels *= nest.axes[axis].typical_extent();
  const bool is_serial = holds_keys && parts.has_sum_over(Role::Key);
  const int64_t most =
      is_serial
          ? kMaxPanels
          : std::clamp<int64_t>(all_panels / (CostModel(target).tasks.per_thread * target.threads), 1, kMaxPanels);

  Schedule schedule{Shape(nest.rank(), 1), Shape(nest.rank(), 1), resident, lanes};
  schedule.tile[resident] = ceil_div(panels, ceil_div(panels, most)) * vectors * lanes;
  schedule.tile[streamed] = std::min<int64_t>(kBlockRows, nest.axes[streamed].extent);
  schedule.unroll[resident] = vectors;
  schedule.unroll[streamed] = tile_rows(target, vectors);
  return schedule;
}

kernel::Kernel write_attention(const Nest& nest, const Schedule& schedule, const Target& target) {
  if (is_decoding(AttentionNest(nest), schedule.lanes)) return write_decoding(nest, schedule, target);
  return AttentionWriter(nest, schedule, target).write();
}

}  // namespace tenun::cpu
