#include "device/metal/metal_device.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "device/metal/memory.h"
#include "device/submissions.h"
#include "emit/c_source.h"
#include "platform/error.h"

namespace tenun {
namespace metal {
namespace {

/// Metal states no limit on a grid, but counts its threads in 32 bits.
constexpr int64_t kMaxLaunchThreads = int64_t{1} << 28;

struct KernelProgram final : Program {
  Pipeline pipeline;
  Workload workload;
  size_t arguments = 0;
};

/// A command buffer runs only once, so each launch encodes the dispatches anew.
class DispatchList final : public Sequence {
 public:
  DispatchList(Queue& queue, GpuMemory& memory, std::span<const Program* const> programs,
               const Dependencies& dependencies)
      : queue_(queue), memory_(memory) {
    std::vector<Workload> workloads;
    size_t arguments = 0;
    int barrier_at = 0;  // The program before which the last barrier stands.
    for (int place = 0; place < std::ssize(programs); ++place) {
      const auto& program = static_cast<const KernelProgram&>(*programs[place]);
      const bool waits = std::ranges::any_of(dependencies[place], [&](int earlier) { return earlier >= barrier_at; });
      if (waits) barrier_at = place;
      steps_.push_back({&program, arguments, barrier_at});
      arguments += program.arguments;
      workloads.push_back(program.workload);
    }
    submissions_ = split_into_submissions(workloads);
  }

  void launch(std::span<const BufferView> arguments) override {
    const AutoreleasePool pool;
    int level = -1;
    for (const Submission& submission : submissions_) {
      for (const TaskRange& range : submission) {
        const Step& step = steps_[range.program];
        if (step.level != level) queue_.barrier();
        level = step.level;
        dispatch(*step.program, arguments.subspan(step.first_argument, step.program->arguments), range);
      }
      queue_.commit();
    }
  }

 private:
  struct Step {
    const KernelProgram* program;
    size_t first_argument;
    int level;  ///< Steps of one level may run at once.
  };

  void dispatch(const KernelProgram& program, std::span<const BufferView> arguments, TaskRange range) {
    for (size_t slot = 0; slot < arguments.size(); ++slot) memory_.bind(arguments[slot], slot);
    queue_.bind(std::as_bytes(std::span(&range.first, 1)), arguments.size());
    queue_.dispatch(program.pipeline, range.count);
  }

  Queue& queue_;
  GpuMemory& memory_;
  std::vector<Step> steps_;
  std::vector<Submission> submissions_;
};

class MetalDevice final : public Device {
 public:
  explicit MetalDevice(Gpu gpu) : gpu_(std::move(gpu)), queue_(gpu_), memory_(gpu_, queue_) {}

  const Target& target() const override { return gpu_.info.target; }
  Memory& memory() override { return memory_; }

  std::string fingerprint() const override {
    return text("metal {}; {}; {}", gpu_.info.description, gpu_.info.driver, c_source_fingerprint());
  }

  /// The binary is the source, by which macOS finds the machine code in a cache of its own.
  std::string compile(const kernel::Kernel& kernel, const std::string& name) const override {
    std::string source = metal_source(kernel, name, target());
    std::unique_ptr<Program> program = build(kernel, name, source);
    const std::scoped_lock lock(mutex_);
    compiled_[name] = std::move(program);
    return source;
  }

  std::unique_ptr<Program> load(const kernel::Kernel& kernel, const std::string& name,
                                std::string_view binary) override {
    const std::scoped_lock lock(mutex_);
    if (auto compiled = compiled_.extract(name)) return std::move(compiled.mapped());
    return build(kernel, name, std::string(binary));
  }

  std::unique_ptr<Sequence> record(std::span<const Program* const> programs) override {
    return record_overlapping(programs, one_by_one(programs.size()));
  }
  std::unique_ptr<Sequence> record_overlapping(std::span<const Program* const> programs,
                                               const Dependencies& dependencies) override {
    return std::make_unique<DispatchList>(queue_, memory_, programs, dependencies);
  }

  void copy(BufferView to, BufferView from, size_t bytes) override { memory_.copy(to, from, bytes); }

  void wait() override {
    const AutoreleasePool pool;
    queue_.wait(queue_.latest());
  }

 private:
  std::unique_ptr<Program> build(const kernel::Kernel& kernel, const std::string& name,
                                 const std::string& source) const {
    auto program = std::make_unique<KernelProgram>();
    program->pipeline = build_pipeline(gpu_, source, name, kernel.threads);
    const AutoreleasePool pool;
    const uint64_t width = api().simd_width(program->pipeline.state.get());
    if (uses_subgroups(kernel) && std::cmp_not_equal(width, target().subgroup_threads)) {
      throw DeviceError("the kernel {} needs SIMD-groups of {} threads, but Metal gives it {}", name,
                        target().subgroup_threads, width);
    }
    program->workload = Workload(kernel, target());
    program->workload.max_launch_tasks = kMaxLaunchThreads / kernel.threads;
    program->arguments = argument_count(kernel);
    return program;
  }

  Gpu gpu_;
  Queue queue_;
  GpuMemory memory_;
  mutable std::mutex mutex_;
  /// What `compile` has built, on any thread, and `load` has yet to take.
  mutable std::map<std::string, std::unique_ptr<Program>> compiled_;
};

}  // namespace
}  // namespace metal

std::vector<DeviceInfo> list_metal_devices() {
  std::vector<DeviceInfo> devices;
  for (metal::Gpu& gpu : metal::find_gpus()) devices.push_back(std::move(gpu.info));
  return devices;
}

std::unique_ptr<Device> open_metal_device(size_t index) {
  metal::Gpu gpu = std::move(metal::find_gpus().at(index));
  const metal::AutoreleasePool pool;
  return std::make_unique<metal::MetalDevice>(std::move(gpu));
}

}  // namespace tenun
