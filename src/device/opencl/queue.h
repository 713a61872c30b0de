#pragma once

#include <deque>
#include <exception>
#include <vector>

#include "device/buffer_pool.h"
#include "device/opencl/adapter.h"

namespace tenun::opencl {

/// A device's context, its memory and its one queue, which runs commands in order. Once a command has failed, every
/// later call throws that failure.
class Queue final : public Memory {
 public:
  explicit Queue(const Adapter& adapter);
  ~Queue() override;

  cl_context context() const { return context_.get(); }
  /// Null for a view of no buffer.
  static cl_mem handle(BufferView view);

  std::shared_ptr<Buffer> allocate(size_t bytes) override { return pool_.take(bytes); }
  void upload(BufferView to, std::span<const std::byte> from) override;
  void download(std::span<std::byte> to, BufferView from) override;
  size_t capacity() const override { return largest_; }

  void copy(BufferView to, BufferView from, size_t bytes);
  /// The device begins at once on a launch that `ends_batch`, and on all before it.
  void launch(cl_kernel kernel, size_t groups, size_t threads, bool ends_batch);
  void wait();

  /// Like `check`, for the status of a call on which later commands depend.
  void require(cl_int status, std::string_view action);

 private:
  /// A command that may be under way, and the bytes that it reads.
  struct Pending {
    Owned<cl_event> event;
    std::vector<std::byte> staged;
  };

  std::unique_ptr<Buffer> make_buffer(size_t bytes);
  void track(cl_event event, std::vector<std::byte> staged = {});
  void retire();

  Owned<cl_context> context_;
  Owned<cl_command_queue> queue_;
  size_t largest_;
  BufferPool pool_;
  std::deque<Pending> pending_;
  size_t staged_bytes_ = 0;
  std::exception_ptr failure_;
};

}  // namespace tenun::opencl
