#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace tenun {

/// Bytes on a device, which last until the buffer is destroyed and the work submitted on them is done.
class Buffer {
 public:
  explicit Buffer(size_t bytes) : bytes_(bytes), capacity_(bytes) {}
  virtual ~Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  size_t bytes() const { return bytes_; }
  /// What it was made with. A pool may hand it out for fewer bytes.
  size_t capacity() const { return capacity_; }
  /// A hint that its bytes will not be read for a long time.
  virtual void set_aside() const {}
  /// Says that its size will not be asked for again, so that no pool keeps it.
  void retire() { is_retired_ = true; }
  bool is_retired() const { return is_retired_; }

 private:
  friend class BufferPool;

  size_t bytes_;
  size_t capacity_;
  bool is_retired_ = false;
};

/// A buffer from a byte offset on. The offset is a multiple of the size of the elements found there.
struct BufferView {
  Buffer* buffer = nullptr;
  size_t offset = 0;
};

/// A device's memory. Transfers are ordered with all other work on the device.
class Memory {
 public:
  virtual ~Memory() = default;
  /// Throws OutOfMemoryError.
  virtual std::shared_ptr<Buffer> allocate(size_t bytes) = 0;
  /// `from` may be reused as soon as this returns.
  virtual void upload(BufferView to, std::span<const std::byte> from) = 0;
  virtual void download(std::span<std::byte> to, BufferView from) = 0;
  /// A buffer that is only ever read. It may be `bytes` themselves, so they must outlive it and stay as they are.
  /// `is_mapped` says that they lie in a `FileBytes` that is mapped.
  virtual std::shared_ptr<Buffer> borrow(std::span<const std::byte> bytes, bool /*is_mapped*/) {
    std::shared_ptr<Buffer> buffer = allocate(bytes.size());
    upload({buffer.get()}, bytes);
    return buffer;
  }
  /// No buffer can be larger than this.
  virtual size_t capacity() const = 0;
};

}  // namespace tenun
