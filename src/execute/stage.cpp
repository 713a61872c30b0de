#include "execute/stage.h"

#include <algorithm>

#include "device/host_memory.h"
#include "execute/stats.h"
#include "passes/memory/dependencies.h"
#include "platform/text.h"

namespace tenun {
namespace {

/// Kernels, and the sequence that launches them.
class Launcher {
 public:
  /// Without dependencies, they run one after the other.
  Launcher(Device& device, std::span<const KernelHandle> kernels, const Dependencies& dependencies = {})
      : kernels_(kernels.begin(), kernels.end()) {
    std::vector<const Program*> programs;
    programs.reserve(kernels.size());
    for (const KernelHandle& kernel : kernels) programs.push_back(kernel->program.get());
    sequence_ = dependencies.empty() ? device.record(programs) : device.record_overlapping(programs, dependencies);
  }

  void launch(std::span<const BufferView> arguments) {
    sequence_->launch(arguments);
    stats().kernels_launched.fetch_add(std::ssize(kernels_), std::memory_order_relaxed);
  }

 private:
  std::vector<KernelHandle> kernels_;
  std::unique_ptr<Sequence> sequence_;
};

class LaunchStage final : public Stage {
 public:
  LaunchStage(Device& device, const Plan& plan, std::span<const Plan::Step> steps,
              std::span<const KernelHandle> kernels)
      : launcher_(device, kernels,
                  steps.size() > 1 && !plan.has_symbolic_bytes() ? find_dependencies(plan, steps) : Dependencies()) {
    for (const Plan::Step& step : steps)
      arguments_.insert(arguments_.end(), step.arguments.begin(), step.arguments.end());
    views_.resize(arguments_.size());
  }

  void run(const Frame& frame) override {
    for (size_t place = 0; place < arguments_.size(); ++place) views_[place] = frame.view(arguments_[place]);
    launcher_.launch(views_);
  }

 private:
  Launcher launcher_;
  std::vector<Plan::Argument> arguments_;
  std::vector<BufferView> views_;
};

class PreparingStage final : public Stage {
 public:
  PreparingStage(Device& device, const Plan& plan, const Plan::Step& step, const KernelHandle& kernel,
                 const PreparedKeys& keys)
      : memory_(device.memory()), launch_(device, plan, {&step, 1}, {&kernel, 1}) {
    for (const Store& store : step.nest.stores) {
      const int allocation = step.arguments[store.array].allocation;
      results_.push_back({allocation, static_cast<size_t>(plan.allocations[allocation].bytes), keys.at(allocation)});
      slot_ = plan.allocations[allocation].place;
    }
  }

  void prepare(Frame& frame) override {
    const Stored& input = frame.inputs[slot_];
    is_known_ = std::ranges::all_of(
        results_, [&](const Result& result) { return (*input.derived)[result.key].contains(input.offset); });
    for (const auto& [allocation, bytes, key] : results_)
      frame.hold(allocation, is_known_ ? (*input.derived)[key][input.offset] : memory_.allocate(bytes));
  }

  void run(const Frame& frame) override {
    if (is_known_) return;
    launch_.run(frame);
    const Stored& input = frame.inputs[slot_];
    input.buffer->set_aside();
    for (const Result& result : results_) {
      auto& by_offset = (*input.derived)[result.key];
      // Those that this run holds stay, as the layers of a stacked weight do. A dataset's earlier batches go.
      std::erase_if(by_offset, [](const auto& entry) { return entry.second.use_count() == 1; });
      by_offset[input.offset] = frame.owners[result.allocation];
    }
  }

 private:
  struct Result {
    int allocation;
    size_t bytes;
    Digest key;
  };

  Memory& memory_;
  LaunchStage launch_;
  std::vector<Result> results_;
  size_t slot_ = 0;
  bool is_known_ = false;
};

class HostStage final : public Stage {
 public:
  HostStage(Device& device, Device& host, const Plan& plan, const Plan::Step& step, const KernelHandle& kernel)
      : memory_(device.memory()), host_memory_(host.memory()), launcher_(host, {&kernel, 1}) {
    for (size_t place = 0; place < step.arguments.size(); ++place) {
      const Plan::Argument argument = step.arguments[place];
      const bool written = step.nest.arrays[place].space == kernel::Space::Output;
      transfers_.push_back({argument, 0, written});
      if (written && plan.is_preparing(step))
        kept_.emplace_back(argument.allocation, plan.allocations[argument.allocation].bytes);
    }
  }

  void prepare(Frame& frame) override {
    // A result that would have been kept is made anew in each run instead.
    for (const auto& [allocation, bytes] : kept_) frame.hold(allocation, memory_.allocate(bytes));
    views_.clear();
    for (Transfer& transfer : transfers_) {
      transfer.bytes = frame.allocations[transfer.argument.allocation].bytes_from(transfer.argument.offset);
      views_.push_back({frame.owners.emplace_back(host_memory_.allocate(transfer.bytes)).get()});
    }
  }

  void run(const Frame& frame) override {
    const auto bytes = [&](size_t place) {
      return std::span(HostMemory::address(views_[place]), transfers_[place].bytes);
    };
    // Results are fetched too, since a kernel may write only some of their elements.
    for (size_t place = 0; place < views_.size(); ++place)
      memory_.download(bytes(place), frame.view(transfers_[place].argument));
    launcher_.launch(views_);
    ++stats().kernels_on_host;
    for (size_t place = 0; place < views_.size(); ++place) {
      if (transfers_[place].written) memory_.upload(frame.view(transfers_[place].argument), bytes(place));
    }
  }

 private:
  struct Transfer {
    Plan::Argument argument;
    size_t bytes;
    bool written;
  };

  Memory& memory_;
  Memory& host_memory_;
  Launcher launcher_;
  std::vector<Transfer> transfers_;
  std::vector<std::pair<int, size_t>> kept_;  ///< Allocations and their bytes.
  std::vector<BufferView> views_;
};

}  // namespace

std::unique_ptr<Stage> make_launch_stage(Device& device, const Plan& plan, std::span<const Plan::Step> steps,
                                         std::span<const KernelHandle> kernels) {
  return std::make_unique<LaunchStage>(device, plan, steps, kernels);
}

PreparedKeys prepared_keys(const Plan& plan, std::span<const KernelHandle> kernels) {
  PreparedKeys keys;
  for (size_t number = 0; number < plan.steps.size() && plan.is_preparing(plan.steps[number]); ++number) {
    const Plan::Step& step = plan.steps[number];
    std::string recipe = to_text(kernels[number]->key);
    for (const auto& [allocation, offset] : step.arguments) {
      const auto earlier = keys.find(allocation);
      recipe += text(" {}+{}", earlier == keys.end() ? Digest() : earlier->second, offset);
    }
    for (const Store& store : step.nest.stores)
      keys[step.arguments[store.array].allocation] = digest(text("{} {}", recipe, store.array));
  }
  return keys;
}

std::unique_ptr<Stage> make_preparing_stage(Device& device, const Plan& plan, const Plan::Step& step,
                                            const KernelHandle& kernel, const PreparedKeys& keys) {
  return std::make_unique<PreparingStage>(device, plan, step, kernel, keys);
}

std::unique_ptr<Stage> make_host_stage(Device& device, Device& host, const Plan& plan, const Plan::Step& step,
                                       const KernelHandle& kernel) {
  return std::make_unique<HostStage>(device, host, plan, step, kernel);
}

}  // namespace tenun
