#include "device/metal/memory.h"

#include <algorithm>

#include "graph/shape.h"
#include "platform/error.h"
#include "platform/thread_pool.h"

namespace tenun::metal {

struct GpuBuffer final : Buffer {
  GpuBuffer(size_t bytes, Object made) : Buffer(bytes), handle(std::move(made)) {}
  ~GpuBuffer() override {
    if (readers.empty() || is_inherited()) return;
    const AutoreleasePool pool;
    for (const Object& reader : readers) api().wait_until_completed(reader.get());
  }

  Object handle;
  size_t start = 0;               ///< Within `handle`.
  std::byte* contents = nullptr;  ///< Null if it is private to the GPU.
  uint64_t last_use = 0;          ///< The number of a command buffer.
  /// A borrowed buffer's owner may unmap the pages once it is gone, so it waits for the command buffers that read it.
  bool is_borrowed = false;
  std::vector<Object> readers;
};

namespace {

constexpr uint64_t kSharedStorage = 0;
constexpr uint64_t kPrivateStorage = 32;

/// Of the widest vector.
constexpr size_t kAlignment = 16;
/// The most that a command buffer carries itself.
constexpr size_t kMaxInlineBytes = 4096;
/// Of one dispatch that copies, and so of a staging buffer.
constexpr size_t kMaxCopyBytes = size_t{32} << 20;
constexpr size_t kMaxTransientBytes = size_t{256} << 20;
/// Smaller arrays are copied, which costs less than mapping their pages for the GPU.
constexpr size_t kMinBorrowed = size_t{64} << 10;

/// A blit on macOS takes only multiples of four bytes, and would end the compute encoder. Both buffers are bound at
/// multiples of 16 bytes. `range` has the rest of their offsets, and the count.
constexpr std::string_view kCopySource = R"(#include <metal_stdlib>
using namespace metal;
[[max_total_threads_per_threadgroup(256)]]
kernel void copy_bytes(
    device uchar* to [[buffer(0)]],
    const device uchar* from [[buffer(1)]],
    constant uint4& range [[buffer(2)]],
    uint position [[thread_position_in_grid]]) {
  uint first = position * 16u;
  uint end = min(first + 16u, uint(range.z));
  if (range.x == 0u && range.y == 0u && end == first + 16u) {
    *reinterpret_cast<device uint4*>(to + first) = *reinterpret_cast<const device uint4*>(from + first);
  } else {
    for (uint at = first; at < end; ++at) to[range.x + at] = from[range.y + at];
  }
}
)";
constexpr int64_t kCopyThreads = 256;

GpuBuffer& buffer_of(BufferView view) { return static_cast<GpuBuffer&>(*view.buffer); }
BufferView advanced(BufferView view, size_t bytes) { return {view.buffer, view.offset + bytes}; }

}  // namespace

GpuMemory::GpuMemory(const Gpu& gpu, Queue& queue)
    : gpu_(gpu),
      queue_(queue),
      pool_(
          [this](size_t bytes) -> std::unique_ptr<Buffer> {
            const AutoreleasePool pool;
            std::unique_ptr<Buffer> buffer = make_buffer(bytes, gpu_.traits.has_unified_memory);
            // For the next attempt: a released buffer lasts until its work is done.
            if (!buffer) queue_.wait(queue_.latest());
            return buffer;
          },
          {.capacity = gpu.info.memory_bytes, .largest = capacity()}),
      blank_(pool_.take(kAlignment)) {}

std::unique_ptr<GpuBuffer> GpuMemory::make_buffer(size_t bytes, bool is_shared) const {
  const size_t length = round_up(std::max<size_t>(bytes, 1), kAlignment);
  Object handle(api().new_buffer(gpu_.device.get(), length, is_shared ? kSharedStorage : kPrivateStorage));
  if (!handle) return nullptr;
  auto buffer = std::make_unique<GpuBuffer>(bytes, std::move(handle));
  if (!is_shared) return buffer;
  buffer->contents = static_cast<std::byte*>(api().contents(buffer->handle.get()));
  return buffer->contents == nullptr ? nullptr : std::move(buffer);
}

std::unique_ptr<GpuBuffer> GpuMemory::make_staging(size_t bytes) const {
  std::unique_ptr<GpuBuffer> staging = make_buffer(bytes, true);
  if (!staging) throw OutOfMemoryError("out of memory: cannot allocate {} bytes for a transfer", bytes);
  return staging;
}

std::shared_ptr<Buffer> GpuMemory::borrow(std::span<const std::byte> bytes, bool is_mapped) {
  // Metal takes whole pages of one mapping, and none of the heap's.
  const size_t page = api().page_bytes();
  const size_t start = reinterpret_cast<uintptr_t>(bytes.data()) % page;
  const size_t length = round_up(start + bytes.size(), page);
  const bool suits = is_mapped && start % kAlignment == 0 && bytes.size() >= kMinBorrowed && length <= capacity();
  if (!suits || !gpu_.traits.has_unified_memory) return Memory::borrow(bytes, is_mapped);

  const AutoreleasePool pool;
  auto* first = const_cast<std::byte*>(bytes.data());
  Object handle(api().new_buffer_over(gpu_.device.get(), first - start, length, kSharedStorage, nullptr));
  if (!handle) return Memory::borrow(bytes, is_mapped);
  auto buffer = std::make_shared<GpuBuffer>(bytes.size(), std::move(handle));
  buffer->start = start;
  buffer->contents = first;
  buffer->is_borrowed = true;
  return buffer;
}

void GpuMemory::bind(BufferView view, size_t slot) {
  // Metal wants an offset inside a buffer, even for an argument that is never touched.
  if (view.buffer == nullptr || view.offset >= view.buffer->capacity()) view = {blank_.get()};
  GpuBuffer& buffer = buffer_of(view);
  Id commands = queue_.bind(buffer.handle.get(), buffer.start + view.offset, slot);
  if (buffer.is_borrowed && buffer.last_use != queue_.latest()) {
    std::erase_if(buffer.readers, [](const Object& reader) { return has_ended(reader.get()); });
    buffer.readers.push_back(retained(commands));
  }
  buffer.last_use = queue_.latest();
}

void GpuMemory::upload(BufferView to, std::span<const std::byte> from) {
  if (from.empty()) return;
  const AutoreleasePool pool;
  GpuBuffer& buffer = buffer_of(to);
  const bool is_shared = buffer.contents != nullptr;
  if (is_shared && queue_.is_done(buffer.last_use)) return parallel_copy(from, buffer.contents + to.offset);
  if (from.size() <= kMaxInlineBytes) return dispatch_copy(to, from, from.size());
  if (is_shared && from.size() == buffer.bytes() && renew(buffer)) return parallel_copy(from, buffer.contents);
  for (size_t done = 0; done < from.size(); done += kMaxCopyBytes) {
    const size_t bytes = std::min(kMaxCopyBytes, from.size() - done);
    const std::unique_ptr<GpuBuffer> staging = make_staging(bytes);
    parallel_copy(from.subspan(done, bytes), staging->contents);
    dispatch_copy(advanced(to, done), BufferView{staging.get()}, bytes);
    count_transient(bytes);
  }
}

/// Leaves a buffer's memory to the work that still uses it, and gives the buffer new memory if there is room.
bool GpuMemory::renew(GpuBuffer& buffer) {
  const std::unique_ptr<GpuBuffer> fresh = make_buffer(buffer.capacity(), true);
  if (!fresh) return false;
  buffer.handle = std::move(fresh->handle);
  buffer.contents = fresh->contents;
  buffer.last_use = 0;
  count_transient(buffer.capacity());
  return true;
}

void GpuMemory::count_transient(size_t bytes) {
  transients_.push_back({queue_.latest(), bytes});
  transient_bytes_ += bytes;
  while (!transients_.empty()) {
    const Transient oldest = transients_.front();
    if (transient_bytes_ <= kMaxTransientBytes && !queue_.is_done(oldest.command_buffer)) return;
    queue_.wait(oldest.command_buffer);
    transient_bytes_ -= oldest.bytes;
    transients_.pop_front();
  }
}

void GpuMemory::download(std::span<std::byte> to, BufferView from) {
  if (to.empty()) return;
  const AutoreleasePool pool;
  if (const std::byte* contents = buffer_of(from).contents) {
    queue_.wait(queue_.latest());
    return parallel_copy({contents + from.offset, to.size()}, to.data());
  }
  const std::unique_ptr<GpuBuffer> staging = make_staging(std::min(kMaxCopyBytes, to.size()));
  for (size_t done = 0; done < to.size(); done += kMaxCopyBytes) {
    const size_t bytes = std::min(kMaxCopyBytes, to.size() - done);
    dispatch_copy({staging.get()}, advanced(from, done), bytes);
    queue_.wait(queue_.latest());
    parallel_copy({staging->contents, bytes}, to.data() + done);
  }
}

void GpuMemory::copy(BufferView to, BufferView from, size_t bytes) {
  if (bytes == 0) return;
  const AutoreleasePool pool;
  for (size_t done = 0; done < bytes; done += kMaxCopyBytes)
    dispatch_copy(advanced(to, done), advanced(from, done), std::min(kMaxCopyBytes, bytes - done));
  // A copy can wait for the next launch, unless a borrowed buffer's destructor may wait for the copy.
  if (buffer_of(from).is_borrowed) queue_.commit();
}

template <typename Source>
void GpuMemory::dispatch_copy(BufferView to, Source from, size_t bytes) {
  if (!copier_) copier_ = build_pipeline(gpu_, std::string(kCopySource), "copy_bytes", kCopyThreads);
  std::array<uint32_t, 4> range = {0, 0, static_cast<uint32_t>(bytes), 0};
  const auto bind_aligned = [&](BufferView view, size_t slot) {
    range[slot] = static_cast<uint32_t>(view.offset % kAlignment);
    bind({view.buffer, view.offset - range[slot]}, slot);
  };
  queue_.barrier();
  bind_aligned(to, 0);
  if constexpr (std::is_same_v<Source, BufferView>) {
    bind_aligned(from, 1);
  } else {
    queue_.bind(from, 1);
  }
  queue_.bind(std::as_bytes(std::span(range)), 2);
  queue_.dispatch(*copier_, ceil_div(bytes, kCopyThreads * kAlignment));
}

}  // namespace tenun::metal
