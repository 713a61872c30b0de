#include "backend/kernel/kernel_executable.h"

#include <chrono>
#include <utility>

#include "execute/annotation.h"
#include "execute/stats.h"
#include "passes/memory/arena.h"
#include "platform/dump.h"
#include "platform/error.h"
#include "platform/interrupt.h"
#include "platform/system.h"

namespace tenun {
namespace {

using Kind = Plan::Allocation::Kind;

class KernelExecutable final : public Executable {
 public:
  KernelExecutable(DeviceContext& context, std::shared_ptr<const CompiledPlan> compiled, PlanBinding binding)
      : context_(context),
        compiled_(std::move(compiled)),
        allocations_(plan_.allocations),
        arena_bytes_(plan_.arena_bytes),
        bound_parameters_(std::move(binding.parameters)),
        first_bound_slot_(binding.first_slot) {
    SymbolValues value_of(compiled_->symbols, binding.symbols);
    for (Plan::Allocation& allocation : allocations_) allocation.bytes = value_of(allocation.bytes);
    std::vector<int64_t> sizes(plan_.sizes.size());
    std::ranges::transform(plan_.sizes, sizes.begin(), std::ref(value_of));
    if (value_of.have_failed()) throw UsageError("a size does not fit into 64 bits");
    if (plan_.has_symbolic_bytes()) arena_bytes_ = lay_out_arenas(allocations_, plan_.steps, context_.target);
    if (sizes.empty()) return;
    const auto bytes = std::as_bytes(std::span(sizes));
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
    for (const auto& stage : compiled_->stages) stage->prepare(progress.frame);
    if (cuts_.checked == 0) check(progress.frame);
    const bool is_done = advance(progress, may_pause);
    Run run;
    run.outputs.reserve(plan_.outputs.size());
    for (const auto& [allocation, layout] : plan_.outputs) {
      const std::shared_ptr<Buffer>& owner = progress.frame.owners[allocation];
      const bool is_callers = !owner && allocations_[allocation].kind == Kind::Input;
      run.outputs.push_back(fresh(is_callers ? inputs[allocations_[allocation].place].buffer : owner, layout));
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
    std::vector<uint64_t> all_parameters;
    if (!bound_parameters_.empty()) {
      all_parameters.assign(parameters.begin(), parameters.end());
      all_parameters.resize(first_bound_slot_);
      all_parameters.insert(all_parameters.end(), bound_parameters_.begin(), bound_parameters_.end());
      parameters = all_parameters;
    }
    Memory& memory = context_.device->memory();
    const size_t alignment = context_.target.is_gpu() ? context_.target.vector_bytes : 1;
    context_.workspace.reserve(arena_bytes_);
    Frame frame{inputs, allocations_, {}, {}};
    frame.owners.resize(plan_.allocations.size());
    frame.views.resize(plan_.allocations.size());
    for (size_t id = 0; id < plan_.allocations.size(); ++id) {
      const auto [kind, bytes, place, arena] = allocations_[id];
      BufferView& view = frame.views[id];
      const auto allocate = [&](size_t size) { return frame.hold(id, memory.allocate(size)); };
      if (kind == Kind::Temporary) view = {context_.workspace.arena(arena), place};
      if (kind == Kind::Sizes) view = {sizes_.get()};
      if (kind == Kind::Result) allocate(bytes);
      if (kind == Kind::Parameters && !parameters.empty()) {
        memory.upload(allocate(parameters.size_bytes()), std::as_bytes(parameters));
      }
      if (kind != Kind::Input) continue;
      view = inputs[place].view();
      if (view.offset % alignment != 0) context_.device->copy(allocate(bytes), inputs[place].view(), bytes);
    }
    return frame;
  }

  /// Runs the stages that are left, and gives false if it has paused instead.
  bool advance(Progress& progress, bool may_pause) {
    for (size_t& done = progress.stages_run; done < compiled_->stages.size();) {
      if (std::ranges::binary_search(cuts_.pauses, done) && (may_pause || done <= cuts_.harmless)) {
        context_.device->wait();
        if (done <= cuts_.harmless) throw_if_interrupted();
        if (done > cuts_.harmless && is_interrupted()) return false;
      }
      try {
        compiled_->labels.empty() ? compiled_->stages[done]->run(progress.frame) : run_timed(progress);
      } catch (const OutOfMemoryError& error) {
        if (done < cuts_.harmless) throw;
        break_off(error);
      } catch (const std::bad_alloc& error) {
        if (done < cuts_.harmless) throw;
        break_off(error);
      }
      ++done;
      if (done == cuts_.checked) check(progress.frame);
    }
    try {
      if (dumping()) dump(text("{}/times.txt", compiled_->name), progress.times);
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
    const StepLabel& label = compiled_->labels[step];
    annotate(label.calls.empty() ? label.description : text("{}: {}", label.calls, label.description), [&] {
      compiled_->stages[step]->run(progress.frame);
      context_.device->wait();
    });
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    if (dumping()) progress.times += text("{:10.1f} us  step {}  k{}\n", time.count(), step, label.kernel);
    if (!profiling() || stats().kernels_launched == launched) return;
    add_to_profile(without_masked_work(label, progress.frame, context_.device->memory()), start, time);
  }

  DeviceContext& context_;
  std::shared_ptr<const CompiledPlan> compiled_;
  const Plan& plan_ = compiled_->plan;
  const StageCuts& cuts_ = compiled_->cuts;
  std::vector<Plan::Allocation> allocations_;
  std::vector<size_t> arena_bytes_;
  std::vector<uint64_t> bound_parameters_;
  size_t first_bound_slot_;
  std::shared_ptr<Buffer> sizes_;
};

}  // namespace

std::unique_ptr<Executable> bind_plan(DeviceContext& context, std::shared_ptr<const CompiledPlan> plan,
                                      PlanBinding binding) {
  return std::make_unique<KernelExecutable>(context, std::move(plan), std::move(binding));
}

}  // namespace tenun
