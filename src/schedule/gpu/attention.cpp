#include "schedule/gpu/attention.h"

#include <algorithm>
#include <bit>

#include "schedule/cost/cost_model.h"
#include "schedule/gpu/task_block.h"
#include "schedule/nest/attention.h"

namespace tenun::gpu {
namespace {

using kernel::Value;

constexpr int64_t kUnroll = 4;
constexpr size_t kCandidates = 4;
constexpr int64_t kFewestColumns = 16;

struct BlockSizes {
  int64_t rows;
  int64_t steps;
  int64_t depth;
  int64_t threads;
};

// Each has as many threads as rows or more, and no more for a row than it has steps.
constexpr std::array<BlockSizes, 9> kSizes = {{{64, 64, 16, 128},
                                               {64, 64, 8, 256},
                                               {64, 32, 16, 128},
                                               {64, 32, 8, 128},
                                               {32, 32, 16, 64},
                                               {32, 32, 16, 128},
                                               {32, 32, 8, 128},
                                               {32, 16, 4, 64},
                                               {16, 16, 4, 64}}};

/// What a kernel's use of registers and shared memory depends on, beside its blocks.
struct Demands {
  DType accumulator;
  std::optional<MatmulInstruction> unit;
  int64_t products;
  bool has_softmax;
};

/// Shares a block among exactly this many threads, in parts that are as square as can be, and in matrix units if the
/// parts are large enough for them.
Tiling share_out(int64_t height, int64_t width, int64_t depth, int64_t threads, int64_t team,
                 const std::optional<MatmulInstruction>& unit) {
  Tiling tiling{height, width, depth};
  const bool fills_unit = unit && height >= unit->m && width >= unit->n && depth >= unit->k;
  if (fills_unit && team > 1 && height / unit->m * (width / unit->n) * team >= threads && team <= threads)
    tiling = {height, width, depth, unit->m, unit->n, team, *unit};
  while (tiling.threads() > threads) {
    const bool widen =
        tiling.own_width < width && (tiling.own_width <= tiling.own_height || tiling.own_height == height);
    (widen ? tiling.own_width : tiling.own_height) *= 2;
  }
  return tiling;
}

/// The tilings of the products, and of the sum.
struct Tilings {
  Tilings(const BlockSizes& sizes, int64_t columns, const Demands& demands, const Target& target)
      : products(share_out(sizes.rows, sizes.steps, sizes.depth, sizes.threads, target.subgroup_threads, demands.unit)),
        sum(share_out(sizes.rows, columns, sizes.steps, sizes.threads, target.subgroup_threads, demands.unit)) {}

  Tiling products;
  Tiling sum;
};

bool fits(const BlockSizes& sizes, int64_t columns, const Demands& demands, const Target& target) {
  const auto [products, sum] = Tilings(sizes, columns, demands, target);
  const DType dtype = demands.accumulator;
  const auto staged = [&](const Tiling& tiling) {
    return block_bytes(tiling, tiling.height, dtype) + block_bytes(tiling, tiling.width, dtype);
  };
  int64_t bytes =
      staged(sum) + passage_bytes(sum) + demands.products * (2 * staged(products) + passage_bytes(products));
  if (demands.has_softmax) bytes += round_up((sizes.threads + 2 * sizes.rows) * size_of(dtype), 32);
  if (demands.has_softmax && sum.uses_fragments()) bytes += block_bytes({sum.height, 1, sum.depth}, sum.height, dtype);
  const auto suits = [&](const Tiling& tiling) {
    return tiling.threads() == sizes.threads && fits_registers(tiling, dtype, target);
  };
  const int64_t all_sums = (demands.products * sizes.steps + columns) * sizes.rows * size_of(dtype) / sizes.threads;
  return suits(products) && suits(sum) && all_sums <= CostModel(target).gpu.all_sums_bytes &&
         sizes.threads <= target.group_threads && bytes <= target.shared_bytes;
}

/// The nest's axes, as a matmul of the weights by the features sees them.
struct Sides {
  explicit Sides(const AttentionNest& parts)
      : has_key_rows(parts.has_sum_over(Role::Query)),
        row(has_key_rows ? parts.key : parts.queries.back()),
        step(has_key_rows ? parts.queries.back() : parts.key),
        batch(parts.batch) {
    std::vector<int>& heads = has_key_rows ? summed_heads : batch;
    heads.insert(heads.end(), parts.queries.begin(), parts.queries.end() - 1);
    if (!parts.sums.empty()) columns = {parts.sums[0].axis};
  }

  bool has_key_rows;
  int row;
  int step;
  std::vector<int> batch;
  std::vector<int> summed_heads;
  std::vector<int> columns;  ///< None if only the softmax's state is stored.
};

Demands demands_of(const AttentionNest& parts, const Target& target) {
  const AttentionNest::Product& first = parts.products[0];
  std::optional<MatmulInstruction> unit = matrix_unit_for(parts.nest, *first.reduction, target);
  // It would not pay for the second sweep that matrix units need.
  if (unit && is_plain_f32(*unit)) unit.reset();
  return {parts.nest.terms[first.result].dtype, unit, std::ssize(parts.products), parts.has_softmax()};
}

Tilings tilings_of(const AttentionNest& parts, const Schedule& schedule, const Target& target) {
  const Sides sides(parts);
  const BlockSizes sizes{schedule.tile[sides.row], schedule.tile[sides.step], schedule.unroll[parts.products[0].axis],
                         schedule.threads};
  const int64_t columns = sides.columns.empty() ? Size(kFewestColumns) : schedule.tile[sides.columns[0]];
  return {sizes, columns, demands_of(parts, target), target};
}

class AttentionWriter {
 public:
  AttentionWriter(const Nest& nest, const Schedule& schedule, const Target& target)
      : nest_(nest),
        parts_(nest),
        sides_(parts_),
        tilings_(tilings_of(parts_, schedule, target)),
        writer_(nest, target),
        builder_(writer_.builder()),
        dtype_(nest.terms[parts_.products[0].result].dtype),
        height_(tilings_.sum.height),
        depth_(tilings_.sum.depth),
        steps_(nest, {sides_.step}),
        task_(writer_, nest, {sides_.batch, {sides_.row}, sides_.columns}, height_, tilings_.sum.width),
        sum_(parts_.sums.empty() ? nullptr : parts_.sums.data()),
        uses_fragments_(sum_ != nullptr && tilings_.sum.uses_fragments()),
        weights_(writer_, uses_fragments_ ? nest.terms[sum_->weight()].dtype : dtype_, height_, depth_, uses_fragments_,
                 1) {}

  kernel::Kernel write() {
    if (sum_ != nullptr) sums_.emplace(writer_, tilings_.sum, std::vector{dtype_});
    parts_.has_softmax() ? write_forward() : write_gradient();
    return builder_.finish(task_.tasks, tilings_.sum.threads());
  }

 private:
  /// The threads of a row each take some of a block's steps.
  struct Softmax {
    SharedBlocks scores;
    Index row;
    Index part;
    int64_t parts;
    /// Shared: a value from each thread, and then two for each row.
    int exchange;
    Value maximum;  ///< A variable, which all threads of a row have alike.
    Value total;    ///< A variable, for this thread's steps.

    Index of_thread(const Index& which, int64_t height) const { return which * height + row; }
  };

  using VisitPairs = std::function<void(Site&, const Index& row, const Index& step, Value exists)>;

  void each_block(const std::function<void(const Index&)>& body) {
    const FlatAxes heads(nest_, sides_.summed_heads);
    const int64_t blocks = ceil_div(steps_.points, depth_);
    builder_.loop(builder_.index(heads.points), [&](Value head) {
      heads.place(writer_, writer_.bind(head, heads.points), 1, task_.base);
      builder_.loop(builder_.index(blocks), [&](Value counter) {
        const Index block = writer_.bind(counter, blocks);
        const Index first_row = task_.rows.first * height_;
        const Index last_query = sides_.has_key_rows ? block * depth_ + (depth_ - 1) : first_row + (height_ - 1);
        const Index first_key = sides_.has_key_rows ? first_row : block * depth_;
        builder_.when(parts_.is_needed(writer_, task_.base, last_query, first_key), [&] { body(block); });
      });
    });
  }

  /// At a row of the task, and at the vector of steps with this number.
  Site site_of(const Index& row, const Index& number, int lanes) {
    Site site = task_.base;
    writer_.use_lanes(1);
    task_.rows.axes.place(writer_, task_.rows.first * height_ + row, 1, site);
    steps_.place(writer_, number, lanes, site);
    return site;
  }

  /// Multiplies a block's products, and gives each vector of them to one thread. A barrier comes before that.
  void visit_products(const Index& block, const VisitPairs& each) {
    const Tiling& tiling = tilings_.products;
    const size_t count = parts_.products.size();
    const size_t row_factor = sides_.has_key_rows ? 1 : 0;
    BlockSums sums(writer_, tiling, std::vector(count, dtype_));
    for (size_t which = 0; which < count; ++which) {
      const Reduction& matmul = *parts_.products[which].reduction;
      const FlatAxes features(nest_, {parts_.products[which].axis});
      Panel left(writer_, nest_, matmul, row_factor, task_.rows, features, task_.base, tiling);
      Panel right(writer_, nest_, matmul, 1 - row_factor, {steps_, block, depth_}, features, task_.base, tiling);
      sums.multiply_all(which, left, right, kUnroll);
    }
    sums.visit(true, [&](const Index& row, const Index& step, const std::vector<Value>& values) {
      for_each_part(steps_, block * depth_ + step, values[0].type.lanes, [&](int lanes, const Index& number, int lane) {
        Site site = site_of(row, number, lanes);
        for (size_t which = 0; which < count; ++which)
          site.values[parts_.products[which].result] =
              lanes == 1 ? builder_.extract(values[which], lane) : values[which];
        each(site, row, step + lane, steps_.contains(writer_, number, lanes));
      });
    });
  }

  /// Stores a term's value for a vector of steps, or `fill` past their end.
  void store(const SharedBlocks& to, TermId term, Scalar fill, Site& site, const Index& row, const Index& step,
             Value exists) {
    const Value value = builder_.select(exists, builder_.cast(writer_.evaluate(term, site), to.dtype),
                                        builder_.constant(fill, site.lanes));
    const auto place = [&](int lane) { return writer_.value_of(to.offset(0, row, step + lane)); };
    if (to.depth_inner) return builder_.store(to.array, place(0), value);
    for (int lane = 0; lane < site.lanes; ++lane) builder_.store(to.array, place(lane), builder_.extract(value, lane));
  }

  void store_weight(Site& site, const Index& row, const Index& step, Value exists) {
    const TermId weight = uses_fragments_ ? sum_->weight() : parts_.wide_weight(*sum_);
    store(weights_, weight, {weights_.dtype, 0}, site, row, step, exists);
  }

  /// Adds the product of the weights and a block of features, after `prepare`, which sees what was stored before.
  void add_block(const Index& block, const std::function<void()>& prepare) {
    Panel features(writer_, nest_, *sum_->reduction, 1, task_.columns, steps_, task_.base, tilings_.sum, 1);
    features.fetch(block);
    features.deposit(block);
    if (features.is_async()) builder_.await_copies(0);
    builder_.barrier();
    prepare();
    sums_->multiply(0, weights_, features.shared(), block, kUnroll);
  }

  void store_sums(const std::function<void(Site&, const Index&)>& prepare) {
    task_.visit(writer_, *sums_, true, [&](Site& site, const Index& row, Value value) {
      prepare(site, row);
      site.values[sum_->result] = value;
      writer_.store(*sum_->store, writer_.evaluate(sum_->store->value, site), site);
    });
  }

  void write_gradient() {
    each_block([&](const Index& block) {
      visit_products(block, std::bind_front(&AttentionWriter::store_weight, this));
      add_block(block, [] {});
    });
    store_sums([](Site& /*site*/, const Index& /*row*/) {});
  }

  Value load(int array, const Index& place) { return builder_.load(array, writer_.value_of(place), 1); }
  /// Where the first or the second of a row's own values lies in the exchange.
  Index of_row(int which, const Index& row) const { return row + tilings_.sum.threads() + which * height_; }

  /// Combines a value from each of the row's threads, with a barrier between their stores and their loads.
  Value combine(const Softmax& softmax, Op op, Value own) {
    builder_.store(softmax.exchange, writer_.value_of(softmax.of_thread(softmax.part, height_)), own);
    builder_.barrier();
    Value all = load(softmax.exchange, softmax.of_thread(0, height_));
    for (int64_t part = 1; part < softmax.parts; ++part)
      all = builder_.compute(op, {all, load(softmax.exchange, softmax.of_thread(part, height_))});
    return all;
  }

  /// Gives each of this thread's steps with its score.
  void each_score(const Softmax& softmax, const std::function<void(const Index&, Value)>& body) {
    const int64_t turns = depth_ / softmax.parts;
    builder_.loop(builder_.index(turns), [&](Value turn) {
      const Index step = writer_.bind(turn, turns) * softmax.parts + softmax.part;
      body(step, load(softmax.scores.array, softmax.scores.offset(0, softmax.row, step)));
    });
  }

  void when_first_part(const Softmax& softmax, const std::function<void()>& body) {
    builder_.when(is_below(writer_, softmax.part, 1), body);
  }

  /// Leaves the factor for the row's sums as its first value in the exchange.
  void raise_maximum(const Softmax& softmax) {
    const Value before = builder_.read(softmax.maximum);
    each_score(softmax, [&](const Index& /*step*/, Value score) {
      builder_.write(softmax.maximum, builder_.compute(Op::Max, {builder_.read(softmax.maximum), score}));
    });
    const Value after = combine(softmax, Op::Max, builder_.read(softmax.maximum));
    const Value rescaling = parts_.rescaling(writer_, before, after);
    builder_.write(softmax.maximum, after);
    builder_.write(softmax.total, builder_.read(softmax.total) * rescaling);
    when_first_part(softmax,
                    [&] { builder_.store(softmax.exchange, writer_.value_of(of_row(0, softmax.row)), rescaling); });
  }

  void add_weights(const Softmax& softmax, const Index& block) {
    each_score(softmax, [&](const Index& step, Value score) {
      Site site = site_of(softmax.row, block * depth_ + step, 1);
      site.values[parts_.score] = score;
      parts_.set_softmax(site, builder_.read(softmax.maximum));
      builder_.write(softmax.total, builder_.read(softmax.total) + writer_.evaluate(parts_.power, site));
      if (sum_ != nullptr) store_weight(site, softmax.row, step, steps_.contains(writer_, block * depth_ + step, 1));
    });
    if (sum_ == nullptr) return builder_.barrier();
    add_block(block, [&] {
      if (!uses_fragments_) sums_->scale_rows([&](const Index& row) { return load(softmax.exchange, of_row(0, row)); });
    });
  }

  void write_forward() {
    const int64_t threads = tilings_.sum.threads();
    const Position thread = digits(writer_, writer_.bind(builder_.thread(), threads), {threads / height_, height_});
    const Softmax softmax{
        .scores = uses_fragments_ ? SharedBlocks(writer_, dtype_, height_, depth_, false, 1) : weights_,
        .row = thread[1],
        .part = thread[0],
        .parts = threads / height_,
        .exchange = builder_.add_array({kernel::Space::Shared, dtype_, threads + 2 * height_}),
        .maximum = builder_.variable(builder_.constant(Scalar::lowest(dtype_))),
        .total = builder_.variable(builder_.constant({dtype_, 0}))};
    const int64_t sweeps = uses_fragments_ ? 2 : 1;
    builder_.loop(builder_.index(sweeps), [&](Value sweep) {
      each_block([&](const Index& block) {
        visit_products(block, std::bind_front(&AttentionWriter::store, this, softmax.scores, parts_.maximum->factors[0],
                                              Scalar::lowest(dtype_)));
        builder_.barrier();
        builder_.when(equal(sweep, builder_.index(0)), [&] { raise_maximum(softmax); });
        builder_.when(equal(sweep, builder_.index(sweeps - 1)), [&] { add_weights(softmax, block); });
      });
    });
    finish_forward(softmax);
  }

  void finish_forward(const Softmax& softmax) {
    const Value maximum = builder_.read(softmax.maximum);
    const Value total = combine(softmax, Op::Add, builder_.read(softmax.total));
    when_first_part(softmax, [&] {
      builder_.store(softmax.exchange, writer_.value_of(of_row(0, softmax.row)), maximum);
      builder_.store(softmax.exchange, writer_.value_of(of_row(1, softmax.row)), total);
      const Value exists = task_.rows.axes.contains(writer_, task_.rows.first * height_ + softmax.row, 1);
      builder_.when(exists & is_below(writer_, task_.columns.first, 1), [&] {
        Site site = site_of(softmax.row, 0, 1);
        parts_.set_softmax(site, maximum, total);
        for (const Store* each : parts_.row_stores) writer_.store(*each, writer_.evaluate(each->value, site), site);
      });
    });
    if (sum_ == nullptr) return;
    builder_.barrier();
    store_sums([&](Site& site, const Index& row) {
      const Value greatest = load(softmax.exchange, of_row(0, row));
      parts_.set_softmax(site, greatest, load(softmax.exchange, of_row(1, row)));
    });
  }

  const Nest& nest_;
  AttentionNest parts_;
  Sides sides_;
  Tilings tilings_;
  LoopWriter writer_;
  kernel::Builder& builder_;
  DType dtype_;
  int64_t height_;
  int64_t depth_;  ///< The steps of a block.
  FlatAxes steps_;
  TaskBlock task_;
  const AttentionNest::Sum* sum_;
  bool uses_fragments_;  ///< For the sum.
  SharedBlocks weights_;
  std::optional<BlockSums> sums_;
};

}  // namespace

std::vector<Schedule> attention_schedules(const Nest& nest, const Target& target) {
  const AttentionNest parts(nest);
  const Sides sides(parts);
  const Demands demands = demands_of(parts, target);
  // Each further block of columns would compute the products again.
  const auto all_columns = static_cast<int64_t>(std::bit_ceil<uint64_t>(nest.points(sides.columns)));
  std::vector<Schedule> schedules;
  for (const int64_t max_columns : {int64_t{128}, int64_t{64}, kFewestColumns}) {
    const int64_t columns = std::clamp(all_columns, kFewestColumns, max_columns);
    for (const BlockSizes& sizes : kSizes) {
      if (!fits(sizes, columns, demands, target)) continue;
      Schedule schedule{Shape(nest.rank(), 1), Shape(nest.rank(), 1), -1, 1, sizes.threads, target.subgroup_threads};
      schedule.tile[sides.row] = sizes.rows;
      schedule.tile[sides.step] = sizes.steps;
      schedule.unroll[parts.products[0].axis] = sizes.depth;
      for (const int axis : sides.columns) schedule.tile[axis] = columns;
      schedules.push_back(schedule);
    }
    if (!schedules.empty()) break;
  }
  std::ranges::stable_sort(schedules, std::greater(), [&](const Schedule& schedule) {
    const auto [products, sum] = tilings_of(parts, schedule, target);
    return static_cast<int>(products.uses_fragments()) + static_cast<int>(sum.uses_fragments());
  });
  schedules.resize(std::min(schedules.size(), kCandidates));
  return schedules;
}

kernel::Kernel write_attention(const Nest& nest, const Schedule& schedule, const Target& target) {
  return AttentionWriter(nest, schedule, target).write();
}

bool can_schedule_attention(DType accumulator, const Target& target) {
  // The smallest blocks are too small for a matrix unit.
  return fits(kSizes.back(), kFewestColumns, {accumulator, std::nullopt, 2, true}, target);
}

}  // namespace tenun::gpu
