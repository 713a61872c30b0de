#include "device/cpu/cpu_device.h"

#include <algorithm>

#include "device/cpu/jit.h"
#include "device/host_memory.h"
#include "emit/llvm_object.h"
#include "platform/cores.h"
#include "platform/error.h"
#include "platform/system.h"
#include "platform/text.h"
#include "platform/thread_pool.h"

namespace tenun {
namespace {

/// The host's, less what TENUN_CPU rules out.
Processor allowed_processor() {
  Processor processor = host_processor();
  const std::optional<std::string> level = environment_variable("TENUN_CPU");
  if (!level) return processor;
  if (level != "avx2") throw UsageError("TENUN_CPU is '{}', but can only be avx2", *level);
  std::string& features = processor.features;
  for (const char* later : {"+avx512", "+avxvnni"}) {
    for (size_t at = features.find(later); at != std::string::npos; at = features.find(later, at)) features[at] = '-';
  }
  return processor;
}

std::vector<MatmulInstruction> dot_instructions(const Processor& processor, int lanes) {
  using enum DType;
  const bool is_avx512 = processor.has("avx512vl");
  std::vector<MatmulInstruction> dots;
  if (is_avx512 && processor.has("avx512bf16")) dots.push_back(bfloat16_dot(lanes));
  if (processor.has(is_avx512 ? "avx512vnni" : "avxvnni"))
    dots.insert(dots.end(), {{U8, I8, I32, 1, lanes, 4}, {I8, U8, I32, 1, lanes, 4}});
  // AVX2's own product of bytes saturates, so they are widened.
  if (processor.has(is_avx512 ? "avx512bw" : "avx2")) dots.push_back({I16, I16, I32, 1, lanes, 2});
  if (processor.has("dotprod")) dots.push_back({I8, I8, I32, 1, lanes, 4});
  return dots;
}

Target host_target(const Processor& processor) {
  Target target;
  const bool arm = processor.has("neon");
  if (processor.has("avx2")) target.vector_bytes = 32;
  if (processor.has("avx512vl")) target.vector_bytes = 64;
  if (arm || processor.has("avx512vl")) target.vector_registers = 32;
  target.has_fma = arm || processor.has("fma");
  target.converts_f16 = arm || processor.has("f16c");
  target.matmul_instructions = dot_instructions(processor, target.lanes(DType::F32));
  target.threads = thread_count();
  target.level2_bytes = level2_cache_bytes();
  return target;
}

struct CpuProgram final : Program {
  std::shared_ptr<void> code;
  int64_t tasks = 1;
  size_t arguments = 0;
};

std::vector<ParallelLoops::Loop> loops_of(std::span<const Program* const> programs, const Dependencies& dependencies) {
  std::vector<ParallelLoops::Loop> loops;
  loops.reserve(programs.size());
  for (size_t step = 0; step < programs.size(); ++step) {
    const size_t awaited = dependencies[step].empty() ? 0 : std::ranges::max(dependencies[step]) + 1;
    loops.push_back({static_cast<const CpuProgram&>(*programs[step]).tasks, awaited});
  }
  return loops;
}

class CpuDevice final : public Device {
 public:
  const Target& target() const override { return target_; }
  Memory& memory() override { return memory_; }
  std::string fingerprint() const override { return emitter_fingerprint(processor_); }

  std::string compile(const kernel::Kernel& kernel, const std::string& name) const override {
    return emit_object(kernel, name, processor_, target_);
  }

  std::unique_ptr<Program> load(const kernel::Kernel& kernel, const std::string& name,
                                std::string_view binary) override {
    if (const size_t bytes = scratch_bytes(kernel); bytes > scratch_stride_) {
      scratch_ = memory_.allocate(bytes * target_.threads);
      scratch_stride_ = bytes;
    }
    auto program = std::make_unique<CpuProgram>();
    program->code = load_object(name, binary);
    program->tasks = kernel.tasks;
    program->arguments = argument_count(kernel);
    return program;
  }

  std::unique_ptr<Sequence> record(std::span<const Program* const> programs) override {
    return record_overlapping(programs, one_by_one(programs.size()));
  }
  std::unique_ptr<Sequence> record_overlapping(std::span<const Program* const> programs,
                                               const Dependencies& dependencies) override {
    return std::make_unique<List>(*this, programs, dependencies);
  }

  void copy(BufferView to, BufferView from, size_t bytes) override {
    memory_.upload(to, {HostMemory::address(from), bytes});
  }
  void wait() override {}

 private:
  class List final : public Sequence {
   public:
    List(const CpuDevice& device, std::span<const Program* const> programs, const Dependencies& dependencies)
        : device_(device), loops_(loops_of(programs, dependencies)) {
      size_t arguments = 0;
      for (const Program* each : programs) {
        const auto& program = static_cast<const CpuProgram&>(*each);
        calls_.push_back({reinterpret_cast<KernelEntry*>(program.code.get()), arguments});
        arguments += program.arguments;
      }
      pointers_.resize(arguments);
    }

    void launch(std::span<const BufferView> arguments) override {
      for (size_t place = 0; place < pointers_.size(); ++place) {
        // A pointer that is not written stays in the other cores' caches.
        std::byte* pointer = HostMemory::address(arguments[place]);
        if (pointers_[place] != pointer) pointers_[place] = pointer;
      }
      loops_.run([this](size_t loop, int64_t task, int thread) {
        const auto [entry, first_argument] = calls_[loop];
        entry(pointers_.data() + first_argument, task, device_.scratch_of(thread));
      });
    }

   private:
    struct Call {
      KernelEntry* entry;
      size_t first_argument;
    };

    const CpuDevice& device_;
    ParallelLoops loops_;
    std::vector<Call> calls_;
    std::vector<std::byte*> pointers_;
  };

  std::byte* scratch_of(int thread) const { return HostMemory::address({scratch_.get(), thread * scratch_stride_}); }

  Processor processor_ = allowed_processor();
  Target target_ = host_target(processor_);
  HostMemory memory_;
  std::shared_ptr<Buffer> scratch_ = memory_.allocate(0);
  size_t scratch_stride_ = 0;
};

}  // namespace

std::vector<DeviceInfo> list_cpu_devices() {
  const Processor processor = allowed_processor();
  return {{text("{} with {} cores", processor.name, thread_count()), llvm_version(), physical_memory(), false,
           host_target(processor)}};
}

std::unique_ptr<Device> open_cpu_device(size_t /*index*/) { return std::make_unique<CpuDevice>(); }

}  // namespace tenun
