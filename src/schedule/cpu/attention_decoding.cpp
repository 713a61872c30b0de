#include "schedule/cpu/attention_decoding.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "schedule/cpu/blocks.h"
#include "schedule/nest/accesses.h"
#include "schedule/nest/reduction.h"

namespace tenun::cpu {
namespace {

using kernel::Value;

constexpr int64_t kBlockKeys = 64;
constexpr int64_t kMaxRows = 4;

class DecodingWriter {
 public:
  DecodingWriter(const Nest& nest, const Schedule& schedule, const Target& target)
      : nest_(nest),
        parts_(nest),
        schedule_(schedule),
        writer_(nest, target),
        builder_(writer_.builder()),
        product_(parts_.products[0]),
        sum_(parts_.sums[0]),
        dtype_(nest.terms[product_.result].dtype),
        blocks_(writer_, dtype_, dtype_),
        lanes_(blocks_.lanes()),
        depth_(whole(nest, product_.axis)),
        width_(whole(nest, sum_.axis)),
        rows_(schedule.tile[parts_.queries.back()]),
        queries_(blocks_.allocate(rows_, depth_.size)),
        sums_(blocks_.allocate(rows_, width_.size)),
        softmax_(blocks_.allocate(rows_, 3 * lanes_)),
        scores_(blocks_.allocate(rows_, schedule.tile[parts_.key])) {}

  kernel::Kernel write() {
    std::vector<int> axes = parts_.batch;
    axes.insert(axes.end(), parts_.queries.begin(), parts_.queries.end());
    const Shape sizes = tile_sizes(schedule_, axes);
    return builder_.finish(writer_.each_tile(axes, sizes, [&](Value number) {
      const std::vector<Span> spans = writer_.tile(axes, sizes, number);
      base_ = writer_.origin();
      for (const Span& span : spans) base_.position[span.axis] = span.origin;
      task_ = spans.back();
      task_.size = rows_;
      each_query([&](const Site& site, const Index& row) { start(site, row); });
      const Span keys = whole(nest_, parts_.key);
      const int64_t size = std::min<int64_t>(schedule_.tile[parts_.key], keys.size);
      blocks_.each(writer_.length(keys), keys.size, size, [&](const Index& first) {
        builder_.when(parts_.is_needed(writer_, base_, task_.origin + (rows_ - 1), first),
                      [&] { write_block({parts_.key, first, size}); });
      });
      each_query([&](const Site& site, const Index& row) { finish(site, row); });
    }));
  }

 private:
  /// The vectors in a row of `softmax_`.
  enum State : uint8_t { kMaximum, kTotals, kRescaling };

  Value state(const Index& row, State which) { return blocks_.load(softmax_, row, which * lanes_); }
  void set_state(const Index& row, State which, Value value) { blocks_.store(softmax_, row, which * lanes_, value); }

  /// Gives each row of the blocks with its query. Spare rows repeat the last one.
  void each_query(const std::function<void(const Site&, const Index&)>& body) {
    blocks_.each(rows_, 1, [&](const Index& row) { body(blocks_.at_row(base_, task_, row), row); });
  }

  std::vector<Value> zeroed_variables(int64_t count) {
    std::vector<Value> variables;
    std::generate_n(std::back_inserter(variables), count, [&] { return builder_.variable(blocks_.zeros()); });
    return variables;
  }

  void add_product(Value variable, Value a, Value b) {
    builder_.write(variable, builder_.fma(a, b, builder_.read(variable)));
  }

  /// Lanes that do not exist get `fill`.
  Value evaluate_or(TermId term, Site& site, Scalar fill) {
    const Value value = blocks_.evaluate(term, site);
    return site.mask ? builder_.select(site.mask, value, builder_.constant(fill)) : value;
  }

  void start(const Site& query, const Index& row) {
    blocks_.each(depth_.size, lanes_, [&](const Index& first) {
      Site site = blocks_.at_vector(query, depth_, first);
      blocks_.store(queries_, row, first, evaluate_or(product_.reduction->factors[0], site, {dtype_, 0}));
    });
    blocks_.fill(sums_.from(row), 1, width_.size, blocks_.zeros());
    set_state(row, kMaximum, builder_.constant(Scalar::lowest(dtype_)));
    set_state(row, kTotals, blocks_.zeros());
  }

  /// Lane `i` of the result is the sum of the lanes of vector `i`.
  Value sum_each(std::vector<Value> vectors) {
    std::vector<int> even;
    std::vector<int> odd;
    for (int lane = 0; lane < lanes_; ++lane) {
      even.push_back(2 * lane);
      odd.push_back(2 * lane + 1);
    }
    while (vectors.size() > 1) {
      std::vector<Value> halved;
      for (size_t first = 0; first < vectors.size(); first += 2) {
        const Value evens = builder_.shuffle(vectors[first], vectors[first + 1], even);
        halved.push_back(evens + builder_.shuffle(vectors[first], vectors[first + 1], odd));
      }
      vectors = std::move(halved);
    }
    return vectors[0];
  }

  void write_block(const Span& block) {
    const auto keys = static_cast<int>(lanes_ / std::bit_ceil<uint64_t>(rows_));
    const Value length = writer_.length(block);
    const Value in_vectors = (length + builder_.index(lanes_ - 1)) & builder_.index(-lanes_);
    blocks_.each(in_vectors, round_up(block.size, lanes_), keys,
                 [&](const Index& first) { multiply_keys(block, first, keys); });
    each_query([&](const Site& site, const Index& row) { write_softmax(site, row, block); });
    const int64_t columns = builder_.target().vector_registers / 2 / std::max<int64_t>(rows_, 2) * lanes_;
    for (int64_t first = 0; first < width_.size; first += columns)
      multiply_values(block, first, ceil_div(std::min(columns, width_.size - first), lanes_));
  }

  /// Leaves the products of all queries with some keys, which are as many as fit one vector.
  void multiply_keys(const Span& block, const Index& first, int keys) {
    std::vector<Value> totals = zeroed_variables(lanes_);
    blocks_.each(depth_.size, lanes_, [&](const Index& feature) {
      for (int key = 0; key < keys; ++key) {
        const Site at_key = blocks_.at_row(base_, block, first + key);
        Site site = blocks_.at_vector(at_key, depth_, feature);
        const Value features = evaluate_or(product_.reduction->factors[1], site, {dtype_, 0});
        prefetch(sum_.features(), at_key, width_, feature);
        for (int64_t row = 0; row < rows_; ++row)
          add_product(totals[row * keys + key], blocks_.load(queries_, row, feature), features);
      }
    });
    for (Value& total : totals) total = builder_.read(total);
    const Value products = sum_each(std::move(totals));
    for (int row = 0; row < rows_; ++row) {
      std::vector<int> lanes(keys);
      std::iota(lanes.begin(), lanes.end(), row * keys);
      builder_.store(scores_.array, writer_.value_of(scores_.place(row, first)),
                     builder_.shuffle(products, products, lanes));
    }
  }

  /// Asks for a vector of the features that the other matmul will read next.
  void prefetch(TermId features, Site site, const Span& span, const Index& first) {
    site.position[span.axis] = first;
    for (const Term* load : loads_of(nest_, {features})) {
      if (load->index.coefficient(span.axis) == 1 && load->bounds.empty())
        builder_.prefetch(load->source, writer_.value_of(writer_.at(load->index, site)));
    }
  }

  /// One step of online softmax, which turns a query's products into weights.
  void write_softmax(const Site& query, const Index& row, const Span& block) {
    const auto each_vector = [&](const std::function<Value(Site&, Value)>& replace) {
      blocks_.each(writer_.length(block), block.size, lanes_, [&](const Index& first) {
        Site site = blocks_.at_vector(query, block, first);
        blocks_.store(scores_, row, first, replace(site, blocks_.load(scores_, row, first)));
      });
    };
    const Value before = state(row, kMaximum);
    const Value maxima = builder_.variable(before);
    each_vector([&](Site& site, Value products) {
      site.values[product_.result] = products;
      const Value scores = evaluate_or(parts_.maximum->factors[0], site, Scalar::lowest(dtype_));
      builder_.write(maxima, builder_.compute(Op::Max, {builder_.read(maxima), scores}));
      return scores;
    });
    const Value maximum = builder_.splat(combine_lanes(Op::Max, builder_.read(maxima)), lanes_);
    const Value totals = builder_.variable(blocks_.zeros());
    each_vector([&](Site& site, Value scores) {
      site.values[parts_.score] = scores;
      parts_.set_softmax(site, maximum);
      builder_.write(totals, builder_.read(totals) + writer_.evaluate(parts_.total->factors[0], site));
      return blocks_.evaluate(parts_.wide_weight(sum_), site);
    });
    const Value rescaling = parts_.rescaling(writer_, before, maximum);
    set_state(row, kMaximum, maximum);
    set_state(row, kTotals, builder_.fma(state(row, kTotals), rescaling, builder_.read(totals)));
    set_state(row, kRescaling, rescaling);
  }

  void multiply_values(const Span& block, int64_t first, int64_t vectors) {
    const std::vector<Value> parts = zeroed_variables(rows_ * vectors);
    blocks_.each(writer_.length(block), block.size, 1, [&](const Index& key) {
      Site at_key = base_;
      at_key.position[parts_.key] = block.origin + key;
      const Site ahead = blocks_.at_row(base_, whole(nest_, parts_.key), block.origin + key + block.size);
      for (int64_t vector = 0; vector < vectors; ++vector) {
        Site site = blocks_.at_vector(at_key, width_, first + vector * lanes_);
        const Value features = blocks_.evaluate(sum_.features(), site);
        prefetch(product_.reduction->factors[1], ahead, depth_, first + vector * lanes_);
        for (int64_t row = 0; row < rows_; ++row)
          add_product(parts[row * vectors + vector], blocks_.load_scalar(scores_, row, key), features);
      }
    });
    for (int64_t each = 0; each < rows_ * vectors; ++each) {
      const int64_t row = each / vectors;
      const int64_t column = first + each % vectors * lanes_;
      const Value before = blocks_.load(sums_, row, column);
      blocks_.store(sums_, row, column, builder_.fma(before, state(row, kRescaling), builder_.read(parts[each])));
    }
  }

  void finish(Site query, const Index& row) {
    const Value maximum = builder_.extract(state(row, kMaximum), 0);
    parts_.set_softmax(query, maximum, combine_lanes(Op::Add, state(row, kTotals)));
    for (const Store* store : parts_.row_stores) writer_.store(*store, writer_.evaluate(store->value, query), query);
    blocks_.each(width_.size, lanes_, [&](const Index& first) {
      Site site = blocks_.at_vector(query, width_, first);
      site.values[sum_.result] = blocks_.load(sums_, row, first);
      writer_.store(*sum_.store, writer_.evaluate(sum_.store->value, site), site);
    });
  }

  const Nest& nest_;
  AttentionNest parts_;
  const Schedule& schedule_;
  LoopWriter writer_;
  kernel::Builder& builder_;
  const AttentionNest::Product& product_;
  const AttentionNest::Sum& sum_;
  DType dtype_;
  BlockWriter blocks_;
  int lanes_;
  Span depth_;
  Span width_;
  int64_t rows_;  ///< The queries of a task.
  Block queries_;
  Block sums_;
  Block softmax_;  ///< A query's maximum and rescaling fill all lanes, and the lanes of its totals add up.
  Block scores_;   ///< Of one block. The products come before them, and the weights after.
  Site base_;
  Span task_;  ///< Its queries.
};

}  // namespace

bool is_decoding(const AttentionNest& parts, int lanes) {
  const Axis& queries = parts.nest.axes[parts.queries.back()];
  return parts.has_softmax() && !parts.sums.empty() && 2 * queries.typical_extent() <= lanes;
}

Schedule choose_decoding_schedule(const AttentionNest& parts, const Target& target, int lanes) {
  const Nest& nest = parts.nest;
  Schedule schedule{Shape(nest.rank(), 1), Shape(nest.rank(), 1), parts.key, lanes};
  schedule.tile[parts.key] = kBlockKeys;
  int64_t heads = 1;
  for (const int axis : parts.batch) heads *= nest.axes[axis].typical_extent();
  // Queries share a task, and so one read of the keys, unless that leaves threads idle.
  const int64_t queries = nest.axes[parts.queries.back()].typical_extent();
  const int64_t tasks = std::max(ceil_div(queries, std::min<int64_t>(kMaxRows, lanes / 2)), target.threads / heads);
  schedule.tile[parts.queries.back()] = ceil_div(queries, tasks);
  return schedule;
}

kernel::Kernel write_decoding(const Nest& nest, const Schedule& schedule, const Target& target) {
  return DecodingWriter(nest, schedule, target).write();
}

}  // namespace tenun::cpu
