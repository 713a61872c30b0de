#pragma once

#include "device/xla/client.h"

namespace tenun::xla {

/// XLA's arrays have a type and a shape, which bytes lack. So what is uploaded waits on the host for the first graph
/// that reads it.
class ArrayBuffer final : public Buffer {
 public:
  explicit ArrayBuffer(size_t bytes) : Buffer(bytes) {}
  ArrayBuffer(Handle array, ValueType type) : Buffer(type.bytes()), array(std::move(array)), type(std::move(type)) {}

  static ArrayBuffer& of(BufferView view) { return *static_cast<ArrayBuffer*>(view.buffer); }

  Handle array;
  ValueType type;                  ///< Of the array, if there is one.
  std::vector<std::byte> waiting;  ///< If there is none.
};

class ArrayMemory final : public Memory {
 public:
  explicit ArrayMemory(Client& client) : client_(client) {}

  std::shared_ptr<Buffer> allocate(size_t bytes) override;
  void upload(BufferView to, std::span<const std::byte> from) override;
  void download(std::span<std::byte> to, BufferView from) override;
  size_t capacity() const override { return client_.info().memory_bytes; }

  /// Gives the buffer an array with elements of this type, and with this shape if it has none yet and that fits.
  void settle(ArrayBuffer& buffer, const ValueType& type);
  /// Throws OutOfMemoryError unless the device is this large.
  void require(size_t bytes) const;

 private:
  void recall(ArrayBuffer& buffer);

  Client& client_;
};

}  // namespace tenun::xla
