#include "execute/profile.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "graph/routines.h"
#include "platform/text.h"
#include "schedule/nest/accesses.h"
#include "schedule/nest/attention.h"
#include "schedule/nest/lower_routine.h"

namespace tenun {
namespace {

struct Profile {
  std::atomic<bool> is_started = false;
  std::mutex mutex;
  std::vector<Launch> launches;
};

Profile& profile() {
  static Profile instance;
  return instance;
}

bool is_reduced(Role role) { return role == Role::Reduced || role == Role::Inner; }

std::string_view kind_of(const Nest& nest) {
  const auto has = [&](Role role) { return !nest.axes_with(role).empty(); };
  if (nest.ordering) return "sort";
  if (nest.routine) return to_text(nest.routine->function);
  if (has(Role::Key)) return "attention";
  if (nest.has_nested_reduction()) return "nested reduction";
  if (has(Role::Column)) return "matmul";
  if (has(Role::Serial)) return nest.is_scan() ? "scan" : "scatter";
  return nest.reductions.empty() ? "elementwise" : "reduction";
}

std::string describe(const Nest& nest) {
  Shape kept;
  Shape reduced;
  for (const Axis& axis : nest.axes) (is_reduced(axis.role) ? reduced : kept).push_back(axis.typical_extent());
  return text("{} {}{}", kind_of(nest), kept, reduced.empty() ? "" : text(" over {}", reduced));
}

template <typename Counts>
double points(const Nest& nest, const Counts& counts) {
  double count = 1;
  for (int axis = 0; axis < nest.rank(); ++axis) {
    if (counts(axis)) count *= static_cast<double>(nest.axes[axis].typical_extent());
  }
  return count;
}

double count_operations(const Nest& nest) {
  const auto points_without = [&](auto... roles) {
    return points(nest, [&](int axis) { return ((nest.axes[axis].role != roles) && ...); });
  };
  if (is_attention(nest)) {
    const AttentionNest parts(nest);
    int64_t features = 0;
    for (const AttentionNest::Product& product : parts.products) features += nest.axes[product.axis].extent;
    for (const AttentionNest::Sum& sum : parts.sums) features += nest.axes[sum.axis].extent;
    return 2 * static_cast<double>(features) * points_without(Role::Depth, Role::Width);
  }
  if (nest.routine) {
    // At most, each step updates each element of the sides, or without those of the matrix.
    const int unchanged = nest.routine->arguments[routine::kSides] == kNoTerm ? kSideAxis : kColumnAxis;
    return 2 * points(nest, [&](int axis) { return axis != unchanged; });
  }
  const auto computed = std::ranges::count(nest.terms, Term::Kind::Compute, &Term::kind);
  double total = static_cast<double>(computed) * points_without(Role::Reduced, Role::Inner);
  for (const Reduction& reduction : nest.reductions) {
    total += static_cast<double>(reduction.factors.size()) *
             points_without(reduction.over == Role::Inner ? Role::Column : Role::Inner);
  }
  return total;
}

double count_bytes(const Plan& plan, const Plan::Step& step) {
  const Nest& nest = step.nest;
  std::vector<double> elements(nest.arrays.size());
  const auto touch = [&](int array, const Index& index) {
    // An index that is computed from data may lead elsewhere at each point.
    const bool is_indirect = std::ranges::any_of(
        index.summands(), [](const Index::Summand& term) { return term.atom.variable >= kTermVariables; });
    elements[array] += points(nest, [&](int axis) { return is_indirect || index.depends_on(axis); });
  };
  for (const Term& term : nest.terms) {
    if (term.kind == Term::Kind::Load) touch(term.source, term.index);
  }
  for (const Store& store : nest.stores) touch(store.array, store.index);
  double total = 0;
  for (size_t array = 0; array < elements.size(); ++array) {
    total += std::min(elements[array] * static_cast<double>(size_of(nest.arrays[array].dtype)),
                      static_cast<double>(plan.bytes_from(step.arguments[array]).present()));
  }
  return total;
}

std::optional<StepLabel::Mask> mask_of(const Plan::Step& step) {
  const std::vector<TermId> conditions = store_conditions(step.nest);
  if (conditions.empty() || step.nest.has_runtime_sizes) return std::nullopt;
  const Term& condition = step.nest.terms[conditions[0]];
  if (condition.kind != Term::Kind::Load || !is_plain(condition.index)) return std::nullopt;
  return StepLabel::Mask{step.arguments[condition.source], static_cast<size_t>(condition.index.range().second + 1)};
}

}  // namespace

StepLabel label_step(const Plan& plan, const Plan::Step& step, const Digest& kernel) {
  return {kernel,        describe(step.nest), count_operations(step.nest), count_bytes(plan, step),
          mask_of(step), step.operations};
}

StepLabel without_masked_work(StepLabel label, const Frame& frame, Memory& memory) {
  if (!label.mask) return label;
  std::vector<std::byte> mask(label.mask->bytes);
  memory.download(mask, frame.view(label.mask->first));
  const auto masked = static_cast<double>(std::ranges::count(mask, std::byte{0}));
  const double share = 1 - masked / static_cast<double>(mask.size());
  label.operations *= share;
  label.bytes *= share;
  return label;
}

void start_profile() { profile().is_started = true; }
bool profiling() { return profile().is_started; }

void add_to_profile(const StepLabel& label, std::chrono::steady_clock::time_point start,
                    std::chrono::duration<double> time) {
  const std::scoped_lock lock(profile().mutex);
  profile().launches.push_back({label, std::chrono::duration<double>(start.time_since_epoch()).count(), time.count()});
}

std::vector<Launch> take_profile() {
  const std::scoped_lock lock(profile().mutex);
  return std::exchange(profile().launches, {});
}

}  // namespace tenun
