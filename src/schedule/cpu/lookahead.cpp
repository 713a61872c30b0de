#include "schedule/cpu/lookahead.h"

#include <algorithm>
#include <map>

#include "schedule/accesses.h"

namespace tenun::cpu {
namespace {

/// An array this small stays in cache once it has been read.
constexpr int64_t kLeastBytes = 32 << 10;
constexpr int64_t kMostUnrolled = 4;
constexpr int64_t kRowsAhead = 16;
constexpr int64_t kLeastRowBytes = 2048;

bool is_plain(const Index& index) {
  return std::ranges::all_of(index.terms(), [](const Index::Term& term) {
    return !term.atom.dividend && term.atom.variable < kTermVariables;
  });
}

}  // namespace

void Lookahead::add_loads(const std::vector<TermId>& terms, const std::vector<Span>& spans) {
  for (const Term* load : loads_of(nest_, terms)) add(load->source, load->index, spans);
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
  if (!is_plain(index) || (greatest - least) / line < kLeastBytes / kLineBytes) return;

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
    if (share > kMostUnrolled) {
      builder.loop(builder.index(share), fetch_line);
      continue;
    }
    for (int64_t step = 0; step < share; ++step) fetch_line(builder.index(step));
  }
}

void fetch_later_rows(LoopWriter& writer, const Nest& nest, int vector_axis, const Site& site, int64_t cache_bytes) {
  const int axis = nest.axes_with(Role::Reduced).back();
  if (nest.axes[axis].extent < 2 * kRowsAhead || !nest.axes_with(Role::Inner).empty()) return;
  for (const Term* load : loads_of(nest, nest.all_factors())) {
    const Index& index = load->index;
    const int64_t bytes = size_of(nest.arrays[load->source].dtype);
    const int64_t stride = index.coefficient(axis);
    if (!is_plain(index) || index.coefficient(vector_axis) != 1 || stride * bytes < kLeastRowBytes ||
        (index.range().second - index.range().first) * bytes <= cache_bytes) {
      continue;
    }
    const Index here = writer.in_lane(substitute(index, site.position), 0);
    writer.builder().prefetch(load->source, writer.value_of(here + kRowsAhead * stride));
  }
}

}  // namespace tenun::cpu
