#include "backend/kernel/kernel_backend.h"

#include <chrono>
#include <set>
#include <utility>

#include "backend/kernel/family.h"
#include "backend/kernel/kernel_cache.h"
#include "device/driver.h"
#include "execute/profile.h"
#include "execute/stage.h"
#include "execute/stage_cuts.h"
#include "execute/stats.h"
#include "execute/workspace.h"
#include "passes/memory/slice_steps.h"
#include "platform/dump.h"
#include "platform/error.h"
#include "platform/interrupt.h"
#include "platform/system.h"
#include "platform/text.h"

namespace tenun {
namespace {

using Kind = Plan::Allocation::Kind;

/// Whether each step is a stage of its own, which is waited for.
bool times_steps() { return dumping() || profiling(); }

struct Stages {
  std::vector<std::unique_ptr<Stage>> list;
  StageCuts cuts;
};

/// A device, and what its plans share.
struct Context {
  Context(std::unique_ptr<Device> opened, const KernelOptions& options)
      : device(std::move(opened)), kernels(*device, options), workspace(device->memory(), !device->target().is_gpu()) {}

  std::unique_ptr<Device> device;
  KernelCache kernels;
  const Target& target = kernels.target();
  Workspace workspace;
  std::exception_ptr failure;  ///< What each run throws, once one has broken off with its inputs half overwritten.
};

class KernelExecutable final : public Executable {
 public:
  /// If steps are timed, each stage is one step, and `labels` describes it.
  KernelExecutable(Context& context, Plan plan, Stages stages, std::string name, std::vector<StepLabel> labels)
      : context_(context),
        plan_(std::move(plan)),
        stages_(std::move(stages)),
        name_(std::move(name)),
        labels_(std::move(labels)) {
    plan_.steps = {};
    if (plan_.sizes.empty()) return;
    const auto bytes = std::as_bytes(std::span(plan_.sizes));
    sizes_ = context_.device->memory().allocate(bytes.size());
    context_.device->memory().upload({sizes_.get()}, bytes);
  }

  std::vector<Stored> run(std::span<const Stored> inputs, std::span<const uint64_t> parameters) override {
    return start(inputs, parameters, false).outputs;
  }
  Run start(std::span<const Stored> inputs, std::span<const uint64_t> parameters) override {
    return start(inputs, parameters, true);
  }

 private:
  /// A run that is under way.
  struct Progress {
    Frame frame;
    size_t stages_run = 0;
    std::string times;  ///< For the dump.
  };

  Run start(std::span<const Stored> inputs, std::span<const uint64_t> parameters, bool may_pause) {
    if (context_.failure) std::rethrow_exception(context_.failure);
    Progress progress{bind(inputs, parameters), 0, {}};
    for (const auto& stage : stages_.list) stage->prepare(progress.frame);
    if (stages_.cuts.checked == 0) check(progress.frame);
    const bool is_done = advance(progress, may_pause);
    Run run;
    run.outputs.reserve(plan_.outputs.size());
    for (const auto& [allocation, layout] : plan_.outputs) {
      run.outputs.push_back(fresh(progress.frame.owners[allocation], layout));
      run.outputs.back().offset = progress.frame.views[allocation].offset;
    }
    if (is_done) return run;
    run.rest = [this, paused = std::move(progress), held = std::vector(inputs.begin(), inputs.end())]() mutable {
      if (context_.failure) std::rethrow_exception(context_.failure);
      paused.frame.inputs = held;
      if (!advance(paused, true)) throw Interrupted();
    };
    return run;
  }

  Frame bind(std::span<const Stored> inputs, std::span<const uint64_t> parameters) {
    Memory& memory = context_.device->memory();
    const size_t alignment = context_.target.is_gpu() ? context_.target.vector_bytes : 1;
    context_.workspace.reserve(plan_.arena_bytes);
    Frame frame{inputs, {}, {}};
    frame.owners.resize(plan_.allocations.size());
    frame.views.resize(plan_.allocations.size());
    for (size_t id = 0; id < plan_.allocations.size(); ++id) {
      const auto [kind, bytes, place, arena] = plan_.allocations[id];
      BufferView& view = frame.views[id];
      const auto allocate = [&](size_t size) { return frame.hold(id, memory.allocate(size)); };
      if (kind == Kind::Temporary) view = {context_.workspace.arena(arena), place};
      if (kind == Kind::Sizes) view = {sizes_.get()};
      if (kind == Kind::Result) allocate(bytes);
      if (kind == Kind::Parameters && !parameters.empty()) {
        memory.upload(allocate(parameters.size_bytes()), std::as_bytes(parameters));
      }
      if (kind != Kind::Input) continue;
      frame.owners[id] = inputs[place].buffer;
      view = inputs[place].view();
      if (view.offset % alignment != 0) context_.device->copy(allocate(bytes), inputs[place].view(), bytes);
    }
    return frame;
  }

  /// Runs the stages that are left, and gives false if it has paused instead.
  bool advance(Progress& progress, bool may_pause) {
    for (size_t& done = progress.stages_run; done < stages_.list.size();) {
      if (std::ranges::binary_search(stages_.cuts.pauses, done) && (may_pause || done <= stages_.cuts.harmless)) {
        context_.device->wait();
        if (done <= stages_.cuts.harmless) throw_if_interrupted();
        if (done > stages_.cuts.harmless && is_interrupted()) return false;
      }
      try {
        labels_.empty() ? stages_.list[done]->run(progress.frame) : run_timed(progress);
      } catch (const OutOfMemoryError& error) {
        if (done < stages_.cuts.harmless) throw;
        break_off(error);
      } catch (const std::bad_alloc& error) {
        if (done < stages_.cuts.harmless) throw;
        break_off(error);
      }
      ++done;
      if (done == stages_.cuts.checked) check(progress.frame);
    }
    try {
      if (dumping()) dump(text("{}/times.txt", name_), progress.times);
    } catch (const std::exception& error) {
      warn(error.what());  // Inputs may have been overwritten by now, so the run must not fail.
    }
    return true;
  }

  void check(const Frame& frame) const {
    std::vector<BufferView> views;
    views.reserve(plan_.preconditions.size());
    for (const int allocation : plan_.preconditions) views.push_back(frame.views[allocation]);
    check_preconditions(context_.device->memory(), views);
  }

  /// A caller that is told of a lack of memory runs the graph again, which would now read overwritten inputs.
  [[noreturn]] void break_off(const std::exception& cause) {
    context_.failure = std::make_exception_ptr(
        DeviceError("memory ran out amid a graph, so this process can compute no more: {}", cause.what()));
    std::rethrow_exception(context_.failure);
  }

  void run_timed(Progress& progress) {
    const size_t step = progress.stages_run;
    context_.device->wait();
    const int64_t launched = stats().kernels_launched;
    const auto start = std::chrono::steady_clock::now();
    stages_.list[step]->run(progress.frame);
    context_.device->wait();
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    if (dumping()) progress.times += text("{:10.1f} us  step {}  k{}\n", time.count(), step, labels_[step].kernel);
    if (!profiling() || stats().kernels_launched == launched) return;
    add_to_profile(without_masked_work(labels_[step], progress.frame, context_.device->memory()), start, time);
  }

  Context& context_;
  Plan plan_;
  Stages stages_;
  std::string name_;
  std::vector<StepLabel> labels_;
  std::shared_ptr<Buffer> sizes_;
};

/// A plan that counts its runs. If it has resizable kernels and becomes a quarter of its family's runs, it is remade
/// with exact ones.
class Provisional final : public Executable {
 public:
  using Remake = std::function<std::unique_ptr<Executable>()>;

  Provisional(std::unique_ptr<Executable> present, std::shared_ptr<Family> family, Remake remake)
      : present_(std::move(present)), family_(std::move(family)), remake_(std::move(remake)) {}

  std::vector<Stored> run(std::span<const Stored> inputs, std::span<const uint64_t> parameters) override {
    return count_run().run(inputs, parameters);
  }
  Run start(std::span<const Stored> inputs, std::span<const uint64_t> parameters) override {
    return count_run().start(inputs, parameters);
  }

 private:
  Executable& count_run() {
    constexpr int64_t kRuns = 64;
    constexpr int64_t kAmong = 4 * kRuns;
    ++family_->runs;
    if (remake_ && ++runs_ % kRuns == 0 && family_->runs - std::exchange(counted_from_, family_->runs) <= kAmong) {
      const CompilingScope scope;
      try {
        present_ = std::exchange(remake_, nullptr)();
      } catch (const OutOfMemoryError&) {  // NOLINT(bugprone-empty-catch): the present kernels will do.
      }
    }
    return *present_;
  }

  std::unique_ptr<Executable> present_;
  std::shared_ptr<Family> family_;
  Remake remake_;
  int64_t runs_ = 0;
  int64_t counted_from_ = family_->runs;
};

class KernelBackend final : public Backend {
 public:
  KernelBackend(std::unique_ptr<Device> device, const KernelOptions& options)
      : context_(std::move(device), options), will_vary_(options.will_vary) {}

  Memory& memory() override { return context_.device->memory(); }
  void copy(BufferView to, BufferView from, size_t bytes) override { context_.device->copy(to, from, bytes); }
  void wait() override { context_.device->wait(); }
  bool survives_fork() const override { return !context_.target.is_gpu(); }

  std::unique_ptr<Executable> compile(const Graph& graph) override { return compile_with_preconditions(graph, 0); }

  std::unique_ptr<Executable> compile_with_preconditions(const Graph& graph, int preconditions) override {
    const std::shared_ptr<Family> family = family_of(graph);
    std::string name = text("plan{}", plans_++);
    Plan plan = make_plan(graph, context_.target, name, preconditions);
    family->adopt(plan);
    Provisional::Remake exact;
    if (!plan.sizes.empty())
      exact = [this, graph, name, preconditions] {
        return build(make_plan(graph, context_.target, name, preconditions), name);
      };
    return std::make_unique<Provisional>(build(std::move(plan), std::move(name)), family, std::move(exact));
  }

 private:
  /// A family lasts as long as one of its plans.
  std::shared_ptr<Family> family_of(const Graph& graph) {
    if (plans_ % 1024 == 0) std::erase_if(families_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<Family>& known = families_[Family::key(graph)];
    std::shared_ptr<Family> family = known.lock();
    if (!family) known = family = std::make_shared<Family>(context_.target, will_vary_);
    return family;
  }

  std::unique_ptr<Executable> build(Plan plan, std::string name) {
    // Not sooner, since slices depend on the sizes, and would hide from a family what its plans share.
    slice_steps(plan, context_.target);
    std::vector<const Nest*> nests;
    nests.reserve(plan.steps.size());
    for (const Plan::Step& step : plan.steps) nests.push_back(&step.nest);
    const std::vector<KernelHandle> kernels = context_.kernels.get(nests);
    std::vector<StepLabel> labels;
    for (size_t step = 0; times_steps() && step < kernels.size(); ++step)
      labels.push_back(label_step(plan, plan.steps[step], kernels[step]->key));
    Stages stages = make_stages(plan, kernels);
    return std::make_unique<KernelExecutable>(context_, std::move(plan), std::move(stages), std::move(name),
                                              std::move(labels));
  }

  Stages make_stages(const Plan& plan, std::span<const KernelHandle> kernels) {
    const auto runs_alone = [&](size_t step) { return times_steps() || !kernels[step]->program; };
    Stages stages{{}, cut_into_stages(plan, context_.target, runs_alone)};
    const PreparedKeys keys = prepared_keys(plan, kernels);
    for (const auto [first, count] : stages.cuts.steps) {
      const auto steps = std::span(plan.steps).subspan(first, count);
      stages.list.push_back(make_stage(plan, steps, kernels.subspan(first, count), keys));
    }
    return stages;
  }

  std::unique_ptr<Stage> make_stage(const Plan& plan, std::span<const Plan::Step> steps,
                                    std::span<const KernelHandle> kernels, const PreparedKeys& keys) {
    Device& device = *context_.device;
    if (!kernels[0]->program) {
      Context& host = host_for(kernels[0]->lack);
      return make_host_stage(device, *host.device, plan, steps[0], host.kernels.get(std::array{&steps[0].nest})[0]);
    }
    if (plan.is_preparing(steps[0])) return make_preparing_stage(device, plan, steps[0], kernels[0], keys);
    return make_launch_stage(device, plan, steps, kernels);
  }

  Context& host_for(const std::string& lack) {
    if (!host_) host_.emplace(open_device("cpu"), KernelOptions());
    if (announced_.insert(lack).second) {
      warn(text("a kernel runs on the CPU, which is slow, since the device lacks {}. tenun.stats() counts these.",
                lack));
    }
    return *host_;
  }

  Context context_;
  bool (*will_vary_)(int64_t);
  std::optional<Context> host_;
  std::set<std::string> announced_;
  std::map<Digest, std::weak_ptr<Family>> families_;
  int plans_ = 0;
};

}  // namespace

std::unique_ptr<Backend> make_kernel_backend(std::unique_ptr<Device> device, const KernelOptions& options) {
  return std::make_unique<KernelBackend>(std::move(device), options);
}

}  // namespace tenun
