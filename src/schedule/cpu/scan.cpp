// Each row has a running total in a register. A vector along the row is first scanned within itself, so only one step
// for each vector waits for the one before. A long sum of floats starts anew in each block, and keeps the blocks before
// in a second total, which bounds its rounding.

#include "schedule/cpu/scan.h"

#include "schedule/nest/reduction.h"

namespace tenun::cpu {
namespace {

using kernel::Value;

constexpr int64_t kBlock = 1024;

class ScanWriter {
 public:
  ScanWriter(const Nest& nest, const Schedule& schedule, const Target& target)
      : nest_(nest),
        schedule_(schedule),
        scan_(nest.reductions[0]),
        axis_(nest.axes_with(Role::Serial)[0]),
        writer_(nest, target),
        builder_(writer_.builder()) {}

  kernel::Kernel write() {
    const std::vector<int> axes = nest_.axes_with(Role::Parallel);
    const Shape sizes = tile_sizes(schedule_, axes);
    return builder_.finish(writer_.each_tile(axes, sizes, [&](Value number) {
      std::vector<Span> spans = writer_.tile(axes, sizes, number);
      for (Span& span : spans) {
        span.lanes = lanes_along(span.axis);
        span.unroll = schedule_.unroll[span.axis];
      }
      writer_.sweep(spans, {writer_.origin()}, [&](std::vector<Site>& rows) { scan_rows(rows); });
    }));
  }

 private:
  int lanes_along(int axis) const { return axis == schedule_.vector_axis ? schedule_.lanes : 1; }

  std::vector<Value> start_totals(size_t count) {
    std::vector<Value> totals(count);
    for (Value& total : totals) total = start_total(writer_, nest_, scan_, schedule_.lanes);
    return totals;
  }

  void scan_rows(const std::vector<Site>& rows) {
    const int64_t extent = nest_.axes[axis_].extent;
    const Span whole{axis_, 0, extent, lanes_along(axis_)};
    const bool rounds = scan_.aggregate == Aggregate::Sum && is_float(accumulator_type(nest_, scan_));
    if (!rounds || extent <= kBlock) {
      scan_span(rows, whole, {});
      return;
    }
    const std::vector<Value> before = start_totals(rows.size());
    const Value blocks =
        builder_.raw(Op::Div, writer_.length(whole) + builder_.index(kBlock - 1), builder_.index(kBlock));
    builder_.loop(blocks, [&](Value block) {
      const Index origin = writer_.bind(block, ceil_div(extent, kBlock)) * kBlock;
      const std::vector<Value> totals = scan_span(rows, {axis_, origin, kBlock, whole.lanes}, before);
      for (size_t row = 0; row < rows.size(); ++row)
        builder_.write(before[row], builder_.read(before[row]) + builder_.read(totals[row]));
    });
  }

  /// `before` has the sums of earlier blocks, or is empty. Gives the span's own totals.
  std::vector<Value> scan_span(const std::vector<Site>& rows, const Span& span, const std::vector<Value>& before) {
    const std::vector<Value> totals = start_totals(rows.size());
    writer_.sweep(std::array{span}, rows, [&](std::vector<Site>& points) {
      for (size_t row = 0; row < points.size(); ++row) {
        const Value within = advance(totals[row], points[row]);
        points[row].values[result_of(nest_, scan_)] = before.empty() ? within : builder_.read(before[row]) + within;
        writer_.finish_point(points[row]);
      }
    });
    return totals;
  }

  /// Takes a point into the total, and gives the totals up to each of its lanes.
  Value advance(Value total, Site& point) {
    const Op op = combiner(scan_.aggregate);
    const Value earlier = builder_.read(total);
    Value terms = builder_.splat(writer_.evaluate(scan_.factors[0], point), schedule_.lanes);
    Value all = terms;
    if (const int lanes = lanes_along(axis_); lanes > 1) {
      terms = scan_lanes(scan_.aggregate, terms);
      all = builder_.shuffle(terms, terms, std::vector(lanes, lanes - 1));
    }
    builder_.write(total, builder_.compute(op, {earlier, all}));
    return builder_.compute(op, {earlier, terms});
  }

  const Nest& nest_;
  const Schedule& schedule_;
  const Reduction& scan_;
  int axis_;
  LoopWriter writer_;
  kernel::Builder& builder_;
};

}  // namespace

kernel::Kernel write_scan(const Nest& nest, const Schedule& schedule, const Target& target) {
  return ScanWriter(nest, schedule, target).write();
}

}  // namespace tenun::cpu
