#include "device/vulkan/vulkan_device.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "device/buffer_pool.h"
#include "device/vulkan/loop_limit.h"
#include "device/vulkan/recording.h"
#include "device/vulkan/staging.h"
#include "emit/c_source.h"
#include "platform/error.h"

namespace tenun::vulkan {
namespace {

class VulkanDevice final : public Device, private Memory {
 public:
  explicit VulkanDevice(Hardware hardware)
      : hardware_(std::move(hardware)),
        target_(hardware_.info.target),
        queue_(std::make_shared<Queue>(hardware_)),
        staging_(queue_, hardware_),
        pool_([heap = std::make_shared<Heap>(queue_, hardware_)](size_t bytes) { return heap->allocate(bytes); },
              {.capacity = hardware_.info.memory_bytes, .largest = static_cast<size_t>(target_.max_buffer_bytes)}) {
    // On hardware, this would add the start of glslang to every process, and the self-test runs a long loop anyway.
    if (!hardware_.info.is_hardware_gpu) target_.max_iterations = probe_iterations(*this);
    if (target_.max_iterations != INT64_MAX) {
      alarm_ = allocate(sizeof(kQuietAlarm));
      upload({alarm_.get()}, std::as_bytes(std::span(kQuietAlarm)));
    }
    Queue::guard_exit(queue_);
  }

  const Target& target() const override { return target_; }
  Memory& memory() override { return *this; }

  std::string fingerprint() const override {
    return text("vulkan {} {} alarm {}", hardware_.compiler, spirv_fingerprint(hardware_.float_controls),
                alarm_ != nullptr);
  }

  std::string compile(const kernel::Kernel& kernel, const std::string& name) const override {
    require_abilities(kernel);
    const std::string spirv =
        emit_spirv(needs_alarm(kernel) ? with_alarm(kernel) : kernel, name, target_, hardware_.float_controls);
    std::unique_ptr<Pipeline> pipeline = build(kernel, name, {spirv, ""});
    const std::string cache = pipeline->take_cache();
    const std::scoped_lock lock(mutex_);
    compiled_[name] = std::move(pipeline);
    return PipelineBinary{spirv, cache}.to_bytes();
  }

  std::unique_ptr<Program> load(const kernel::Kernel& kernel, const std::string& name,
                                std::string_view binary) override {
    require_abilities(kernel);
    const std::scoped_lock lock(mutex_);
    if (auto compiled = compiled_.extract(name)) return std::move(compiled.mapped());
    return build(kernel, name, PipelineBinary::from_bytes(binary));
  }

  std::unique_ptr<Sequence> record(std::span<const Program* const> programs) override {
    return record_overlapping(programs, one_by_one(programs.size()));
  }
  std::unique_ptr<Sequence> record_overlapping(std::span<const Program* const> programs,
                                               const Dependencies& dependencies) override {
    // Kernels that have an alarm all write the same one.
    return std::make_unique<Recording>(queue_, memory(), programs, alarm_ ? one_by_one(programs.size()) : dependencies);
  }

  void copy(BufferView to, BufferView from, size_t bytes) override {
    if (bytes == 0) return;
    const Location target = locate(to);
    const Location source = locate(from);
    queue_->copy(target.block->buffer, source.block->buffer, {source.offset, target.offset, bytes});
  }

  void wait() override { queue_->wait(); }

 private:
  std::shared_ptr<Buffer> allocate(size_t bytes) override { return pool_.take(bytes); }
  size_t capacity() const override { return target_.max_buffer_bytes; }

  void upload(BufferView to, std::span<const std::byte> from) override {
    if (!from.empty()) staging_.upload(locate(to), from);
  }

  void download(std::span<std::byte> to, BufferView from) override {
    if (to.empty()) return;
    auto alarm = kQuietAlarm;
    if (alarm_) staging_.download(std::as_writable_bytes(std::span(alarm)), locate({alarm_.get()}));
    if (alarm != kQuietAlarm) {
      throw DeviceError("{} cut a kernel's loops short, as it does after {} iterations. Use another device.",
                        hardware_.info.description, target_.max_iterations);
    }
    staging_.download(to, locate(from));
  }

  std::unique_ptr<Pipeline> build(const kernel::Kernel& kernel, const std::string& name, PipelineBinary binary) const {
    auto pipeline = std::make_unique<Pipeline>(*queue_, kernel, name, binary, target_, hardware_.max_groups);
    if (needs_alarm(kernel)) pipeline->alarm = {alarm_.get()};
    return pipeline;
  }

  bool needs_alarm(const kernel::Kernel& kernel) const {
    return alarm_ && std::ranges::count(kernel.body, kernel::Opcode::Loop, &kernel::Instruction::opcode) > 0;
  }

  /// Vulkan reports none of these, but leaves the outcome undefined.
  void require_abilities(const kernel::Kernel& kernel) const {
    int64_t shared_bytes = 0;
    for (const kernel::Array& array : kernel.arrays) {
      if (array.space == kernel::Space::Shared) shared_bytes += array.elements * size_of(array.dtype);
    }
    if (kernel.threads > target_.group_threads || shared_bytes > target_.shared_bytes) {
      throw DeviceError("a kernel has {} threads that share {} bytes, but {} allows {} and {}", kernel.threads,
                        shared_bytes, hardware_.info.description, target_.group_threads, target_.shared_bytes);
    }
    if (const std::optional<DType> missing = missing_type(kernel, target_)) {
      throw DeviceError("a kernel needs {}, which {} lacks", *missing, hardware_.info.description);
    }
  }

  Hardware hardware_;
  Target target_;
  std::shared_ptr<Queue> queue_;
  Staging staging_;
  BufferPool pool_;
  std::shared_ptr<Buffer> alarm_;  ///< Only where loops are limited.
  mutable std::mutex mutex_;
  /// What `compile` has built, on any thread, and `load` has yet to take.
  mutable std::map<std::string, std::unique_ptr<Pipeline>> compiled_;
};

}  // namespace
}  // namespace tenun::vulkan

namespace tenun {

std::vector<DeviceInfo> list_vulkan_devices() {
  std::vector<DeviceInfo> devices;
  for (const vulkan::Hardware& hardware : vulkan::find_hardware()) devices.push_back(hardware.info);
  return devices;
}

std::unique_ptr<Device> open_vulkan_device(size_t index) {
  return std::make_unique<vulkan::VulkanDevice>(vulkan::find_hardware().at(index));
}

}  // namespace tenun
