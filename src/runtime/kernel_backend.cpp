#include "runtime/kernel_backend.h"

#include <chrono>
#include <set>
#include <utility>

#include "device/driver.h"
#include "passes/slice_steps.h"
#include "platform/dump.h"
#include "platform/error.h"
#include "platform/system.h"
#include "platform/text.h"
#include "runtime/family.h"
#include "runtime/profile.h"
#include "runtime/stage.h"
#include "runtime/stats.h"
#include "runtime/workspace.h"

namespace tenun {
namespace {

using Kind = Plan::Allocation::Kind;

/// Whether each step is a stage of its own, which is waited for.
bool times_steps() { return dumping() || profiling(); }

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
  KernelExecutable(Context& context, Plan plan, std::vector<std::unique_ptr<Stage>> stages, std::string name,
                   std::vector<StepLabel> labels)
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
    if (context_.failure) std::rethrow_exception(context_.failure);
    Frame frame = bind(inputs, parameters);
    for (const auto& stage : stages_) stage->prepare(frame);
    try {
      run_stages(frame);
    } catch (const OutOfMemoryError& error) {
      break_off(error);
    } catch (const std::bad_alloc& error) {
      break_off(error);
    }
    std::vector<Stored> outputs;
    outputs.reserve(plan_.outputs.size());
    for (const auto& [allocation, layout] : plan_.outputs) {
      outputs.push_back(fresh(frame.owners[allocation], layout));
      outputs.back().offset = frame.views[allocation].offset;
    }
    return outputs;
  }

 private:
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

  void run_stages(const Frame& frame) {
    if (!labels_.empty()) return run_timed(frame);
    for (const auto& stage : stages_) stage->run(frame);
  }

  /// A caller that is told of a lack of memory runs the graph again, which would now read overwritten inputs.
  [[noreturn]] void break_off(const std::exception& cause) {
    context_.failure = std::make_exception_ptr(
        DeviceError("memory ran out amid a graph, so this process can compute no more: {}", cause.what()));
    std::rethrow_exception(context_.failure);
  }

  void run_timed(const Frame& frame) {
    std::string times;
    context_.device->wait();
    for (size_t step = 0; step < stages_.size(); ++step) {
      const int64_t launched = stats().kernels_launched;
      const auto start = std::chrono::steady_clock::now();
      stages_[step]->run(frame);
      context_.device->wait();
      const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
      if (dumping()) times += text("{:10.1f} us  step {}  k{}\n", time.count(), step, labels_[step].kernel);
      if (profiling() && stats().kernels_launched != launched) add_to_profile(labels_[step], start, time);
    }
    try {
      if (dumping()) dump(text("{}/times.txt", name_), times);
    } catch (const std::exception& error) {
      warn(error.what());  // Inputs may have been overwritten by now, so the run must not fail.
    }
  }

  Context& context_;
  Plan plan_;
  std::vector<std::unique_ptr<Stage>> stages_;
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
    return present_->run(inputs, parameters);
  }

 private:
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

  std::unique_ptr<Executable> compile(const Graph& graph) override {
    const std::shared_ptr<Family> family = family_of(graph);
    std::string name = text("plan{}", plans_++);
    Plan plan = make_plan(graph, context_.target, name);
    family->adopt(plan);
    Provisional::Remake exact;
    if (!plan.sizes.empty())
      exact = [this, graph, name] { return build(make_plan(graph, context_.target, name), name); };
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
    const std::vector<KernelCache::Handle> kernels = context_.kernels.get(nests);
    std::vector<StepLabel> labels;
    for (size_t step = 0; times_steps() && step < kernels.size(); ++step)
      labels.push_back(label_step(plan, plan.steps[step], kernels[step]->key));
    std::vector<std::unique_ptr<Stage>> stages = make_stages(plan, kernels);
    return std::make_unique<KernelExecutable>(context_, std::move(plan), std::move(stages), std::move(name),
                                              std::move(labels));
  }

  std::vector<std::unique_ptr<Stage>> make_stages(const Plan& plan, std::span<const KernelCache::Handle> kernels) {
    Device& device = *context_.device;
    const KeptKeys keys = kept_keys(plan, kernels);
    std::vector<std::unique_ptr<Stage>> stages;
    for (size_t first = 0, end = 1; first < kernels.size(); first = end++) {
      const Plan::Step& step = plan.steps[first];
      if (!kernels[first]->program) {
        Context& host = host_for(kernels[first]->lack);
        stages.push_back(
            make_host_stage(device, *host.device, plan, step, host.kernels.get(std::array{&step.nest})[0]));
      } else if (plan.is_kept(step)) {
        stages.push_back(make_kept_stage(device, plan, step, kernels[first], keys));
      } else {
        while (!times_steps() && end < kernels.size() && kernels[end]->program) ++end;
        stages.push_back(make_launch_stage(device, plan, std::span(plan.steps).subspan(first, end - first),
                                           kernels.subspan(first, end - first)));
      }
    }
    return stages;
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
