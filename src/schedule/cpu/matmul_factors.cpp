#include "schedule/cpu/matmul_factors.h"

#include <algorithm>

#include "schedule/cost/cost_model.h"
#include "schedule/nest/accesses.h"

namespace tenun::cpu {
namespace {

using kernel::Value;

/// The place of a site within a block, in row-major order.
Index place_in(const std::vector<Span>& block, const Site& site) {
  Index place;
  for (const Span& span : block) place = place * span.size + (site.position[span.axis] - span.origin);
  return place;
}

}  // namespace

std::vector<Span> joined(std::vector<Span> outer, const std::vector<Span>& inner) {
  outer.insert(outer.end(), inner.begin(), inner.end());
  return outer;
}

MatmulFactors::MatmulFactors(const MatmulForm& form, const Schedule& schedule, LoopWriter& writer,
                             const MatmulTask& task)
    : form_(form),
      nest_(form.nest),
      schedule_(schedule),
      writer_(writer),
      builder_(writer.builder()),
      task_(task),
      factors_(nest_.reductions[0].factors),
      column_(schedule.vector_axis),
      row_axes_(nest_.axes_with(Role::Row)),
      width_(schedule.unroll[column_] * schedule.lanes),
      height_(element_count(tile_sizes(schedule, row_axes_))),
      depth_(element_count(tile_sizes(schedule, form.step_axes))),
      rows_adjacent_(!form.is_direct && copies_along_rows()),
      strip_(rows_adjacent_ ? strip_rows() : 1),
      strip_stride_(padded(strip_ * depth_)),
      matrices_(nest_.points(form.expansion.axes)),
      matrix_stride_(padded(schedule.tile[column_] * depth_)),
      left_(add_left()),
      right_(add_right()) {}

int MatmulFactors::add_left() {
  if (form_.is_direct) return nest_.terms[factors_[0]].source;
  const int64_t groups = strip_stride_ * ceil_div(height_, strip_) + schedule_.lanes;
  return builder_.add_array({kernel::Space::Shared, form_.step_types[0], groups * form_.group});
}

int MatmulFactors::add_right() {
  if (form_.is_packed) return nest_.terms[factors_[1]].source;
  return builder_.add_array({kernel::Space::Shared, form_.step_types[1], matrices_ * matrix_stride_ * form_.group});
}

/// A row's length in whole cache lines, and an odd number of them, so that rows spread over the cache's sets.
int64_t MatmulFactors::padded(int64_t elements) const {
  const int64_t line = CostModel(builder_.target()).caches.line_bytes / size_of(form_.accumulator);
  return (ceil_div(elements, line) | 1) * line;
}

/// The lanes with which an axis can be copied: a block must not end inside a vector.
int MatmulFactors::lanes_along(int axis) const {
  const bool whole = schedule_.tile[axis] >= nest_.axes[axis].extent || schedule_.tile[axis] % schedule_.lanes == 0;
  return whole ? schedule_.lanes : 1;
}

bool MatmulFactors::copies_along_rows() const {
  if ((form_.skips_zeros || form_.group > 1) && form_.lies_in_groups(0)) return false;
  if (joined_steps() > 0) return false;
  const auto cost = [&](int axis) { return vector_cost(nest_, {factors_[0]}, axis, lanes_along(axis)); };
  return cost(row_axes_.back()) < cost(form_.step_axes.back());
}

/// One vector, so that a tile reads its steps in sequence. If vectors would straddle such strips, one holds all rows.
int64_t MatmulFactors::strip_rows() const {
  const int64_t inner = std::min(schedule_.tile[row_axes_.back()], nest_.axes[row_axes_.back()].extent);
  const bool has_one_run = height_ == schedule_.tile[row_axes_.back()];
  return has_one_run || inner % schedule_.lanes == 0 ? schedule_.lanes : padded(height_);
}

Index MatmulFactors::left_place(const Index& row, const Index& step) const {
  if (rows_adjacent_ && strip_ >= height_) return step * strip_ + row;
  return row / strip_ * strip_stride_ + step * strip_ + row % strip_;
}

/// A factor's groups at a site whose lanes run along an axis, one group after the other.
Value MatmulFactors::evaluate_groups(size_t factor, const Site& site, int axis) {
  const auto evaluate = [&](Site at) {
    return builder_.splat(builder_.cast(writer_.evaluate(factors_[factor], at), form_.step_types[factor]), at.lanes);
  };
  if (form_.group == 1) return evaluate(site);
  Site at = site;
  if (axis != form_.step_axes.back() || !form_.lies_in_groups(factor)) {
    std::vector<Value> values;
    for (int64_t place = 0; place < form_.group; ++place) {
      at.position[form_.group_axis()] = place;
      values.push_back(evaluate(at));
    }
    return builder_.interleave(values);
  }
  const Index first = writer_.in_lane(site.position[axis], 0);
  at.lanes *= static_cast<int>(form_.group);
  if (site.mask) at.mask = builder_.interleave(std::vector(form_.group, site.mask));
  const Index lane = writer_.use_lanes(at.lanes);
  at.position[axis] = first + lane / form_.group;
  at.position[form_.group_axis()] = lane % form_.group;
  const Value groups = evaluate(at);
  writer_.use_lanes(site.lanes);
  return groups;
}

/// Stores whole vectors, whatever the site's mask. The place counts groups.
void MatmulFactors::store_groups(int array, const Index& place, Value groups) {
  builder_.store(array, writer_.value_of(writer_.in_lane(place, 0) * form_.group), groups);
}

/// Packed weights split the depth into words and their codes, each too few for a vector. Gives the number of last step
/// axes along which the first factor lies as along one, in whole vectors, or 0 if there is no need or no way.
int MatmulFactors::joined_steps() const {
  const std::vector<int>& steps = form_.step_axes;
  if (form_.group > 1 && !form_.lies_in_groups(0)) return 0;
  const std::vector<TermId> terms = nest_.needed_by({factors_[0]});
  const int inner = steps.back();
  int64_t run = 1;
  for (int count = 1; count <= std::ssize(steps); ++count) {
    const int axis = steps.end()[-count];
    const auto continues_run = [&](TermId id) {
      const Term& term = nest_.terms[id];
      const int64_t stride = term.index.coefficient(inner);
      return term.bounds.empty() && !term.index.divides(axis) && (stride == 0 || stride == form_.group) &&
             term.index.coefficient(axis) == run * stride;
    };
    const bool is_whole = !nest_.axes[axis].varies() && schedule_.tile[axis] >= nest_.axes[axis].extent;
    if (run >= schedule_.lanes || !is_whole || !std::ranges::all_of(terms, continues_run)) return 0;
    run *= nest_.axes[axis].extent;
    if (run % schedule_.lanes == 0) return count > 1 ? count : 0;
  }
  return 0;
}

/// The last axis stands for all that are joined, and so runs past its own end.
void MatmulFactors::copy_left_joined(const std::vector<Span>& block) {
  const int inner = block.back().axis;
  const auto first_joined = block.end() - joined_steps();
  int64_t run = 1;
  for (const Span& span : std::span(first_joined, block.end())) run *= span.size;
  const int64_t vectors = run / schedule_.lanes;
  const std::vector<Span> outer = joined(task_.rows, {block.begin(), first_joined});
  writer_.sweep(outer, {task_.base}, [&](std::vector<Site>& sites) {
    const Index lane = writer_.use_lanes(schedule_.lanes);
    builder_.loop(builder_.index(vectors), [&](Value vector) {
      Site site{sites[0].position, schedule_.lanes};
      site.position[inner] = writer_.bind(vector, vectors) * schedule_.lanes + lane;
      store_groups(left_, left_place(place_in(task_.rows, site), place_in(block, site)),
                   evaluate_groups(0, site, inner));
    });
    writer_.use_lanes(1);
  });
}

void MatmulFactors::copy_left(const std::vector<Span>& block) {
  if (form_.is_direct) return;
  if (joined_steps() > 0) return copy_left_joined(block);
  std::vector<Span> spans = rows_adjacent_ ? joined(block, task_.rows) : joined(task_.rows, block);
  Span& inner = spans.back();
  inner.lanes = lanes_along(inner.axis);
  for (const int64_t unroll : {2, 4, 8}) {
    const int64_t stride = unroll * inner.lanes;
    if (inner.size % stride == 0 && nest_.axes[inner.axis].factor() % stride == 0) inner.unroll = unroll;
  }
  if (vector_cost(nest_, {factors_[0]}, inner.axis, inner.lanes) > 1 && !form_.lies_in_groups(0)) inner.unroll = 1;
  writer_.sweep(spans, {task_.base}, [&](std::vector<Site>& sites) {
    // Places are written in rising order, so the spare lanes land where nothing is yet.
    for (const Site& site : sites)
      store_groups(left_, left_place(place_in(task_.rows, site), place_in(block, site)),
                   evaluate_groups(0, site, inner.axis));
  });
}

/// A tile multiplies whole panels, of which the last may have vectors without any column. Those are cleared.
void MatmulFactors::begin_task() {
  if (form_.is_packed || nest_.axes[column_].factor() % width_ == 0) return;
  const int lanes = schedule_.lanes;
  const Value zeros = builder_.constant({form_.step_types[1], 0}, lanes * static_cast<int>(form_.group));
  const Value last = panel_count() - builder_.index(1);
  builder_.when(writer_.length(task_.columns) - last * builder_.index(width_) <= builder_.index(width_ - lanes), [&] {
    const int64_t vectors = depth_ * width_ / lanes;
    const Index first = writer_.bind(last, ceil_div(task_.columns.size, width_)) * vectors;
    builder_.loop(builder_.index(vectors), [&](Value vector) {
      for (int64_t matrix = 0; matrix < matrices_; ++matrix)
        store_groups(right_, matrix * matrix_stride_ + (first + writer_.bind(vector, vectors)) * lanes, zeros);
    });
  });
}

void MatmulFactors::copy_right(const std::vector<Span>& block) {
  if (form_.is_packed) return;
  Span columns = task_.columns;
  if (nest_.axes[column_].factor() % width_ == 0) columns.unroll = schedule_.unroll[column_];
  const auto cost = [&](int axis) { return vector_cost(nest_, {factors_[1]}, axis, schedule_.lanes); };
  const bool transposing = form_.has_panels || (form_.group > 1 && form_.lies_in_groups(1)) ||
                           cost(form_.step_axes.back()) < cost(column_) - 0.5;
  if ((transposing && !form_.has_panels) || matrices_ > 1) columns.unroll = 1;
  const std::vector<Span> spans = transposing ? joined({columns}, block) : joined(block, {columns});
  writer_.sweep(joined(spans, task_.batch), {task_.base}, [&](std::vector<Site>& sites) {
    for (const Site& site : sites) {
      const Index column = site.position[column_] - task_.columns.origin;
      const Index place = (column / width_ * depth_ + place_in(block, site)) * width_ + column % width_;
      store_groups(right_, place_in(task_.batch, site) * matrix_stride_ + place, evaluate_groups(1, site, column_));
    }
  });
}

Position MatmulFactors::origin_of(const std::vector<Span>& spans) const {
  Position position = task_.base.position;
  for (const Span& span : spans) position[span.axis] = span.origin;
  return position;
}

Index MatmulFactors::row_start(const std::vector<Span>& block, const Index& row) const {
  if (!form_.is_direct) return left_place(row, 0) * form_.group;
  Position position = origin_of(block);
  const Position within = unflatten(row, tile_sizes(schedule_, row_axes_), row_major(row_axes_.size()));
  for (size_t place = 0; place < within.size(); ++place)
    position[row_axes_[place]] = position[row_axes_[place]] + within[place];
  return substitute(nest_.terms[factors_[0]].index, position);
}

Index MatmulFactors::panel_start(const std::vector<Span>& block, const Index& panel) const {
  if (form_.is_packed) return stored_panel(block, panel);
  return (task_.matrix * matrix_stride_ + panel * (depth_ * width_)) * form_.group;
}

Index MatmulFactors::stored_panel(const std::vector<Span>& spans, const Index& panel) const {
  Position position = origin_of(spans);
  position[column_] = position[column_] + panel * width_;
  return substitute(nest_.terms[factors_[1]].index, position);
}

Index MatmulFactors::stored_offset(const Index& column) const {
  const Index& index = nest_.terms[factors_[1]].index;
  const Position first(nest_.rank());
  Position position = first;
  position[column_] = column;
  return substitute(index, position) - substitute(index, first);
}

Value MatmulFactors::panel_count() {
  return builder_.raw(Op::Div, writer_.length(task_.columns) + builder_.index(width_ - 1), builder_.index(width_));
}

}  // namespace tenun::cpu
