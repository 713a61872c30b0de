#include "schedule/nest/accesses.h"

#include <algorithm>
#include <numeric>

namespace tenun {
namespace {

/// Leaves room for the positions that a tile adds past the end of an axis.
constexpr int64_t kLargestNarrowIndex = int64_t{1} << 29;

bool is_narrow(const Index& index) {
  const auto [least, greatest] = index.range();
  const auto narrow_part = [](const Index::Summand& term) {
    return term.atom.bound <= kLargestNarrowIndex && (!term.atom.dividend || is_narrow(*term.atom.dividend));
  };
  return std::max(-least, greatest) <= kLargestNarrowIndex && std::ranges::all_of(index.summands(), narrow_part);
}

}  // namespace

std::vector<int> kept_axes(const Nest& nest) {
  std::vector<int> axes = row_major(nest.rank());
  std::erase_if(axes,
                [&](int axis) { return nest.axes[axis].role == Role::Reduced || nest.axes[axis].role == Role::Inner; });
  return axes;
}

Shape extents_of(const Nest& nest, const std::vector<int>& axes) {
  Shape extents;
  for (const int axis : axes) extents.push_back(nest.axes[axis].extent);
  return extents;
}

Shape typical_extents(const Nest& nest, const std::vector<int>& axes) {
  Shape extents;
  for (const int axis : axes) extents.push_back(nest.axes[axis].typical_extent());
  return extents;
}

std::vector<TermId> stored_terms(const Nest& nest) {
  std::vector<TermId> terms;
  terms.reserve(nest.stores.size());
  for (const Store& store : nest.stores) terms.push_back(store.value);
  return terms;
}

std::vector<TermId> store_conditions(const Nest& nest) {
  std::vector<TermId> conditions;
  for (const Store& store : nest.stores) {
    if (store.condition == kNoTerm) return {};
    conditions.push_back(store.condition);
  }
  return conditions;
}

std::vector<const Term*> loads_of(const Nest& nest, const std::vector<TermId>& terms) {
  std::vector<const Term*> loads;
  for (const TermId id : nest.needed_by(terms)) {
    if (nest.terms[id].kind == Term::Kind::Load) loads.push_back(&nest.terms[id]);
  }
  return loads;
}

bool varies(const Nest& nest, const std::vector<TermId>& terms, const std::vector<int>& axes) {
  const auto moves = [&](const Index& index) {
    return std::ranges::any_of(axes, [&](int axis) { return index.depends_on(axis); });
  };
  return std::ranges::any_of(nest.needed_by(terms), [&](TermId id) {
    return moves(nest.terms[id].index) || std::ranges::any_of(nest.terms[id].bounds, moves, &BoundsCheck::index);
  });
}

int64_t work_of(const Nest& nest, const std::vector<TermId>& terms) {
  int64_t work = 0;
  for (const TermId id : nest.needed_by(terms)) {
    work += nest.terms[id].kind == Term::Kind::Load ? 2 : info(nest.terms[id].op).cost;
  }
  return work;
}

int64_t panel_width(const Index& index, int axis) {
  int64_t width = 0;
  for (const auto& [atom, coefficient] : index.summands()) {
    if (!atom.dividend || !atom.dividend->depends_on(axis)) continue;
    const Index& dividend = *atom.dividend;
    const bool is_axis = dividend.summands().size() == 1 && dividend.coefficient(axis) == 1 && dividend.constant() == 0;
    width = is_axis ? std::gcd<int64_t, int64_t>(width, atom.bound) : 1;
  }
  return std::max<int64_t>(width, 1);
}

double access_cost(const Nest& nest, const Index& index, int axis, int lanes) {
  const int64_t stride = index.coefficient(axis);
  const auto has_varying_stride = [&](const Index::Summand& part) {
    if (!nest.has_runtime_sizes || part.atom.variable < kTermVariables) return false;
    return std::ranges::any_of(nest.needed_by({part.atom.variable - kTermVariables}),
                               [&](TermId id) { return nest.terms[id].index.depends_on(axis); });
  };
  const bool is_scattered = index.divides(axis) && panel_width(index, axis) % lanes != 0;
  if (is_scattered || std::ranges::any_of(index.summands(), has_varying_stride)) return lanes;
  // Every other element, as of one part of complex numbers, at least lies in the same lines of the cache.
  if (stride == 2) return lanes - 1;
  if (stride == -1) return 1;
  return stride == 0 || stride == 1 ? 0 : lanes;
}

double vector_cost(const Nest& nest, const std::vector<TermId>& terms, int axis, int lanes) {
  constexpr double kMaskedVector = 4;
  auto cost = static_cast<double>(work_of(nest, terms)) + 1;
  for (const Term* load : loads_of(nest, terms)) cost += access_cost(nest, load->index, axis, lanes);
  const int64_t extent = nest.axes[axis].extent;
  return (cost * static_cast<double>(ceil_div(extent, lanes)) + (extent % lanes != 0 ? kMaskedVector : 0)) /
         static_cast<double>(extent);
}

bool is_plain(const Index& index) {
  return std::ranges::all_of(index.summands(), [](const Index::Summand& term) {
    return !term.atom.dividend && term.atom.variable < kTermVariables;
  });
}

bool is_masked_by_data(const Nest& nest, const Term& load) {
  const auto is_data = [](const Index::Summand& term) { return term.atom.variable >= kTermVariables; };
  const auto reads_data = [&](const BoundsCheck& check) {
    return std::ranges::any_of(check.index.summands(), is_data);
  };
  return !nest.has_runtime_sizes && std::ranges::any_of(load.bounds, reads_data);
}

bool is_aligned(const Index& index, int axis, int lanes) {
  const auto keeps_alignment = [&](const Index::Summand& term) {
    return (!term.atom.dividend && term.atom.variable == axis) || term.coefficient % lanes == 0;
  };
  return index.coefficient(axis) == 1 && !index.divides(axis) && index.constant() % lanes == 0 &&
         std::ranges::all_of(index.summands(), keeps_alignment);
}

int aligned_lanes(const Nest& nest, const std::vector<TermId>& terms, int axis, int most) {
  const std::vector<const Term*> loads = loads_of(nest, terms);
  int lanes = most;
  const auto suits = [&](const Term* load) {
    const auto varies = [&](const BoundsCheck& check) { return check.index.depends_on(axis); };
    return !load->index.depends_on(axis) ||
           (is_aligned(load->index, axis, lanes) && std::ranges::none_of(load->bounds, varies));
  };
  while (lanes > 1 && (nest.axes[axis].extent % lanes != 0 || !std::ranges::all_of(loads, suits))) lanes /= 2;
  return lanes;
}

int transposed_axis(const Nest& nest, int store_axis) {
  constexpr int64_t kFarStride = 16;
  if (!nest.reductions.empty() || store_axis < 0) return -1;
  for (const Term* load : loads_of(nest, stored_terms(nest))) {
    if (std::abs(load->index.coefficient(store_axis)) < kFarStride) continue;
    for (const int axis : nest.axes_with(Role::Parallel)) {
      if (load->index.coefficient(axis) == 1) return axis;
    }
  }
  return -1;
}

bool fits_32_bits(const Nest& nest) {
  const auto narrow_guard = [](const BoundsCheck& check) {
    return check.extent <= kLargestNarrowIndex && is_narrow(check.index);
  };
  const auto narrow_term = [&](const Term& term) {
    return is_narrow(term.index) && std::ranges::all_of(term.bounds, narrow_guard);
  };
  // Attention walks each axis on its own, and has fewer tasks than results.
  const Size longest = nest.axes_with(Role::Key).empty()
                           ? std::max(nest.points(kept_axes(nest)), nest.points(nest.axes_with(Role::Reduced)))
                           : std::ranges::max(nest.axes, {}, &Axis::extent).extent;
  return longest <= kLargestNarrowIndex && std::ranges::all_of(nest.terms, narrow_term) &&
         std::ranges::all_of(nest.stores, is_narrow, &Store::index);
}

}  // namespace tenun
