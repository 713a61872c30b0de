#include "backend/kernel/kernel_backend.h"

#include <set>
#include <utility>

#include "backend/kernel/symbolic_plans.h"
#include "device/driver.h"
#include "execute/annotation.h"
#include "execute/stats.h"
#include "passes/graph/commute_gathers.h"
#include "passes/memory/slice_steps.h"
#include "platform/dump.h"
#include "platform/error.h"
#include "platform/system.h"
#include "schedule/nest/matmul_shape.h"

namespace tenun {
namespace {

/// Whether each step is a stage of its own, which is waited for.
bool times_steps() { return dumping() || profiling() || is_annotating(); }

class KernelBackend final : public Backend {
 public:
  KernelBackend(std::unique_ptr<Device> device, const KernelOptions& options)
      : context_(std::move(device), options),
        optimizations_(options.optimizations),
        plans_(context_, optimizations_, std::bind_front(&KernelBackend::compile_plan, this)) {}

  Memory& memory() override { return context_.device->memory(); }
  void copy(BufferView to, BufferView from, size_t bytes) override { context_.device->copy(to, from, bytes); }
  void wait() override { context_.device->wait(); }
  bool survives_fork() const override { return !context_.target.is_gpu(); }
  bool runs_matrix_routines() const override {
    return !context_.target.is_gpu() && optimizations_.has(Optimization::MatrixRoutines);
  }
  bool has_fast_matmul(DType left, DType right) const override {
    return instruction_for(context_.target, left, right, is_float(left) ? DType::F32 : DType::I32).has_value();
  }

  Graph rewrite_across_loops(const Graph& graph) const override {
    return optimizations_.has(Optimization::CommuteGathers) ? commute_gathers(graph, context_.target) : graph;
  }

  std::unique_ptr<Executable> compile(const Graph& graph) override { return compile_with_preconditions(graph, 0); }

  std::unique_ptr<Executable> compile_with_preconditions(const Graph& graph, int preconditions) override {
    return plans_.get(graph, preconditions);
  }

 private:
  void compile_plan(CompiledPlan& compiled, const Graph& graph, int preconditions) {
    compiled.name = text("plan{}", plans_made_++);
    Plan& plan = compiled.plan = make_plan(graph, context_.target, compiled.name, preconditions, optimizations_);
    if (optimizations_.has(Optimization::SliceSteps)) slice_steps(plan, context_.target);
    const std::vector<KernelHandle> kernels = kernels_of(plan);
    for (size_t step = 0; times_steps() && step < kernels.size(); ++step)
      compiled.labels.push_back(label_step(plan, plan.steps[step], kernels[step]->key));
    make_stages(compiled, kernels);
    for (Plan::Step& step : plan.steps) step.nest = {};
    ++stats().plans_built;
  }

  std::vector<KernelHandle> kernels_of(const Plan& plan) {
    std::vector<int64_t> table(plan.sizes.size());
    std::ranges::transform(plan.sizes, table.begin(), &Size::present);
    std::vector<const Nest*> nests;
    std::vector<std::span<const int64_t>> sizes;
    for (const auto& [nest, arguments, operations] : plan.steps) {
      nests.push_back(&nest);
      sizes.push_back(std::span(table).subspan(nest.has_runtime_sizes ? arguments.back().offset / sizeof(int64_t) : 0));
    }
    return context_.kernels.get(nests, sizes);
  }

  void make_stages(CompiledPlan& compiled, std::span<const KernelHandle> kernels) {
    const Plan& plan = compiled.plan;
    const auto runs_alone = [&](size_t step) { return times_steps() || !kernels[step]->program; };
    compiled.cuts = cut_into_stages(plan, context_.target, runs_alone);
    const PreparedKeys keys = prepared_keys(plan, kernels);
    for (const auto [first, count] : compiled.cuts.steps) {
      const auto steps = std::span(plan.steps).subspan(first, count);
      compiled.stages.push_back(make_stage(plan, steps, kernels.subspan(first, count), keys));
    }
  }

  std::unique_ptr<Stage> make_stage(const Plan& plan, std::span<const Plan::Step> steps,
                                    std::span<const KernelHandle> kernels, const PreparedKeys& keys) {
    Device& device = *context_.device;
    if (!kernels[0]->program) {
      DeviceContext& host = host_for(kernels[0]->lack);
      return make_host_stage(device, *host.device, plan, steps[0], host.kernels.get(std::array{&steps[0].nest})[0]);
    }
    if (plan.is_preparing(steps[0])) return make_preparing_stage(device, plan, steps[0], kernels[0], keys);
    return make_launch_stage(device, plan, steps, kernels);
  }

  DeviceContext& host_for(const std::string& lack) {
    if (!host_) host_.emplace(open_device("cpu"), KernelOptions());
    if (announced_.insert(lack).second) {
      warn(text("a kernel runs on the CPU, which is slow, since the device lacks {}. tenun.stats() counts these.",
                lack));
    }
    return *host_;
  }

  DeviceContext context_;
  Optimizations optimizations_;
  std::optional<DeviceContext> host_;
  std::set<std::string> announced_;
  SymbolicPlans plans_;
  int plans_made_ = 0;
};

}  // namespace

std::unique_ptr<Backend> make_kernel_backend(std::unique_ptr<Device> device, const KernelOptions& options) {
  return std::make_unique<KernelBackend>(std::move(device), options);
}

}  // namespace tenun
