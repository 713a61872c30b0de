#include "runtime/kernel_backend.h"

#include <algorithm>
#include <chrono>

#include "passes/plan.h"
#include "platform/dump.h"
#include "platform/system.h"
#include "platform/text.h"
#include "runtime/kernel_cache.h"
#include "runtime/stats.h"

namespace tenun {
namespace {

using Kind = Plan::Allocation::Kind;

/// The memory for temporaries, which all plans share. It shrinks once it has long been twice as large as needed.
class Workspace {
 public:
  Buffer* reserve(Memory& memory, size_t bytes) {
    constexpr int kPatience = 256;
    const size_t held = buffer_ ? buffer_->bytes() : 0;
    roomy_runs_ = 2 * bytes < held ? roomy_runs_ + 1 : 0;
    if (!buffer_ || bytes > held || roomy_runs_ > kPatience) {
      buffer_.reset();
      buffer_ = memory.allocate(bytes);
    }
    return buffer_.get();
  }

 private:
  std::shared_ptr<Buffer> buffer_;
  int roomy_runs_ = 0;
};

class KernelExecutable final : public Executable {
 public:
  KernelExecutable(Device& device, KernelCache& cache, Workspace& workspace, Plan plan, std::string name)
      : device_(device), workspace_(workspace), plan_(std::move(plan)), name_(std::move(name)) {
    std::vector<const Nest*> nests;
    nests.reserve(plan_.steps.size());
    for (const Plan::Step& step : plan_.steps) nests.push_back(&step.nest);
    kernels_ = cache.get(nests);
    for (Plan::Step& step : plan_.steps) step.nest = {};
  }

  std::vector<Stored> run(std::span<const Stored> inputs, std::span<const uint64_t> parameters) override {
    // All that can fail comes before the first launch.
    std::vector<std::shared_ptr<Buffer>> owners(plan_.allocations.size());
    std::vector<BufferView> views(plan_.allocations.size());
    bind(inputs, parameters, owners, views);
    std::vector<std::shared_ptr<Buffer>*> keep(plan_.steps.size());
    for (size_t step = 0; step < plan_.steps.size(); ++step) {
      keep[step] = kept_place(step, inputs);
      if (keep[step] == nullptr) continue;
      const int id = plan_.steps[step].arguments[1].allocation;
      owners[id] = *keep[step] ? *keep[step] : device_.memory().allocate(plan_.allocations[id].bytes);
      views[id] = {owners[id].get()};
    }

    std::string times;
    for (size_t step = 0; step < plan_.steps.size(); ++step) {
      if (keep[step] != nullptr && *keep[step] == owners[plan_.steps[step].arguments[1].allocation]) continue;
      if (keep[step] != nullptr) *keep[step] = owners[plan_.steps[step].arguments[1].allocation];
      const auto start = dumping() ? std::chrono::steady_clock::now() : std::chrono::steady_clock::time_point();
      launch(step, views);
      if (dumping()) {
        const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
        times += text("{:10.1f} us  step {}  k{}\n", time.count(), step, kernels_[step]->key);
      }
    }
    if (dumping()) dump_times(times);

    std::vector<Stored> outputs;
    outputs.reserve(plan_.outputs.size());
    for (const auto& [allocation, layout] : plan_.outputs) {
      outputs.push_back(fresh(owners[allocation], layout));
      outputs.back().offset = views[allocation].offset;
    }
    return outputs;
  }

 private:
  void bind(std::span<const Stored> inputs, std::span<const uint64_t> parameters,
            std::vector<std::shared_ptr<Buffer>>& owners, std::vector<BufferView>& views) {
    Memory& memory = device_.memory();
    Buffer* arena = workspace_.reserve(memory, plan_.arena_bytes);
    for (size_t id = 0; id < plan_.allocations.size(); ++id) {
      const auto [kind, bytes, place] = plan_.allocations[id];
      if (kind == Kind::Input) owners[id] = inputs[place].buffer;
      if (kind == Kind::Result) owners[id] = memory.allocate(bytes);
      if (kind == Kind::Parameters) owners[id] = memory.allocate(parameters.size_bytes());
      views[id] = {owners[id].get(), kind == Kind::Input ? inputs[place].offset : 0};
      if (kind == Kind::Temporary) views[id] = {arena, place};
      if (kind == Kind::Parameters) memory.upload(views[id], std::as_bytes(parameters));
    }
  }

  /// Where the step's result is kept with its input, if it is such a step.
  std::shared_ptr<Buffer>* kept_place(size_t step, std::span<const Stored> inputs) const {
    const std::vector<Plan::Argument>& arguments = plan_.steps[step].arguments;
    if (arguments.size() != 2) return nullptr;
    const Plan::Allocation& source = plan_.allocations[arguments[0].allocation];
    if (source.kind != Kind::Input || plan_.allocations[arguments[1].allocation].kind != Kind::Kept) return nullptr;
    const Stored& input = inputs[source.place];
    return &(*input.derived)[{kernels_[step]->key, input.offset + arguments[0].offset}];
  }

  void launch(size_t step, const std::vector<BufferView>& views) {
    arguments_.clear();
    for (const auto [id, offset] : plan_.steps[step].arguments)
      arguments_.push_back({views[id].buffer, views[id].offset + offset});
    device_.launch(*kernels_[step]->program, arguments_);
    stats().kernels_launched.fetch_add(1, std::memory_order_relaxed);
  }

  /// Inputs may have been overwritten by now, so the run must not fail.
  void dump_times(const std::string& times) const noexcept {
    try {
      dump(text("{}/times.txt", name_), times);
    } catch (const std::exception& error) {
      warn(error.what());
    }
  }

  Device& device_;
  Workspace& workspace_;
  Plan plan_;
  std::string name_;
  std::vector<std::shared_ptr<const KernelCache::Entry>> kernels_;  ///< By step.
  std::vector<BufferView> arguments_;
};

class KernelBackend final : public Backend {
 public:
  explicit KernelBackend(std::unique_ptr<Device> device)
      : device_(std::move(device)), cache_(*device_, DiskCache(DiskCache::default_folder())) {}

  Memory& memory() override { return device_->memory(); }

  std::unique_ptr<Executable> compile(const Graph& graph) override {
    std::string name = text("plan{}", plans_++);
    Plan plan = make_plan(graph, device_->target(), name);
    return std::make_unique<KernelExecutable>(*device_, cache_, workspace_, std::move(plan), std::move(name));
  }

 private:
  std::unique_ptr<Device> device_;
  KernelCache cache_;
  Workspace workspace_;
  int plans_ = 0;
};

}  // namespace

std::unique_ptr<Backend> make_kernel_backend(std::unique_ptr<Device> device) {
  return std::make_unique<KernelBackend>(std::move(device));
}

}  // namespace tenun
