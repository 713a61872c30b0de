#include "device/cuda/cuda_device.h"

#include "device/cuda/gpu.h"
#include "device/cuda/memory.h"
#include "device/cuda/program.h"
#include "device/cuda/sequence.h"
#include "platform/error.h"

namespace tenun {
namespace cuda {
namespace {

std::string driver_name() {
  int version = 0;
  check(api().driver_version(&version), "give its version");
  return text("CUDA {}.{}", version / 1000, version % 1000 / 10);
}

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(Gpu gpu) : gpu_(std::move(gpu)) {}

  const Target& target() const override { return target_; }
  Memory& memory() override { return memory_; }

  std::string fingerprint() const override {
    return text("{} {} capability {} grid {} {}", gpu_.name, driver_name(), gpu_.capability, gpu_.grid_width,
                emitter_fingerprint(processor_));
  }

  std::string compile(const kernel::Kernel& kernel, const std::string& name) const override {
    return assemble(*context_, emit_ptx(kernel, name, processor_, target_, grid_for(kernel)), name);
  }

  std::unique_ptr<Program> load(const kernel::Kernel& kernel, const std::string& name,
                                std::string_view binary) override {
    return std::make_unique<GpuProgram>(*context_, kernel, grid_for(kernel), name, binary);
  }

  std::unique_ptr<Sequence> record(std::span<const Program* const> programs) override {
    return record_overlapping(programs, one_by_one(programs.size()));
  }
  std::unique_ptr<Sequence> record_overlapping(std::span<const Program* const> programs,
                                               const Dependencies& dependencies) override {
    return make_sequence(*context_, programs, dependencies);
  }

  void copy(BufferView to, BufferView from, size_t bytes) override { memory_.copy(to, from, bytes); }
  void wait() override { context_->wait(); }

 private:
  Grid grid_for(const kernel::Kernel& kernel) const {
    const Grid grid = fold_tasks(kernel.tasks, gpu_.grid_width);
    if (grid.height > gpu_.grid_height) {
      throw DeviceError("a kernel has {} tasks, and the GPU's grid holds {} by {}", kernel.tasks, gpu_.grid_width,
                        gpu_.grid_height);
    }
    return grid;
  }

  Gpu gpu_;
  Processor processor_ = ptx_processor(gpu_.capability);
  Target target_ = target_of(gpu_);
  std::shared_ptr<Context> context_ = std::make_shared<Context>(gpu_.device);
  GpuMemory memory_{context_, gpu_.memory_bytes};
};

}  // namespace
}  // namespace cuda

std::vector<DeviceInfo> list_cuda_devices() {
  int count = 0;
  cuda::check(cuda::api().device_count(&count), "count GPUs");
  if (count == 0) throw DeviceError("NVIDIA's driver finds no GPU. Check that nvidia-smi shows one.");
  std::vector<DeviceInfo> devices;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const cuda::Gpu gpu = cuda::query_gpu(ordinal);
    const std::string driver = text("{}, sm_{}", cuda::driver_name(), gpu.capability);
    devices.push_back({gpu.name, driver, gpu.memory_bytes, true, target_of(gpu)});
  }
  return devices;
}

std::unique_ptr<Device> open_cuda_device(size_t index) {
  return std::make_unique<cuda::CudaDevice>(cuda::query_gpu(static_cast<int>(index)));
}

}  // namespace tenun
