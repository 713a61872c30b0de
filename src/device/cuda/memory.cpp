#include "device/cuda/memory.h"

#include <algorithm>

#include "graph/shape.h"
#include "platform/thread_pool.h"

namespace tenun::cuda {
namespace {

struct GpuBuffer final : Buffer {
  GpuBuffer(std::shared_ptr<Context> context, Address address, size_t bytes)
      : Buffer(bytes), context(std::move(context)), address(address) {}
  ~GpuBuffer() override {
    context->when_idle([&] { api().free(address); });
  }

  std::shared_ptr<Context> context;
  Address address;
};

std::unique_ptr<Buffer> allocate_on(const std::shared_ptr<Context>& context, size_t bytes) {
  const Context::Scope scope(*context);
  Address address = 0;
  const Result result = api().allocate(&address, std::max<size_t>(bytes, 1));
  if (result == Result::OutOfMemory) return nullptr;
  context->submitted(result, "allocate memory");
  return std::make_unique<GpuBuffer>(context, address, bytes);
}

}  // namespace

Address address_of(BufferView view) {
  return view.buffer == nullptr ? 0 : static_cast<const GpuBuffer*>(view.buffer)->address + view.offset;
}

Staging::Staging(Context& context) : context_(context) {
  try {
    const Context::Scope scope(context_);
    check(api().allocate_pinned(&ring_, emptied_.size() * kSectionBytes, 0), "pin host memory");
    for (EventHandle& event : emptied_) check(api().create_event(&event, kEventWithoutTiming), "create an event");
  } catch (...) {
    release();
    throw;
  }
}

void Staging::release() {
  context_.when_idle([&] {
    for (EventHandle event : emptied_) {
      if (event != nullptr) api().destroy_event(event);
    }
    if (ring_ != nullptr) api().free_pinned(ring_);
  });
}

void Staging::upload(Address to, std::span<const std::byte> from) {
  constexpr int64_t kAlignment = 256;
  const Context::Scope scope(context_);
  while (!from.empty()) {
    if (used_ == kSectionBytes) {
      context_.submitted(api().record_event(emptied_[section_], context_.stream()), "upload");
      const size_t next = (section_ + 1) % emptied_.size();
      context_.submitted(api().await_event(emptied_[next]), "upload");
      section_ = next;
      used_ = 0;
    }
    const size_t bytes = std::min(from.size(), kSectionBytes - used_);
    std::byte* place = static_cast<std::byte*>(ring_) + section_ * kSectionBytes + used_;
    parallel_copy(from.first(bytes), place);
    used_ += round_up(bytes, kAlignment);
    context_.submitted(api().upload(to, place, bytes, context_.stream()), "upload");
    to += bytes;
    from = from.subspan(bytes);
  }
}

GpuMemory::GpuMemory(const std::shared_ptr<Context>& context, size_t capacity)
    : context_(context),
      capacity_(capacity),
      pool_([context](size_t bytes) { return allocate_on(context, bytes); },
            {.capacity = capacity, .largest = capacity}),
      staging_(*context) {}

void GpuMemory::upload(BufferView to, std::span<const std::byte> from) { staging_.upload(address_of(to), from); }

void GpuMemory::download(std::span<std::byte> to, BufferView from) {
  const Context::Scope scope(*context_);
  const Result copied =
      to.empty() ? Result::Success : api().download(to.data(), address_of(from), to.size(), context_->stream());
  // Even after a failure, the GPU must be done with `to` before the caller has it back.
  const Result finished = api().await_stream(context_->stream());
  context_->submitted(copied, "download");
  context_->submitted(finished, "finish its work");
}

void GpuMemory::copy(BufferView to, BufferView from, size_t bytes) {
  if (bytes == 0) return;
  const Context::Scope scope(*context_);
  context_->submitted(api().copy(address_of(to), address_of(from), bytes, context_->stream()), "copy");
}

}  // namespace tenun::cuda
