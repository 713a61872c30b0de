#include "schedule/cpu/routines/routine_writer.h"

#include <algorithm>
#include <bit>

#include "schedule/cost/cost_model.h"
#include "schedule/nest/accesses.h"

namespace tenun::cpu {
namespace {

using kernel::Value;
using namespace routine;

/// Fewer matrices leave too much of a vector empty to be factored together.
constexpr int64_t kMinMembers = 4;
/// A tile has fewer sides if they are long, so that it stays in the cache.
constexpr int64_t kMaxTileElements = 1 << 16;
constexpr int64_t kMinTileSides = 2;
/// In vectors.
constexpr int64_t kMinLongSide = 2;
/// A loop that copies single elements is unrolled up to this length.
constexpr int64_t kMaxUnrolled = 16;

}  // namespace

RoutineWriter::RoutineWriter(const Nest& nest, const Target& target)
    : LoopWriter(nest, target),
      nest_(nest),
      routine_(nest.routine.value_or(Routine())),
      dtype_(nest.terms[routine_.arguments[has(kMatrix) ? kMatrix : kSides]].dtype),
      lanes_(target.lanes(dtype_)),
      members_(static_cast<int>(choose_members(target))) {}

/// A matrix in each lane wastes no lanes and needs no sums across them, but only small ones stay in the cache so.
int64_t RoutineWriter::choose_members(const Target& target) const {
  const int64_t batch = nest_.axes[kBatchAxis].typical_extent();
  const int64_t parts = has(kMatrix + 1) ? 2 : 1;
  const int64_t vectors = routine_.limits[kRowAxis] * routine_.limits[kColumnAxis] * parts;
  // Among members, an exchange looks at every row. That shows where there is no other work.
  if (!has(kMatrix) && routine_.limits[kRowAxis] > lanes_) return 1;
  if (batch < kMinMembers || vectors * target.vector_bytes > CostModel(target).caches.level1_bytes) return 1;
  return std::min<int64_t>(lanes_, std::bit_floor<uint64_t>(batch));
}

int64_t RoutineWriter::side_tile() const {
  const int64_t widest = members_ > 1 ? lanes_ : 2 * lanes_;
  const int64_t fitting = std::clamp(kMaxTileElements / routine_.limits[kRowAxis], kMinTileSides, widest);
  return std::min(routine_.limits[kSideAxis], fitting);
}

int64_t RoutineWriter::task_count() {
  const auto typical = [&](int axis) { return nest_.axes[axis].typical_extent(); };
  const int64_t groups = ceil_div(typical(kBatchAxis), members_) * ceil_div(typical(kSideAxis), side_tile());
  // Each element is copied, which takes about a whole instruction, and then updated in vectors in each step.
  const int64_t elements = members_ * typical(kRowAxis) * (typical(kColumnAxis) + side_tile());
  const int64_t work = groups * elements * (2 * lanes_ + typical(kStepAxis));
  const Target& target = builder().target();
  const CostModel::Tasks costs = CostModel(target).tasks;
  return std::clamp<int64_t>(work / costs.min_work, 1, std::min(groups, target.threads * costs.per_thread));
}

kernel::Kernel RoutineWriter::write(void (*algorithm)(RoutineWriter&)) {
  const std::vector<int> tiled = {kBatchAxis, kSideAxis};
  const Shape sizes{members_, side_tile()};
  const int64_t tasks = task_count();
  for (int axis = 0; axis < kRoutineAxes; ++axis) spans_.push_back({axis, 0, routine_.limits[axis]});
  each_of_share(tile_count(tiled, sizes), tasks, [&](Value number) {
    for (const Span& span : tile(tiled, sizes, number)) spans_[span.axis] = span;
    algorithm(*this);
  });
  return builder().finish(tasks);
}

Value RoutineWriter::extent(int axis) { return axis == Axes::kNone ? builder().index(1) : length(spans_[axis]); }

bool RoutineWriter::lies_along(int slot, Axes axes) const {
  double saving = 0;
  for (const Term* load : loads_of(nest_, {routine_.arguments[slot]}))
    saving +=
        access_cost(nest_, load->index, axes.across, lanes_) - access_cost(nest_, load->index, axes.along, lanes_);
  return saving >= 0;
}

Lines RoutineWriter::make_lines(Axes axes, Lines::Form form, bool in_whole_vectors) {
  const auto most = [&](int axis) { return axis == Axes::kNone ? 1 : spans_[axis].size; };
  form.members = members_;
  form.most_lines = round_up(most(axes.across), in_whole_vectors ? lanes_ : 1);
  form.most_length = most(axes.along);
  return {builder(), form, extent(axes.across), extent(axes.along)};
}

Lines RoutineWriter::make_list(int axis, DType dtype, bool is_complex) {
  return make_lines({.along = axis}, {dtype, is_complex}, false);
}

Lines RoutineWriter::load_list(int slot) {
  const Lines list = make_list(kStepAxis, nest_.terms[routine_.arguments[slot]].dtype, has(slot + 1));
  fill(slot, list, {.along = kStepAxis}, false, Part::Whole);
  return list;
}

Lines RoutineWriter::load(int slot, Axes axes, Part part) {
  const auto covering = static_cast<int64_t>(std::bit_ceil<uint64_t>(spans_[axes.along].size));
  const int width = members_ > 1 ? 1 : static_cast<int>(std::min<int64_t>(lanes_, covering));
  const bool transposes = width > 1 && !lies_along(slot, axes) && 2 * spans_[axes.across].size > width;
  const Lines lines = make_lines(axes, {.dtype = dtype_, .is_complex = has(slot + 1), .width = width},
                                 transposes || axes.across == kRowAxis);
  fill(slot, lines, axes, transposes, part);
  return lines;
}

void RoutineWriter::fill(int slot, const Lines& lines, Axes axes, bool transposes, Part part) {
  each_chunk(lines, axes, transposes, [&](Site& site, Value line, Value position) {
    const auto copy = [&] { lines.set(line, Lines::Chunk{position}, argument_at(slot, site)); };
    if (part == Part::Whole) return copy();
    const bool starts_at_diagonal = (part == Part::Lower) == (axes.along == kRowAxis);
    builder().when(starts_at_diagonal ? line < position + builder().index(lines.form().width) : position <= line, copy);
  });
  if (transposes) lines.transpose_squares();
}

bool RoutineWriter::has_one_long_side() const {
  return members_ == 1 && routine_.limits[kSideAxis] == 1 && routine_.limits[kColumnAxis] >= kMinLongSide * lanes_;
}

Number RoutineWriter::read_element(Axes axes, Value line, Value position) {
  Site site = start_of_line(axes, line);
  site.position[axes.along] = bind(position, spans_[axes.along].size);
  return argument_at(kMatrix, site);
}

void RoutineWriter::read_chunks(Axes axes, const std::vector<Value>& lines, Value first,
                                const std::function<void(const std::vector<Number>&)>& use) {
  std::vector<Site> starts(lines.size());
  std::ranges::transform(lines, starts.begin(), [&](Value line) { return start_of_line(axes, line); });
  const Index number = bind(first >> std::countr_zero<unsigned>(lanes_), ceil_div(spans_[axes.along].size, lanes_));
  const Span chunk{.axis = axes.along, .origin = number * lanes_, .size = lanes_, .lanes = lanes_};
  sweep({&chunk, 1}, std::move(starts), [&](std::vector<Site>& sites) {
    std::vector<Number> chunks(sites.size());
    std::ranges::transform(sites, chunks.begin(), [&](Site& site) { return argument_at(kMatrix, site); });
    use(chunks);
  });
}

// Results lie by columns.
void RoutineWriter::store(int slot, const Lines& lines, Axes axes) {
  const auto is_part = [&](int result) { return result == slot || result == slot + 1; };
  if (std::ranges::none_of(routine_.results, is_part)) return;
  const auto store_parts = [&](Site& site, const Number& value) {
    for (size_t which = 0; which < routine_.results.size(); ++which) {
      const int result = routine_.results[which];
      if (is_part(result)) LoopWriter::store(nest_.stores[which], result == slot ? value.real : value.imaginary, site);
    }
  };
  const bool has_rows = axes.across == kRowAxis;
  if (members_ == 1) {
    const bool transposes = has_rows && lines.form().width > 1;
    if (transposes) lines.transpose_squares();
    return each_chunk(lines, axes, transposes, [&](Site& site, Value line, Value position) {
      store_parts(site, lines.at(line, Lines::Chunk{position}));
    });
  }
  // Single stores in the order of memory beat a scatter instruction.
  std::vector<Span> spans = {spans_[kBatchAxis]};
  for (const int axis : has_rows ? std::array{axes.along, axes.across} : std::array{axes.across, axes.along}) {
    if (axis != Axes::kNone) spans.push_back(spans_[axis]);
  }
  Span& inner = spans.back();
  if (spans.size() > 1 && !nest_.axes[inner.axis].varies() && inner.size <= kMaxUnrolled) inner.unroll = inner.size;
  sweep(spans, {corner()}, [&](std::vector<Site>& sites) {
    for (Site& site : sites) {
      const auto place = [&](int axis) { return within_group(site, axis); };
      store_parts(site, lines.of_member(place(axes.across), place(axes.along), place(kBatchAxis)));
    }
  });
}

void RoutineWriter::each_chunk(const Lines& lines, Axes axes, bool transposes, const Visit& visit) {
  const int width = lines.form().width;
  std::vector<Span> spans;
  if (members_ > 1) spans.emplace_back(spans_[kBatchAxis]).lanes = members_;
  for (const int axis : transposes ? std::array{axes.along, axes.across} : std::array{axes.across, axes.along}) {
    if (axis != Axes::kNone) spans.push_back(spans_[axis]);
  }
  if (width > 1) spans.back().lanes = width;
  sweep(spans, {corner()}, [&](std::vector<Site>& sites) {
    const Value line = within_group(sites[0], axes.across);
    const Value position = within_group(sites[0], axes.along);
    // Such a chunk lies where transposing its square takes it from, or brings it to.
    const Value turn = transposes ? position & builder().index(width - 1) : builder().index(0);
    visit(sites[0], line + turn, position - turn);
  });
}

Number RoutineWriter::argument_at(int slot, Site& site) {
  const Value real = evaluate(routine_.arguments[slot], site);
  return {real, has(slot + 1) ? evaluate(routine_.arguments[slot + 1], site) : Value()};
}

Site RoutineWriter::corner() const {
  Site site = origin();
  for (const Span& span : spans_) site.position[span.axis] = span.origin;
  return site;
}

Site RoutineWriter::start_of_line(Axes axes, Value line) {
  Site site = corner();
  site.position[axes.across] = bind(line, spans_[axes.across].size);
  return site;
}

Value RoutineWriter::within_group(const Site& site, int axis) {
  return axis == Axes::kNone ? builder().index(0) : value_of(in_lane(site.position[axis] - spans_[axis].origin, 0));
}

}  // namespace tenun::cpu
