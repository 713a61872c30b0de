#include "backend/kernel/symbolic_plans.h"

#include <algorithm>
#include <list>

#include "backend/kernel/weight_inputs.h"
#include "execute/annotation.h"
#include "execute/profile.h"
#include "execute/stats.h"
#include "platform/dump.h"
#include "platform/error.h"

namespace tenun {
namespace {

constexpr size_t kExactGraphs = 2;
constexpr size_t kMaxStructures = 1024;
constexpr size_t kMaxNumbers = size_t{1} << 23;
constexpr size_t kMaxPlans = 32;  ///< Of one structure.
/// Inputs that have had more sizes than this are no weights after all.
constexpr size_t kMaxModels = 6;

/// How many runs show that a size recurs: those after which exact kernels would have paid for compiling them.
int64_t runs_to_recur(const CompiledPlan& compiled) {
  constexpr double kWorkToRepayKernel = 0x1p32;
  constexpr double kMinRuns = 4;
  constexpr double kMaxRuns = 64;
  const double work_to_repay = kWorkToRepayKernel * static_cast<double>(compiled.plan.steps.size());
  return static_cast<int64_t>(std::clamp(work_to_repay / (compiled.cuts.work + 1), kMinRuns, kMaxRuns));
}

}  // namespace

struct SymbolicPlans::Structure {
  /// The key of the mark on disk which says that these numbers recur.
  Digest recurrence_key(const GraphNumbers& graph) const {
    return digest(text("recurs\n{}\n{}", key, digest(std::as_bytes(std::span(graph.numbers)))));
  }

  Digest key;
  int preconditions = 0;
  size_t number_count = 0;
  SizeHistory history;
  std::shared_ptr<const SizeModel> model = nullptr;
  std::list<std::shared_ptr<const CompiledPlan>> plans = {};  ///< Of that model, the latest used first.
  int64_t runs = 0;                                           ///< Of its symbolic plans.
  int64_t last_use = 0;
};

/// A symbolic plan at one size, which gives way to an exact plan once it has a good share of its structure's runs.
class SymbolicPlans::Instance final : public Executable {
 public:
  Instance(SymbolicPlans& owner, std::shared_ptr<Structure> structure, SizeModel::Values values)
      : owner_(owner), structure_(std::move(structure)), values_(std::move(values)) {
    std::shared_ptr<const CompiledPlan> plan = owner_.symbolic(*structure_, values_);
    runs_to_recur_ = runs_to_recur(*plan);
    const auto first_slot = static_cast<size_t>(model_->first_constant_slot());
    executable_ = bind_plan(owner_.context_, std::move(plan), {values_.symbols, values_.constants, first_slot});
  }

  std::vector<Stored> run(std::span<const Stored> inputs, std::span<const uint64_t> parameters) override {
    count_run();
    return executable_->run(inputs, parameters);
  }

  Run start(std::span<const Stored> inputs, std::span<const uint64_t> parameters) override {
    count_run();
    return executable_->start(inputs, parameters);
  }

 private:
  void count_run() {
    // Up to this many sizes that take turns all recur.
    constexpr int64_t kMaxRivals = 4;
    ++structure_->runs;
    if (!model_ || ++runs_ < runs_to_recur_) return;
    const int64_t all_runs = structure_->runs - counted_from_;
    if (all_runs <= kMaxRivals * runs_) specialize();
    runs_ = 0;
    counted_from_ = structure_->runs;
  }

  void specialize() {
    const CompilingScope scope;
    const Graph graph = model_->exact_graph(values_);
    model_ = nullptr;
    try {
      executable_ = owner_.exact(graph, structure_->preconditions);
      owner_.disk_.put(structure_->recurrence_key(GraphNumbers(graph)), "recurs");
    } catch (const OutOfMemoryError&) {  // NOLINT(bugprone-empty-catch): the symbolic plan will do.
    }
  }

  SymbolicPlans& owner_;
  std::shared_ptr<Structure> structure_;
  std::shared_ptr<const SizeModel> model_ = structure_->model;  ///< Null once it is exact.
  SizeModel::Values values_;
  std::unique_ptr<Executable> executable_;
  int64_t runs_to_recur_ = 0;
  int64_t runs_ = 0;
  int64_t counted_from_ = structure_->runs;
};

SymbolicPlans::SymbolicPlans(DeviceContext& context, Optimizations optimizations, Compile compile)
    : context_(context),
      is_on_(optimizations.has(Optimization::SymbolicPlans)),
      disk_(optimizations.has(Optimization::RememberSizes) ? context.kernels.disk() : no_disk_),
      compile_(std::move(compile)) {}

std::unique_ptr<Executable> SymbolicPlans::get(const Graph& graph, int preconditions) {
  if (!is_on_ || profiling() || is_annotating()) return exact(graph, preconditions);
  const GraphNumbers numbers(graph);
  const std::shared_ptr<Structure> structure =
      structure_of(numbers, model_key(graph, numbers.structure), preconditions);
  std::optional<SizeModel::Values> values = structure->model ? structure->model->match(numbers) : std::nullopt;
  if (!values) {
    structure->history.add(numbers);
    if (structure->history.graph_count() <= kExactGraphs) return exact(graph, preconditions);
    structure->model = std::make_shared<SizeModel>(graph, structure->history);
    structure->plans.clear();
    disk_.put(structure->key, structure->history.serialize());
    values = structure->model->match(numbers);
  }
  if (!values || disk_.find(structure->recurrence_key(numbers))) return exact(graph, preconditions);
  return std::make_unique<Instance>(*this, structure, *std::move(values));
}

Digest SymbolicPlans::model_key(const Graph& graph, const Digest& structure) {
  if (weights_.size() >= kMaxStructures) weights_.clear();
  const auto [entry, is_new] = weights_.try_emplace(structure);
  auto& [inputs, models] = entry->second;
  if (is_new) inputs = weight_inputs(graph);
  std::vector<int64_t> sizes;
  for (const NodeId input : inputs) sizes.insert(sizes.end(), graph[input].shape().begin(), graph[input].shape().end());
  const Digest model = digest(std::as_bytes(std::span(sizes)));
  if (models.size() < kMaxModels) models.insert(model);
  return models.contains(model) ? model : Digest();
}

std::shared_ptr<SymbolicPlans::Structure> SymbolicPlans::structure_of(const GraphNumbers& graph, const Digest& model,
                                                                      int preconditions) {
  const Digest key = digest(text("sizes\n{}\n{}\n{}", graph.structure, model, preconditions));
  auto found = structures_.find(key);
  if (found == structures_.end()) {
    while (structures_.size() >= kMaxStructures || numbers_ > kMaxNumbers) {
      const auto oldest =
          std::ranges::min_element(structures_, {}, [](const auto& each) { return each.second->last_use; });
      numbers_ -= oldest->second->number_count;
      structures_.erase(oldest);
    }
    SizeHistory history = SizeHistory::parse(disk_.find(key).value_or(""), graph);
    const Structure structure{key, preconditions, graph.numbers.size(), std::move(history)};
    found = structures_.emplace(key, std::make_shared<Structure>(structure)).first;
    numbers_ += structure.number_count;
  }
  found->second->last_use = ++uses_;
  return found->second;
}

std::unique_ptr<Executable> SymbolicPlans::exact(const Graph& graph, int preconditions) {
  auto plan = std::make_shared<CompiledPlan>();
  compile_(*plan, graph, preconditions);
  return bind_plan(context_, std::move(plan));
}

std::shared_ptr<const CompiledPlan> SymbolicPlans::symbolic(Structure& structure, const SizeModel::Values& values) {
  auto& plans = structure.plans;
  const auto serves = [&](const auto& plan) { return SymbolValues(plan->symbols, values.symbols).satisfy_guards(); };
  if (const auto found = std::ranges::find_if(plans, serves); found != plans.end()) {
    plans.splice(plans.begin(), plans, found);
    return plans.front();
  }
  auto plan = std::make_shared<CompiledPlan>();
  compile_(*plan, structure.model->symbolic_graph(values, plan->symbols), structure.preconditions);
  if (dumping()) dump(text("{}/guards.txt", plan->name), to_text(plan->symbols));
  if (plans.size() == kMaxPlans) plans.pop_back();
  return plans.emplace_front(std::move(plan));
}

}  // namespace tenun
