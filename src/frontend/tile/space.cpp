// The indices are changed by the column operations of the Hermite normal form, which map the integer points one to one.
// Bound by bound, the indices that are still free are mixed until the bound has only one of them, and so gives it an
// extent. The result's bounds go first, so the indices that they leave free are the reduced ones. Then the tightest
// bounds go first, which keeps the box small.

#include "frontend/tile/space.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "platform/error.h"

namespace tenun::tile {
namespace {

constexpr int kMaxPointsLog2 = 48;
constexpr size_t kMaxIndices = 64;
constexpr int kTighteningRounds = 3;
/// A bound on a single index, as a filter has on its taps, keeps the form that schedules know. It goes before one that
/// is up to this many times as tight.
constexpr double kPlainPreference = 4;

class Solver {
 public:
  explicit Solver(const Domain& domain) : domain_(domain), columns_(domain.indices.size()) {
    for (const Bound& bound : domain.result) rows_.push_back(bound);
    for (const Access& access : domain.operands) rows_.insert(rows_.end(), access.begin(), access.end());
    rows_.insert(rows_.end(), domain.constraints.begin(), domain.constraints.end());
    bounds_ = rows_.size();
    for (Bound& index : whole(Shape(columns_), columns_)) rows_.push_back(std::move(index));
  }

  std::optional<Space> solve() && {
    const std::vector<size_t> order = tightest_first();
    for (size_t row = 0; row < bounds_; ++row) {
      is_empty_ = is_empty_ || rows_[row].size <= 0;
      if (rows_[row].index.divisor != 1) make_whole(row);
      if (rows_[row].size == 1) make_zero(row);
    }
    for (size_t row = 0; row < domain_.result.size(); ++row) give_extent(row);
    rank_ = extents_.size();
    for (const size_t row : order) give_extent(row);
    refuse_free_indices();
    for (int round = 0; round < kTighteningRounds; ++round) {
      for (size_t row = 0; row < bounds_; ++row) tighten(row);
    }
    return is_empty_ ? std::nullopt : std::optional(space());
  }

 private:
  Affine& affine(size_t row) { return rows_[row].index.numerator; }
  Size& at(size_t row, size_t column) { return affine(row).coefficients[column]; }

  std::vector<size_t> tightest_first() {
    std::vector<size_t> order(bounds_);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t row) {
      const bool is_plain = std::ranges::count(affine(row).coefficients, Size(0)) + 1 == static_cast<int64_t>(columns_);
      return static_cast<double>(rows_[row].size) * (is_plain ? 1 : kPlainPreference);
    });
    return order;
  }

  void insert_column(size_t column) {
    for (Bound& row : rows_) {
      Sizes& coefficients = row.index.numerator.coefficients;
      coefficients.insert(coefficients.begin() + static_cast<int64_t>(column), 0);
    }
    ++columns_;
  }

  void erase_column(size_t column) {
    for (Bound& row : rows_) {
      Sizes& coefficients = row.index.numerator.coefficients;
      coefficients.erase(coefficients.begin() + static_cast<int64_t>(column));
    }
    --columns_;
  }

  void add_column(size_t to, int64_t factor, size_t from) {
    for (size_t row = 0; row < rows_.size(); ++row) at(row, to) = add_multiple(at(row, to), factor, at(row, from));
  }

  /// The index counts from `start` on.
  void shift(size_t column, int64_t start) {
    for (size_t row = 0; row < rows_.size(); ++row)
      affine(row).offset = add_multiple(affine(row).offset, start, at(row, column));
  }

  /// Leaves the row with only the first of the free indices, and returns that one's coefficient, which is not negative.
  int64_t isolate(size_t row) {
    const size_t first = extents_.size();
    if (first == columns_) return 0;
    for (size_t column = first + 1; column < columns_; ++column) {
      while (at(row, column) != 0) {
        add_column(first, -(at(row, first) / at(row, column)), column);
        for (size_t each = 0; each < rows_.size(); ++each) std::swap(at(each, first), at(each, column));
      }
    }
    if (at(row, first) < 0) add_column(first, -2, first);
    return at(row, first);
  }

  /// Uses up a free index to make the row zero. No index has an extent yet.
  void make_zero(size_t row) {
    const int64_t step = isolate(row);
    const int64_t offset = affine(row).offset;
    is_empty_ = is_empty_ || (step == 0 ? offset : offset % step) != 0;
    if (step == 0) return;
    shift(0, -offset / step);
    erase_column(0);
  }

  /// The quotient becomes a new index, which its divisor times must equal the numerator.
  void make_whole(size_t row) {
    insert_column(0);
    rows_.push_back(rows_[row]);
    at(rows_.size() - 1, 0) = -rows_[row].index.divisor;
    rows_[row].index = {{Sizes(columns_)}};
    at(row, 0) = 1;
    make_zero(rows_.size() - 1);
    rows_.pop_back();
  }

  /// Replaces an index by `period * index + phase`, where the phase is a new index that follows it.
  void split(size_t column, int64_t period) {
    insert_column(column + 1);
    add_column(column + 1, 1, column);
    add_column(column, period - 1, column);
    extents_[column] = ceil_div(extents_[column], period);
    extents_.insert(extents_.begin() + static_cast<int64_t>(column) + 1, period);
    is_phase_.insert(is_phase_.begin() + static_cast<int64_t>(column) + 1, true);
    if (column < rank_) ++rank_;
  }

  /// Gives an extent to one more index, if the row has any that is free.
  void give_extent(size_t row) {
    const int64_t step = isolate(row);
    if (step == 0) return;
    // The new index takes up what the earlier ones add to the row, or its extent would grow with theirs. It can do so
    // only in whole steps, so where `2 * i + k` is the result's position, that is first split into its odd and even
    // phase.
    for (size_t column = 0; column < extents_.size(); ++column) {
      const int64_t period = step / common_divisor(step, at(row, column));
      // No bound would stop a phase that ran past its period.
      const bool splits = extents_[column] > period && (!is_phase_[column] || extents_[column] % period == 0);
      if (period > 1 && splits && columns_ < kMaxIndices) split(column, period);
      add_column(column, -floor_div(at(row, column) + step / 2, step), extents_.size());
    }
    const auto [least, greatest] = allowed(row, extents_.size());
    extents_.push_back(1);
    is_phase_.push_back(false);
    confine(extents_.size() - 1, least, greatest);
  }

  /// The values of one index outside which the row is out of bounds, whatever the others are.
  std::pair<int64_t, int64_t> allowed(size_t row, size_t column) {
    Affine others = affine(row);
    const int64_t step = std::exchange(others.coefficients[column], 0);
    const auto [least, greatest] = range_of(others, extents_);
    const int64_t low = -greatest;
    const int64_t high = add_multiple(rows_[row].size - 1, -1, least);
    return {ceil_div(step > 0 ? low : high, step), floor_div(step > 0 ? high : low, step)};
  }

  void confine(size_t column, int64_t least, int64_t greatest) {
    is_empty_ = is_empty_ || least > greatest;
    if (is_empty_) return;
    shift(column, least);
    extents_[column] = add_multiple(greatest + 1, -1, least);
  }

  void tighten(size_t row) {
    const auto [low, high] = range_of(affine(row), extents_);
    is_empty_ = is_empty_ || high < 0 || low >= rows_[row].size;
    if (low >= 0 && high < rows_[row].size) return;
    for (size_t column = 0; column < columns_; ++column) {
      if (at(row, column) == 0) continue;
      const auto [least, greatest] = allowed(row, column);
      confine(column, std::max<int64_t>(least, 0), std::min<int64_t>(greatest, extents_[column] - 1));
    }
  }

  void refuse_free_indices() {
    if (extents_.size() == columns_) return;
    std::string names;
    for (size_t index = 0; index < domain_.indices.size(); ++index) {
      if (at(bounds_ + index, columns_ - 1) != 0)
        names += text("{}'{}'", names.empty() ? "" : " and ", domain_.indices[index]);
    }
    throw UsageError("nothing bounds the values of {}. Add a constraint of the form 'index < size'", names);
  }

  /// The indices that take several values. The reduced ones stand as the operands name them.
  std::vector<size_t> kept_columns() {
    std::vector<size_t> kept;
    for (size_t column = 0; column < columns_; ++column) {
      if (extents_[column] > 1) kept.push_back(column);
    }
    std::ranges::stable_sort(kept, {}, [&](size_t column) {
      size_t row = 0;
      while (column >= rank_ && row < bounds_ && at(row, column) == 0) ++row;
      return row;
    });
    return kept;
  }

  Space space() {
    const std::vector<size_t> kept = kept_columns();
    Space space;
    double points = 1;
    for (const size_t column : kept) {
      points *= static_cast<double>(space.extents.emplace_back(extents_[column]));
      if (column < rank_ && is_phase_[column]) space.phases.push_back(space.rank);
      if (column < rank_) ++space.rank;
    }
    if (points > static_cast<double>(int64_t{1} << kMaxPointsLog2)) {
      throw UsageError("the indices run over {:.3g} points, and the limit is 2^{}", points, kMaxPointsLog2);
    }
    size_t row = 0;
    const auto next_rows = [&](size_t count) {
      Access access;
      for (; access.size() < count; ++row) {
        Affine& kept_part = access.emplace_back(Bound{{{{}, affine(row).offset}}, rows_[row].size}).index.numerator;
        for (const size_t column : kept) kept_part.coefficients.push_back(at(row, column));
      }
      return access;
    };
    space.result = next_rows(domain_.result.size());
    for (const Access& access : domain_.operands) space.operands.push_back(next_rows(access.size()));
    space.constraints = next_rows(domain_.constraints.size());
    std::erase_if(space.constraints, [&](const Bound& bound) { return !space.breaks(bound); });
    return space;
  }

  const Domain& domain_;
  std::vector<Bound> rows_;  ///< The domain's bounds, then its indices.
  size_t bounds_ = 0;
  size_t columns_;
  Shape extents_;  ///< Of the first columns. The others are free.
  std::vector<bool> is_phase_;
  size_t rank_ = 0;
  bool is_empty_ = false;
};

}  // namespace

Shape shape_of(const Access& access) {
  Shape shape;
  for (const Bound& bound : access) shape.push_back(bound.size);
  return shape;
}

Access whole(const Shape& shape, size_t indices) {
  Access access;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    access.emplace_back(Bound{{{Sizes(indices)}}, shape[dim]}).index.numerator.coefficients[dim] = 1;
  }
  return access;
}

bool Space::breaks(const Bound& bound) const {
  const auto [least, greatest] = range_of(bound.index.numerator, extents);
  return least < 0 || greatest >= bound.size;
}

std::optional<Space> space_of(const Domain& domain) { return Solver(domain).solve(); }

std::vector<Space> split_phases(const Space& space) {
  constexpr int64_t kMaxParts = 27;
  Shape periods;
  for (const size_t index : space.phases) periods.push_back(space.extents[index]);
  if (periods.empty() || element_count(periods) > kMaxParts) return {};
  const size_t indices = space.extents.size();
  Domain domain{std::vector<std::string_view>(indices), space.result, space.operands, whole(space.extents, indices)};
  std::vector<Space> parts;
  int64_t points = 0;
  Sizes choice(periods.size());
  do {
    for (size_t phase = 0; phase < choice.size(); ++phase) {
      Bound& fixed = domain.constraints[space.phases[phase]];
      fixed.index.numerator.offset = -choice[phase];
      fixed.size = 1;
    }
    std::optional<Space> part = space_of(domain);
    if (!part) continue;
    const auto is_broken = [&](const Bound& bound) { return part->breaks(bound); };
    if (!part->constraints.empty() || std::ranges::any_of(part->result, is_broken)) return {};
    points += element_count(parts.emplace_back(std::move(*part)).extents);
  } while (advance(choice, periods));
  return 8 * points <= 7 * element_count(space.extents) ? parts : std::vector<Space>();
}

}  // namespace tenun::tile
