#include "passes/plan.h"

#include <chrono>

#include "graph/verify.h"
#include "passes/choose_layouts.h"
#include "passes/choose_roots.h"
#include "passes/fold_mixes.h"
#include "passes/fold_products.h"
#include "passes/fuse.h"
#include "passes/hoist_preconditions.h"
#include "passes/hoist_small.h"
#include "passes/pack_weights.h"
#include "passes/pair_halves.h"
#include "passes/plan_memory.h"
#include "passes/reorder_filters.h"
#include "passes/simplify.h"
#include "passes/split_reductions.h"
#include "passes/split_serial.h"
#include "passes/turn_filters.h"
#include "passes/winograd.h"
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

}  // namespace

Plan make_plan(const Graph& graph, const Target& target, std::string_view name, int preconditions) {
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
  stage("record", graph);
  stage("simplify", simplify(current));
  stage("split_reductions", split_reductions(current, target));
  stage("split_serial", split_serial(current, target));
  stage("choose_layouts", choose_layouts(current));
  stage("winograd", winograd(current, target));
  stage("pair_halves", pair_halves(current, target));
  stage("split_products", split_products(current, target));
  stage("pack_weights", pack_weights(current, target));
  stage("reorder_filters", reorder_filters(current, target));
  stage("turn_filters", turn_filters(current, target));
  stage("hoist_small", hoist_small(current));
  if (preconditions > 0) stage("hoist_preconditions", hoist_preconditions(current, preconditions));
  const std::vector<bool> is_root =
      fold_mixes(current, fold_products(current, choose_roots(current, target), target), target);
  laps.note("choose_roots, fold_products and fold_mixes");
  const std::vector<Group> groups = fuse(current, is_root, target);
  laps.note("fuse");
  if (dumping()) {
    std::string lines;
    for (const Group& group : groups) lines += text("compute {} store {}\n", group.members, group.stored);
    dump(text("{}/{}-fuse.txt", name, stages), lines);
  }
  laps.restart();
  Plan plan = plan_memory(current, is_root, groups, target, preconditions);
  laps.note("plan_memory");
  if (dumping()) dump(text("{}/passes.txt", name), laps.lines());
  return plan;
}

}  // namespace tenun
