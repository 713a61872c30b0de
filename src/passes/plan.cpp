#include "passes/plan.h"

#include <chrono>

#include "graph/verify.h"
#include "passes/fusion/choose_roots.h"
#include "passes/fusion/fuse.h"
#include "passes/fusion/inline_transforms.h"
#include "passes/graph/choose_layouts.h"
#include "passes/graph/commute_gathers.h"
#include "passes/graph/expand_sorts.h"
#include "passes/graph/fuse_attention.h"
#include "passes/graph/hoist_preconditions.h"
#include "passes/graph/hoist_small.h"
#include "passes/graph/narrow_factors.h"
#include "passes/graph/prepare_weights.h"
#include "passes/graph/simplify.h"
#include "passes/graph/sort_scatters.h"
#include "passes/graph/split_reductions.h"
#include "passes/graph/split_serial.h"
#include "passes/graph/winograd.h"
#include "passes/memory/plan_memory.h"
#include "platform/dump.h"
#include "platform/text.h"

namespace tenun {
namespace {

/// A line for each pass, with the time since the line before.
class Laps {
 public:
  void note(std::string_view pass) {
    const std::chrono::duration<double, std::micro> time = Clock::now() - start_;
    if (dumping()) lines_ += text("{:10.1f} us  {}\n", time.count(), pass);
    restart();
  }
  void restart() { start_ = Clock::now(); }
  const std::string& lines() const { return lines_; }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
  std::string lines_;
};

Graph without_donations(Graph graph) {
  for (Node& node : graph.nodes) {
    if (node.op == Op::Input) std::get<Slot>(node.attributes).donated = false;
  }
  return graph;
}

}  // namespace

Plan make_plan(const Graph& graph, const Target& target, std::string_view name, int preconditions,
               Optimizations enabled) {
  Laps laps;
  int stages = 0;
  Graph current;
  const auto stage = [&](std::string_view pass, Graph result) {
    laps.note(pass);
    current = std::move(result);
    if (dumping()) dump(text("{}/{}-{}.txt", name, stages++, pass), to_text(current));
    verify(current, pass);
    laps.restart();
  };
  stage("record", enabled.has(Optimization::Donation) ? graph : without_donations(graph));
  if (enabled.has(Optimization::CommuteGathers)) stage("commute_gathers", commute_gathers(current, target));
  if (enabled.has(Optimization::NarrowFactors)) stage("narrow_factors", narrow_factors(current));
  if (enabled.has(Optimization::FuseAttention)) stage("fuse_attention", fuse_attention(current, target));
  if (has_sorts(current)) {
    const bool has_kernels = !target.is_gpu() && enabled.has(Optimization::SortKernels);
    stage("expand_sorts", expand_sorts(current, {has_kernels ? &target : nullptr}));
  }
  if (target.is_gpu() && enabled.has(Optimization::SortScatters))
    stage("sort_scatters", sort_scatters(current, target));
  stage("simplify", simplify(current));
  stage("split_reductions", split_reductions(current, target));
  stage("split_serial", split_serial(current, target));
  stage("choose_layouts", choose_layouts(current));
  if (enabled.has(Optimization::Winograd)) stage("winograd", winograd(current, target));
  if (enabled.has(Optimization::PrepareWeights)) stage("prepare_weights", prepare_weights(current, target));
  stage("split_matmuls", split_matmuls(current, target));
  if (enabled.has(Optimization::HoistSmall)) stage("hoist_small", hoist_small(current, target));
  if (preconditions > 0) stage("hoist_preconditions", hoist_preconditions(current, preconditions));
  std::vector<bool> is_root = choose_roots(current, target, enabled);
  if (enabled.has(Optimization::InlineTransforms)) is_root = inline_transforms(current, std::move(is_root), target);
  laps.note("choose_roots and inline_transforms");
  const std::vector<Group> groups = fuse(current, is_root, target, enabled);
  laps.note("fuse");
  if (dumping()) {
    std::string lines;
    for (const Group& group : groups) lines += text("compute {} store {}\n", group.members, group.stored);
    dump(text("{}/{}-fuse.txt", name, stages), lines);
  }
  laps.restart();
  Plan plan = plan_memory(current, is_root, groups, target, preconditions);
  if (target.is_gpu() || !enabled.has(Optimization::SkipZeros)) {
    for (Plan::Step& step : plan.steps) step.nest.has_sparse_factor = false;
  }
  laps.note("plan_memory");
  if (dumping()) dump(text("{}/passes.txt", name), laps.lines());
  return plan;
}

}  // namespace tenun
