#include <algorithm>
#include <cstring>
#include <deque>
#include <ranges>
#include <utility>

#include "devices.h"
#include "threads.h"

namespace tenun::metal {
namespace {

enum Status : uint64_t { kNotEnqueued = 0, kCommitted = 2, kCompleted = 4, kError = 5 };

constexpr size_t kMaxUncompleted = 64;
constexpr size_t kMaxInlineBytes = 4096;
constexpr uint64_t kConstantAlignment = 256;

struct Binding {
  Reference buffer;  ///< Null for bytes that the command buffer carries.
  size_t offset = 0;
  std::shared_ptr<std::byte[]> bytes;

  void* address() const { return buffer ? as<BufferObject>(buffer.get()).bytes.get() + offset : bytes.get(); }
};

struct Dispatch {
  Reference pipeline;
  std::vector<Binding> bindings;
  Grid grid;
};

struct QueueObject : Instance {
  static constexpr std::string_view kClass = "MTLCommandQueue";
  Reference device;
  std::deque<Reference> committed;
};

struct Commands : Instance {
  static constexpr std::string_view kClass = "MTLCommandBuffer";
  Reference queue;
  Status status = kNotEnqueued;
  bool is_encoding = false;
  bool will_fail = false;
  std::vector<std::vector<Dispatch>> levels;  ///< Nothing orders the dispatches of one.
};

struct Encoder : Instance {
  static constexpr std::string_view kClass = "MTLComputeCommandEncoder";
  void check_dealloc() const override { require(has_ended, "an encoder is released without endEncoding"); }

  Reference commands;
  bool is_concurrent = false;
  bool has_ended = false;
  Reference pipeline;
  std::vector<Binding> bindings = std::vector<Binding>(kBufferSlots);
};

void run_oldest(QueueObject& queue) {
  const Reference oldest = std::move(queue.committed.front());
  queue.committed.pop_front();
  auto& commands = as<Commands>(oldest.get());
  const auto levels = std::move(commands.levels);
  commands.status = kError;
  if (commands.will_fail) return;
  for (const std::vector<Dispatch>& level : levels) {
    for (const Dispatch& dispatch : std::views::reverse(level)) {
      std::vector<void*> addresses;
      for (const Binding& binding : dispatch.bindings) addresses.push_back(binding.address());
      run_grid(*as<PipelineObject>(dispatch.pipeline.get()).function, addresses, dispatch.grid);
    }
  }
  commands.status = kCompleted;
}

Id new_queue(Id self) {
  QueueObject queue;
  queue.device = hold(self);
  return owned(std::move(queue));
}

Id command_buffer(Id self) {
  if (auto& queue = as<QueueObject>(self); queue.committed.size() == kMaxUncompleted) {
    ++control().waits;
    run_oldest(queue);
  }
  Commands commands;
  commands.queue = hold(self);
  return autoreleased(owned(std::move(commands)));
}

Commands& open_commands(Id object) {
  auto& commands = as<Commands>(object);
  require(commands.status == kNotEnqueued, "comes after commit");
  require(!commands.is_encoding, "comes before the encoder's end");
  return commands;
}

Id compute_encoder(Id self, uint64_t dispatch_type) {
  require(dispatch_type <= 1, "names no dispatch type");
  Commands& commands = open_commands(self);
  commands.is_encoding = true;
  commands.levels.emplace_back();
  Encoder encoder;
  encoder.commands = hold(self);
  encoder.is_concurrent = dispatch_type == 1;
  return autoreleased(owned(std::move(encoder)));
}

void commit(Id self) {
  Commands& commands = open_commands(self);
  commands.status = kCommitted;
  commands.will_fail = std::exchange(control().fails_next_commit, false);
  as<QueueObject>(commands.queue.get()).committed.push_back(hold(self));
}

void wait_until_completed(Id self) {
  const auto& commands = as<Commands>(self);
  require(commands.status != kNotEnqueued, "would never return, since nothing was committed");
  if (commands.status == kCommitted) ++control().waits;
  while (commands.status == kCommitted) run_oldest(as<QueueObject>(commands.queue.get()));
}

uint64_t status(Id self) { return as<Commands>(self).status; }
Id error(Id self) { return status(self) == kError ? new_error("Caused GPU Timeout Error") : nullptr; }

Encoder& open_encoder(Id object) {
  require(!as<Encoder>(object).has_ended, "comes after endEncoding");
  return as<Encoder>(object);
}

Commands& commands_of(const Encoder& encoder) { return as<Commands>(encoder.commands.get()); }
const Reference& device_of(const Encoder& encoder) { return as<QueueObject>(commands_of(encoder).queue.get()).device; }

Binding& slot_of(Id encoder, uint64_t slot) {
  require(slot < kBufferSlots, "names a slot above 30");
  return open_encoder(encoder).bindings[slot];
}

void set_pipeline(Id self, Id pipeline) {
  require(as<PipelineObject>(pipeline).device.get() == device_of(open_encoder(self)).get(), "takes another device's");
  open_encoder(self).pipeline = hold(pipeline);
}

void set_buffer(Id self, Id buffer, uint64_t offset, uint64_t slot) {
  require(as<BufferObject>(buffer).device.get() == device_of(open_encoder(self)).get(), "takes another device's");
  require(offset < as<BufferObject>(buffer).length, "has an offset outside the buffer");
  slot_of(self, slot) = {hold(buffer), offset, nullptr};
}

void set_bytes(Id self, const void* bytes, uint64_t length, uint64_t slot) {
  require(length > 0 && length <= kMaxInlineBytes, "takes up to 4 KB");
  const std::shared_ptr<std::byte[]> copy(new std::byte[length]);
  std::memcpy(copy.get(), bytes, length);
  slot_of(self, slot) = {nullptr, 0, copy};
}

void check_binding(const Binding& binding, const Slot& slot) {
  require(binding.buffer || binding.bytes, "leaves one of the function's buffers unbound");
  require(binding.buffer || !slot.is_written, "lets the function write to bytes from setBytes");
  require(binding.offset % (slot.is_constant ? kConstantAlignment : slot.element_bytes) == 0,
          "has a buffer at an offset that its type does not allow");
}

void dispatch(Id self, Extent groups, Extent threads) {
  const Encoder& encoder = open_encoder(self);
  require(encoder.pipeline != nullptr, "comes before any pipeline");
  const auto& pipeline = as<PipelineObject>(encoder.pipeline.get());
  require(groups.height * groups.depth * threads.height * threads.depth == 1, "is modelled only in one dimension");
  require(groups.width > 0 && groups.width * threads.width <= UINT32_MAX, "has no threads, or more than 32 bits count");
  require(threads.width > 0 && threads.width <= pipeline.max_threads, "exceeds maxTotalThreadsPerThreadgroup");
  require(pipeline.function->shared.size() <= kMaxThreadgroupBytes, "exceeds maxThreadgroupMemoryLength");
  std::vector<Binding> bindings(kBufferSlots);
  for (const Slot& slot : pipeline.function->slots) {
    check_binding(encoder.bindings[slot.index], slot);
    bindings[slot.index] = encoder.bindings[slot.index];
  }
  const uint64_t simd_width = as<DeviceObject>(pipeline.device.get()).gpu.simd_width;
  auto& levels = commands_of(encoder).levels;
  levels.back().push_back({encoder.pipeline, std::move(bindings), {groups.width, threads.width, simd_width}});
  if (!encoder.is_concurrent) levels.emplace_back();
}

void memory_barrier(Id self, uint64_t scope) {
  constexpr uint64_t kBuffers = 1;
  if ((scope & kBuffers) != 0) commands_of(open_encoder(self)).levels.emplace_back();
}

void end_encoding(Id self) {
  Encoder& encoder = open_encoder(self);
  encoder.has_ended = true;
  encoder.bindings.clear();
  commands_of(encoder).is_encoding = false;
}

}  // namespace

void define_commands() {
  define("MTLDevice", "newCommandQueue", new_queue);
  define("MTLCommandQueue", "commandBuffer", command_buffer);
  define("MTLCommandBuffer", "computeCommandEncoderWithDispatchType:", compute_encoder);
  define("MTLCommandBuffer", "commit", commit);
  define("MTLCommandBuffer", "waitUntilCompleted", wait_until_completed);
  define("MTLCommandBuffer", "status", status);
  define("MTLCommandBuffer", "error", error);
  define("MTLComputeCommandEncoder", "setComputePipelineState:", set_pipeline);
  define("MTLComputeCommandEncoder", "setBuffer:offset:atIndex:", set_buffer);
  define("MTLComputeCommandEncoder", "setBytes:length:atIndex:", set_bytes);
  define("MTLComputeCommandEncoder", "dispatchThreadgroups:threadsPerThreadgroup:", dispatch);
  define("MTLComputeCommandEncoder", "memoryBarrierWithScope:", memory_barrier);
  define("MTLComputeCommandEncoder", "endEncoding", end_encoding);
}

}  // namespace tenun::metal
