#include "device/metal/queue.h"

#include "platform/error.h"

namespace tenun::metal {
namespace {

constexpr uint64_t kSerialDispatch = 0;
constexpr uint64_t kConcurrentDispatch = 1;
constexpr uint64_t kScopeOfBuffers = 1;
constexpr uint64_t kStatusCompleted = 4;
constexpr uint64_t kStatusError = 5;

/// The GPU sees nothing of a command buffer until it is committed, so a long sequence takes several.
constexpr int kMaxDispatches = 64;

Extent line_of(int64_t count) { return {static_cast<uint64_t>(count), 1, 1}; }

}  // namespace

bool has_ended(Id command_buffer) {
  const uint64_t status = api().status(command_buffer);
  return status == kStatusCompleted || status == kStatusError;
}

// Other GPUs than Apple's get the serial encoder, which needs no barriers and is what most programs use there.
Queue::Queue(const Gpu& gpu) : queue_(api().new_queue(gpu.device.get())), is_concurrent_(gpu.traits.is_apple_silicon) {
  if (!queue_) throw DeviceError("Metal could not open {}", gpu.info.description);
}

Queue::~Queue() {
  if (is_inherited()) return;
  const AutoreleasePool pool;
  // Metal aborts if an encoder is released before its end.
  if (encoder_) api().end_encoding(encoder_.get());
  for (const Object& commands : committed_) api().wait_until_completed(commands.get());
}

Id Queue::encoder() {
  require_health();
  if (encoder_) return encoder_.get();
  // This waits while 64 are under way, which bounds how far the host runs ahead.
  Object commands = retained(api().command_buffer(queue_.get()));
  if (!commands) fail("it gives no command buffer");
  encoder_ = retained(api().compute_encoder(commands.get(), is_concurrent_ ? kConcurrentDispatch : kSerialDispatch));
  if (!encoder_) fail("it gives no encoder");
  open_ = std::move(commands);
  return encoder_.get();
}

Id Queue::bind(Id buffer, size_t offset, size_t slot) {
  api().set_buffer(encoder(), buffer, offset, slot);
  return open_.get();
}

void Queue::bind(std::span<const std::byte> bytes, size_t slot) {
  api().set_bytes(encoder(), bytes.data(), bytes.size(), slot);
}

void Queue::dispatch(const Pipeline& pipeline, int64_t threadgroups) {
  api().set_pipeline(encoder(), pipeline.state.get());
  api().dispatch(encoder(), line_of(threadgroups), line_of(pipeline.threads));
  needs_barrier_ = is_concurrent_;
  if (++dispatches_ == kMaxDispatches) commit();
}

void Queue::barrier() {
  if (needs_barrier_) api().memory_barrier(encoder(), kScopeOfBuffers);
  needs_barrier_ = false;
}

void Queue::commit() {
  if (open_) {
    api().end_encoding(encoder_.get());
    encoder_.reset();
    api().commit(open_.get());
    committed_.push_back(std::move(open_));
    dispatches_ = 0;
    needs_barrier_ = false;
  }
  is_done(latest());
}

bool Queue::is_done(uint64_t number) {
  require_health();
  while (finished_ < number && !committed_.empty() && has_ended(committed_.front().get())) finish_oldest();
  return finished_ >= number;
}

void Queue::wait(uint64_t number) {
  require_health();
  if (number == latest()) commit();
  while (finished_ < number) finish_oldest();
}

/// Metal goes on to later command buffers after one has failed, so each must be asked.
void Queue::finish_oldest() {
  Id oldest = committed_.front().get();
  api().wait_until_completed(oldest);
  if (api().status(oldest) != kStatusCompleted) fail(read_error(api().error(oldest)));
  committed_.pop_front();
  ++finished_;
}

void Queue::require_health() const {
  if (failure_) std::rethrow_exception(failure_);
}

void Queue::fail(std::string_view reason) {
  failure_ = std::make_exception_ptr(DeviceError("Metal could not finish its work: {}", reason));
  std::rethrow_exception(failure_);
}

}  // namespace tenun::metal
