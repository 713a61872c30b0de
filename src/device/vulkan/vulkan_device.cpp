#include "device/vulkan/vulkan_device.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "device/buffer_pool.h"
#include "device/vulkan/loop_limit.h"
#include "device/vulkan/staging.h"
#include "emit/c_source.h"
#include "platform/error.h"

namespace tenun::vulkan {
namespace {

VkDeviceAddress address_of(BufferView view) {
  if (view.buffer == nullptr) return 0;
  const auto [block, offset] = locate(view);
  return block->address + offset;
}

VkPipeline create_pipeline(const Queue& queue, std::string_view binary, const std::string& name) {
  std::vector<uint32_t> words(binary.size() / sizeof(uint32_t));
  const VkShaderModuleCreateInfo module{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                        .codeSize = words.size() * sizeof(uint32_t),
                                        .pCode = words.data()};
  std::memcpy(words.data(), binary.data(), module.codeSize);
  VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                   .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                             .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                             .pName = "main"},
                                   .layout = queue.layout()};
  check(vk().CreateShaderModule(queue.device(), &module, nullptr, &info.stage.module), text("load kernel {}", name));
  VkPipeline pipeline = VK_NULL_HANDLE;
  const VkResult result = vk().CreateComputePipelines(queue.device(), VK_NULL_HANDLE, 1, &info, nullptr, &pipeline);
  vk().DestroyShaderModule(queue.device(), info.stage.module, nullptr);
  check(result, text("compile kernel {}", name));
  return pipeline;
}

struct Pipeline final : Program {
  Pipeline(Queue& owner, VkPipeline created, const kernel::Kernel& kernel, BufferView its_alarm)
      : queue(owner), handle(created), tasks(kernel.tasks), arguments(argument_count(kernel)), alarm(its_alarm) {}
  ~Pipeline() override {
    queue.retire([device = queue.device(), pipeline = handle] { vk().DestroyPipeline(device, pipeline, nullptr); });
  }

  Queue& queue;
  VkPipeline handle;
  int64_t tasks;
  size_t arguments;
  BufferView alarm;  ///< Follows the arguments, if the kernel has one.
};

/// One command buffer, recorded once. Its kernels find their arguments in a table on the device, and a launch changes
/// that by an upload, which takes its turn after the launches that are still under way.
class Recording final : public Sequence {
 public:
  Recording(std::shared_ptr<Queue> queue, Memory& memory, int64_t max_groups, std::span<const Program* const> programs,
            const Dependencies& dependencies)
      : queue_(std::move(queue)), memory_(memory) {
    std::vector<size_t> first_entries;
    for (const Program* program : programs) {
      const auto& pipeline = static_cast<const Pipeline&>(*program);
      first_entries.push_back(entries_.size());
      for (size_t argument = 0; argument < pipeline.arguments; ++argument) {
        entry_of_argument_.push_back(entries_.size());
        entries_.push_back(0);
      }
      if (pipeline.alarm.buffer != nullptr) entries_.push_back(address_of(pipeline.alarm));
    }
    table_ = memory_.allocate(entries_.size() * sizeof(VkDeviceAddress));
    commands_ = queue_->begin(VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT);
    for (int step = 0, barrier_at = 0; step < std::ssize(programs); ++step) {
      if (std::ranges::any_of(dependencies[step], [&](int earlier) { return earlier >= barrier_at; }))
        barrier_at = step;
      if (barrier_at == step) add_barrier(commands_);
      dispatch(static_cast<const Pipeline&>(*programs[step]), first_entries[step], max_groups);
    }
    check(vk().EndCommandBuffer(commands_), "record launches");
  }
  ~Recording() override { queue_->recycle(commands_); }

  void launch(std::span<const BufferView> arguments) override {
    for (size_t argument = 0; argument < arguments.size(); ++argument) {
      const VkDeviceAddress address = address_of(arguments[argument]);
      is_stale_ |= std::exchange(entries_[entry_of_argument_[argument]], address) != address;
    }
    if (is_stale_) memory_.upload({table_.get()}, std::as_bytes(std::span(entries_)));
    is_stale_ = false;
    queue_->submit(commands_);
  }

 private:
  void dispatch(const Pipeline& pipeline, size_t first_entry, int64_t max_groups) {
    vk().CmdBindPipeline(commands_, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle);
    const VkDeviceAddress table = address_of({table_.get(), first_entry * sizeof(VkDeviceAddress)});
    for (int64_t first = 0; first < pipeline.tasks; first += max_groups) {
      const ShaderConstants constants{table, static_cast<uint64_t>(first)};
      vk().CmdPushConstants(commands_, queue_->layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(constants), &constants);
      vk().CmdDispatch(commands_, std::min(max_groups, pipeline.tasks - first), 1, 1);
    }
  }

  std::shared_ptr<Queue> queue_;
  Memory& memory_;
  std::vector<VkDeviceAddress> entries_;
  std::vector<size_t> entry_of_argument_;
  bool is_stale_ = true;
  std::shared_ptr<Buffer> table_;
  VkCommandBuffer commands_ = VK_NULL_HANDLE;
};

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
    return text("vulkan {} alarm {}", spirv_fingerprint(hardware_.float_controls), alarm_ != nullptr);
  }

  std::string compile(const kernel::Kernel& kernel, const std::string& name) const override {
    require_abilities(kernel);
    return emit_spirv(needs_alarm(kernel) ? with_alarm(kernel) : kernel, name, target_, hardware_.float_controls);
  }

  std::unique_ptr<Program> load(const kernel::Kernel& kernel, const std::string& name,
                                std::string_view binary) override {
    require_abilities(kernel);
    const BufferView alarm{needs_alarm(kernel) ? alarm_.get() : nullptr};
    return std::make_unique<Pipeline>(*queue_, create_pipeline(*queue_, binary, name), kernel, alarm);
  }

  std::unique_ptr<Sequence> record(std::span<const Program* const> programs) override {
    return record_overlapping(programs, one_by_one(programs.size()));
  }
  std::unique_ptr<Sequence> record_overlapping(std::span<const Program* const> programs,
                                               const Dependencies& dependencies) override {
    // Kernels that have an alarm all write the same one.
    return std::make_unique<Recording>(queue_, memory(), hardware_.max_groups, programs,
                                       alarm_ ? one_by_one(programs.size()) : dependencies);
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
