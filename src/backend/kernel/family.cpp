#include "backend/kernel/family.h"

#include <algorithm>
#include <array>
#include <set>

namespace tenun {
namespace {

/// A full batch and a short last one.
constexpr int64_t kExactPlans = 2;
constexpr size_t kMaxPatterns = 256;

int64_t misfits(std::span<const Leeway> leeways, const NestSizes& sizes) {
  int64_t count = 0;
  for (size_t place = 0; place < leeways.size(); ++place) count += leeways[place].admits(sizes.numbers[place]) ? 0 : 1;
  return count;
}

bool reads_result(const Plan& plan, const Plan::Step& step) {
  return std::ranges::any_of(step.arguments, [&](const Plan::Argument& argument) {
    return plan.allocations[argument.allocation].kind == Plan::Allocation::Kind::Result;
  });
}

void stop_keeping(Plan& plan, const Plan::Step& step) {
  for (const Store& store : step.nest.stores)
    plan.allocations[step.arguments[store.array].allocation].kind = Plan::Allocation::Kind::Result;
}

}  // namespace

Digest Family::key(const Graph& graph) {
  // How often a kind of step occurs is left out, since a recurrent layer repeats its own for each token.
  std::set<std::array<int64_t, 4>> steps;
  for (const Node& node : graph.nodes) {
    const Op source = node.operands.empty() ? node.op : graph[node.operands[0]].op;
    steps.insert(
        {static_cast<int64_t>(node.op), static_cast<int64_t>(source), static_cast<int64_t>(node.dtype()), node.rank()});
  }
  std::vector<int64_t> words = {std::ranges::count(graph.nodes, Op::Input, &Node::op), std::ssize(graph.outputs)};
  for (const auto& step : steps) words.insert(words.end(), step.begin(), step.end());
  return digest(std::as_bytes(std::span(words)));
}

void Family::adopt(Plan& plan) {
  ++plans_;
  const auto table = static_cast<int>(plan.allocations.size());
  for (Plan::Step& step : plan.steps) {
    const NestSizes sizes = sizes_of(step.nest);
    const Pattern& pattern = pattern_for(step.nest, sizes);
    // What changes its size from run to run is not worth keeping.
    if (plan.is_preparing(step) && (pattern.resizable || reads_result(plan, step))) stop_keeping(plan, step);
    if (!pattern.resizable) continue;
    step.nest = *pattern.resizable;
    step.arguments.push_back({table, plan.sizes.size() * sizeof(int64_t)});
    for (size_t place = 0; place < sizes.numbers.size(); ++place) {
      const Leeway& leeway = pattern.leeways[place];
      if (!leeway.is_fixed()) plan.sizes.push_back(sizes.numbers[place] / leeway.step);
    }
    plan.sizes.resize(round_up(std::ssize(plan.sizes), target_.lanes(DType::I64)));
  }
  if (plan.sizes.empty()) return;
  plan.allocations.push_back({Plan::Allocation::Kind::Sizes, plan.sizes.size() * sizeof(int64_t)});
  std::ranges::stable_partition(plan.steps, [&](const Plan::Step& step) { return plan.is_preparing(step); });
}

const Family::Pattern& Family::pattern_for(const Nest& nest, const NestSizes& sizes) {
  std::vector<Pattern>& known = patterns_[sizes.form];
  const Pattern* nearest = nullptr;
  int64_t fewest = INT64_MAX;
  for (const Pattern& pattern : known) {
    const int64_t count = misfits(pattern.leeways, sizes);
    if (count == 0) return pattern;
    // Two nests of one plan are different layers, and not one that changes.
    if (pattern.plan < plans_ && count <= fewest) std::tie(nearest, fewest) = std::pair(&pattern, count);
  }
  Pattern fresh{{}, std::nullopt, plans_};
  for (const int64_t number : sizes.numbers) fresh.leeways.push_back({number, number});
  std::vector<Leeway> wider = nearest != nullptr && plans_ > kExactPlans ? nearest->leeways : fresh.leeways;
  for (size_t place = 0; place < wider.size(); ++place) {
    const int64_t number = sizes.numbers[place];
    if (!wider[place].admits(number) || (will_vary_ != nullptr && will_vary_(number))) {
      wider[place] = widen(wider[place], number, sizes.kinds[place], target_);
    }
  }
  if (!std::ranges::all_of(wider, &Leeway::is_fixed)) fresh.resizable = make_resizable(nest, wider, target_);
  if (!fresh.resizable && !target_.is_gpu() && !std::ranges::all_of(wider, &Leeway::is_fixed)) {
    // With many sizes that change, the product of their leeways is too large.
    for (size_t place = 0; place < wider.size(); ++place) {
      if (!wider[place].is_fixed()) wider[place] = widen({}, sizes.numbers[place], sizes.kinds[place], target_, 16);
    }
    fresh.resizable = make_resizable(nest, wider, target_);
  }
  if (fresh.resizable) fresh.leeways = std::move(wider);
  if (known.size() == kMaxPatterns) known.erase(known.begin());
  return known.emplace_back(std::move(fresh));
}

}  // namespace tenun
