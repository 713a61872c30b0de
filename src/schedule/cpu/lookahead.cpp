#include "schedule/cpu/lookahead.h"

#include <algorithm>
#include <map>
#include <set>

#include "schedule/nest/accesses.h"

namespace tenun::cpu {
namespace {

constexpr int64_t kMaxUnrolled = 4;

}  // namespace

void Lookahead::add_loads(const std::vector<TermId>& terms, const std::vector<Span>& spans) {
  for (const Term* load : loads_of(nest_, terms)) {
    if (!is_masked_by_data(nest_, *load)) add(load->source, load->index, spans);
  }
}

void Lookahead::add_stores(const std::vector<Span>& spans) {
  for (const Store& store : nest_.stores) add(store.array, store.index, spans);
}

void Lookahead::add_run(int array, const Index& first, int64_t count) {
  all_.push_back({array, first, {ceil_div(count, line_of(array))}, {line_of(array)}});
}

void Lookahead::add(int array, const Index& index, const std::vector<Span>& spans) {
  const auto [least, greatest] = index.range();
  const int64_t line = line_of(array);
  const bool stays_in_cache = (greatest - least) / line < caches_.level1_bytes / caches_.line_bytes;
  if (!is_plain(index) || stays_in_cache) return;

  Position origin(nest_.rank());
  std::multimap<int64_t, int64_t> sizes_by_stride;
  int64_t backwards = 0;
  for (const Span& span : spans) {
    origin[span.axis] = span.origin;
    const int64_t stride = index.coefficient(span.axis);
    if (stride != 0 && span.size > 1) sizes_by_stride.emplace(std::abs(stride), span.size);
    backwards += std::min<int64_t>(stride, 0) * (span.size - 1);
  }
  // Axes that overlap or adjoin, as a window's do, are walked as one.
  int64_t run = 1;
  Shape counts = {1};
  Strides strides = {line};
  for (const auto& [stride, size] : sizes_by_stride) {
    if (counts.size() == 1 && stride < run + line) {
      run += stride * (size - 1);
    } else if (stride % strides[0] == 0 && stride <= strides[0] * counts[0]) {
      counts[0] += stride / strides[0] * (size - 1);
    } else {
      counts.insert(counts.begin(), size);
      strides.insert(strides.begin(), stride);
    }
  }
  counts.back() = ceil_div(run, line);
  const Lines lines{array, substitute(index, origin) + backwards, counts, strides};
  if (run > 1 && std::ranges::find(all_, lines) == all_.end()) all_.push_back(lines);
}

void Lookahead::fetch(const Index& turn, int64_t turns) {
  kernel::Builder& builder = writer_.builder();
  for (const Lines& lines : all_) {
    const int64_t count = element_count(lines.counts);
    const int64_t share = ceil_div(count, turns);
    const kernel::Value first = writer_.value_of(turn * count / turns);
    const auto fetch_line = [&](kernel::Value step) {
      const Index number = writer_.bind(first + step, count + share);
      const Position position = unflatten(number, lines.counts, row_major(lines.counts.size()));
      builder.prefetch(lines.array, writer_.value_of(lines.first + flatten(position, lines.strides)));
    };
    if (share > kMaxUnrolled) {
      builder.loop(builder.index(share), fetch_line);
      continue;
    }
    for (int64_t step = 0; step < share; ++step) fetch_line(builder.index(step));
  }
}

StreamLookahead::StreamLookahead(LoopWriter& writer, const Nest& nest, const Schedule& schedule, const Target& target)
    : writer_(writer), nest_(nest), schedule_(schedule), caches_(CostModel(target).caches) {}

void StreamLookahead::fetch(const std::vector<Site>& sites, const std::vector<TermId>& terms, bool stores) {
  const std::vector<int> inner = nest_.axes_with(Role::Inner);
  const auto is_loop = [&](int axis) { return schedule_.unroll[axis] < nest_.axes[axis].extent; };
  if (schedule_.vector_axis < 0 || nest_.has_runtime_sizes || std::ranges::any_of(inner, is_loop)) return;
  std::set<Access> accesses;
  const auto add = [&](int array, const Index& index) {
    const auto [least, greatest] = index.range();
    const bool is_large = greatest - least >= caches_.resident_bytes / size_of(nest_.arrays[array].dtype);
    // Packed weights are cold however small they are, since a model has many.
    const bool is_wanted = is_plain(index) ? is_large : is_in_panels(index);
    if (!is_wanted || index.coefficient(schedule_.vector_axis) != 1) return;
    for (const Site& site : sites) {
      Position position = site.position;
      Shape within(inner.size());
      do {
        for (size_t place = 0; place < inner.size(); ++place) position[inner[place]] = within[place];
        accesses.insert({array, writer_.in_lane(substitute(index, position), 0), index});
      } while (advance(within, extents_of(nest_, inner)));
    }
  };
  for (const Term* load : loads_of(nest_, terms)) {
    if (!is_masked_by_data(nest_, *load)) add(load->source, load->index);
  }
  for (const Store& store : nest_.stores) {
    if (stores) add(store.array, store.index);
  }
  const int64_t lines = std::ssize(accesses) * ceil_div(schedule_.lanes * size_of(DType::F32), caches_.line_bytes);
  const int64_t iterations = ceil_div(caches_.lines_in_flight, std::max<int64_t>(lines, 1));
  for (const auto& [array, here, index] : accesses) {
    const int64_t line = caches_.line_bytes / size_of(nest_.arrays[array].dtype);
    // Panels are read from end to end.
    const int64_t ahead = is_plain(index) ? distance(index, iterations) : caches_.lines_in_flight * line;
    if (ahead == 0) continue;
    for (int64_t lane = 0; lane < schedule_.lanes; lane += line)
      writer_.builder().prefetch(array, writer_.value_of(here + ahead + lane));
  }
}

bool StreamLookahead::is_in_panels(const Index& index) const {
  const int column = schedule_.vector_axis;
  const int64_t width = panel_width(index, column);
  const int64_t taken = schedule_.lanes * schedule_.unroll[column];
  return !nest_.reductions.empty() && width > 1 && width % schedule_.lanes == 0 && taken % width == 0;
}

/// How far an index moves in at least this many iterations, by whole turns of one loop that is long enough.
int64_t StreamLookahead::distance(const Index& index, int64_t iterations) const {
  int64_t inside = 1;
  for (int axis = nest_.rank(); axis-- > 0;) {
    const int64_t step = schedule_.unroll[axis] * (axis == schedule_.vector_axis ? schedule_.lanes : 1);
    const int64_t turns = ceil_div(nest_.axes[axis].extent, step);
    if (index.coefficient(axis) == 0) continue;
    if (inside * turns >= 4 * iterations && turns > 1)
      return ceil_div(iterations, inside) * step * index.coefficient(axis);
    inside *= turns;
  }
  return 0;
}

}  // namespace tenun::cpu
