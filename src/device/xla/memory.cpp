#include "device/xla/memory.h"

#include <algorithm>

#include "platform/error.h"

namespace tenun::xla {

void ArrayMemory::require(size_t bytes) const {
  if (bytes <= capacity()) return;
  throw OutOfMemoryError("tenun is out of memory: tried to allocate {} bytes on a device that holds {}", bytes,
                         capacity());
}

std::shared_ptr<Buffer> ArrayMemory::allocate(size_t bytes) {
  require(bytes);
  return std::make_shared<ArrayBuffer>(bytes);
}

void ArrayMemory::upload(BufferView to, std::span<const std::byte> from) {
  ArrayBuffer& buffer = ArrayBuffer::of(to);
  recall(buffer);
  std::ranges::copy(from, buffer.waiting.data() + to.offset);
}

void ArrayMemory::download(std::span<std::byte> to, BufferView from) {
  ArrayBuffer& buffer = ArrayBuffer::of(from);
  if (to.empty()) return;
  if (buffer.array) return client_.download(to, buffer.array, from.offset);
  recall(buffer);
  std::copy_n(buffer.waiting.data() + from.offset, to.size(), to.begin());
}

void ArrayMemory::settle(ArrayBuffer& buffer, const ValueType& type) {
  if (buffer.array && buffer.type.dtype == type.dtype) return;
  recall(buffer);
  const auto elements = static_cast<int64_t>(buffer.bytes()) / size_of(type.dtype);
  buffer.type = elements == element_count(type.shape) ? type : ValueType{type.dtype, {elements}};
  if (type.dtype == DType::Bool) {
    for (std::byte& flag : buffer.waiting) flag = std::min(flag, std::byte{1});
  }
  buffer.array = client_.upload(buffer.type, buffer.waiting);
  buffer.waiting = std::vector<std::byte>();
}

void ArrayMemory::recall(ArrayBuffer& buffer) {
  try {
    buffer.waiting.resize(buffer.bytes());
  } catch (const std::bad_alloc&) {
    throw OutOfMemoryError("tenun is out of memory: the host has no room for {} bytes", buffer.bytes());
  }
  if (buffer.array) client_.download(buffer.waiting, buffer.array, 0);
  buffer.array = nullptr;
}

}  // namespace tenun::xla
