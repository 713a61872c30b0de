#include "devices.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace tenun::metal {
namespace {

constexpr uint64_t kShared = 0;
constexpr uint64_t kPrivate = 32;

size_t bytes_in_use = 0;

const FakeGpu& gpu_of(Id device) { return as<DeviceObject>(device).gpu; }

Id new_device(const FakeGpu& gpu) {
  DeviceObject device;
  device.gpu = gpu;
  return owned(std::move(device));
}

Id name(Id self) { return new_string(gpu_of(self).name); }
bool has_unified_memory(Id self) { return gpu_of(self).has_unified_memory; }
uint64_t working_set(Id /*self*/) { return control().memory_bytes; }
uint64_t max_buffer(Id /*self*/) { return control().memory_bytes / 2; }
uint64_t max_shared(Id /*self*/) { return kMaxThreadgroupBytes; }

bool supports_family(Id self, int64_t family) {
  constexpr int64_t kApple1 = 1001;
  constexpr int64_t kApple7 = 1007;
  constexpr int64_t kMac2 = 2002;
  return family == kMac2 || (gpu_of(self).is_apple_silicon && family >= kApple1 && family <= kApple7);
}

/// The bytes end where a page begins that cannot be touched. The first ones are not zero.
std::shared_ptr<std::byte> guarded_bytes(size_t length) {
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t padded = (length + 15) / 16 * 16;
  const size_t usable = (padded + page - 1) / page * page;
  void* mapping = mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(mapping != MAP_FAILED, "finds no memory on the host");
  std::byte* end = static_cast<std::byte*>(mapping) + usable;
  mprotect(end, page, PROT_NONE);
  std::fill_n(end - padded, std::min<size_t>(length, 1 << 16), std::byte{0xcd});
  bytes_in_use += length;
  return {end - padded, [=](std::byte* /*first*/) {
            munmap(mapping, usable + page);
            bytes_in_use -= length;
          }};
}

Id make_buffer(Id device, std::shared_ptr<std::byte> bytes, size_t length, bool is_private) {
  BufferObject buffer;
  buffer.device = hold(device);
  buffer.bytes = std::move(bytes);
  buffer.length = length;
  buffer.is_private = is_private;
  return owned(std::move(buffer));
}

Id new_buffer(Id self, uint64_t length, uint64_t options) {
  require(length > 0 && length <= max_buffer(self), "takes no empty buffer, nor one above maxBufferLength");
  require(options == kShared || options == kPrivate, "is modelled only for tracked buffers, shared or private");
  if (bytes_in_use + control().foreign_bytes + length > control().memory_bytes) return nullptr;
  return make_buffer(self, guarded_bytes(length), length, options == kPrivate);
}

Id new_buffer_over(Id self, void* first, uint64_t length, uint64_t options, Id deallocator) {
  const size_t page = sysconf(_SC_PAGESIZE);
  require(reinterpret_cast<uintptr_t>(first) % page == 0 && length % page == 0, "takes whole pages");
  require(length > 0 && length <= max_buffer(self) && msync(first, length, MS_ASYNC) == 0, "takes mapped pages");
  require(options == kShared && deallocator == nullptr, "is modelled only for shared storage without a deallocator");
  return make_buffer(self, {static_cast<std::byte*>(first), [](std::byte* /*first*/) {}}, length, false);
}

void* contents(Id self) {
  require(!as<BufferObject>(self).is_private, "is not for a private buffer");
  return as<BufferObject>(self).bytes.get();
}

}  // namespace

size_t allocated_bytes() { return bytes_in_use; }

void define_devices() {
  define("MTLDevice", "name", name);
  define("MTLDevice", "supportsFamily:", supports_family);
  define("MTLDevice", "hasUnifiedMemory", has_unified_memory);
  define("MTLDevice", "recommendedMaxWorkingSetSize", working_set);
  define("MTLDevice", "maxBufferLength", max_buffer);
  define("MTLDevice", "maxThreadgroupMemoryLength", max_shared);
  define("MTLDevice", "newBufferWithLength:options:", new_buffer);
  define("MTLDevice", "newBufferWithBytesNoCopy:length:options:deallocator:", new_buffer_over);
  define("MTLBuffer", "contents", contents);
}

extern "C" Id MTLCopyAllDevices() {
  const std::scoped_lock lock(global_lock());
  Array array;
  for (const FakeGpu& gpu : control().gpus) {
    if (control().lists_gpus) array.members.push_back(adopted(new_device(gpu)));
  }
  return owned(std::move(array));
}

extern "C" Id MTLCreateSystemDefaultDevice() {
  const std::scoped_lock lock(global_lock());
  return control().gpus.empty() ? nullptr : new_device(control().gpus.front());
}

}  // namespace tenun::metal
