#include "device/cpu/cpu_device.h"

#include "device/cpu/jit.h"
#include "device/host_memory.h"
#include "emit/llvm_object.h"
#include "platform/system.h"
#include "platform/thread_pool.h"

namespace tenun {
namespace {

Target host_target(const Processor& processor) {
  Target target;
  const bool arm = processor.has("neon");
  if (processor.has("avx2")) target.vector_bytes = 32;
  if (processor.has("avx512vl")) target.vector_bytes = 64;
  if (arm || processor.has("avx512vl")) target.vector_registers = 32;
  target.has_fma = arm || processor.has("fma");
  target.threads = thread_count();
  target.level2_bytes = level2_cache_bytes();
  return target;
}

struct CpuProgram final : Program {
  std::unique_ptr<Jit::Code> code;
  int64_t tasks = 1;
};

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
    program->code = jit_.load(name, binary);
    program->tasks = kernel.tasks;
    return program;
  }

  void launch(const Program& program, std::span<const BufferView> arguments) override {
    const auto& own = static_cast<const CpuProgram&>(program);
    pointers_.clear();
    for (const BufferView argument : arguments) pointers_.push_back(HostMemory::address(argument));
    const auto entry = own.code->address<KernelEntry>();
    parallel_for(own.tasks, [this, entry](int64_t task, int thread) {
      entry(pointers_.data(), task, HostMemory::address({scratch_.get(), thread * scratch_stride_}));
    });
  }

 private:
  Processor processor_ = host_processor();
  Target target_ = host_target(processor_);
  HostMemory memory_;
  Jit jit_;
  std::shared_ptr<Buffer> scratch_ = memory_.allocate(0);
  size_t scratch_stride_ = 0;
  std::vector<std::byte*> pointers_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device() { return std::make_unique<CpuDevice>(); }

}  // namespace tenun
