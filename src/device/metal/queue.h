#pragma once

#include <deque>
#include <exception>
#include <span>

#include "device/metal/pipeline.h"

namespace tenun::metal {

/// A command queue, with the command buffer that is being filled. Command buffers are numbered from 1. They retain what
/// is bound, and Metal orders them by the buffers that they share.
///
/// Once one has failed, every later call throws that failure. The caller has an AutoreleasePool.
class Queue {
 public:
  explicit Queue(const Gpu& gpu);
  ~Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  /// Both set an argument of the next dispatch. The first gives the command buffer that now holds `buffer`.
  Id bind(Id buffer, size_t offset, size_t slot);
  void bind(std::span<const std::byte> bytes, size_t slot);
  void dispatch(const Pipeline& pipeline, int64_t threadgroups);
  /// Makes later dispatches wait for all earlier ones.
  void barrier();
  /// Lets the GPU begin on what has been dispatched.
  void commit();

  /// The number of the newest command buffer, committed or not.
  uint64_t latest() const { return finished_ + committed_.size() + (open_ ? 1 : 0); }
  /// Both are about this command buffer and all before it.
  bool is_done(uint64_t number);
  void wait(uint64_t number);

 private:
  Id encoder();
  void finish_oldest();
  void require_health() const;
  [[noreturn]] void fail(std::string_view reason);

  Object queue_;
  bool is_concurrent_;
  Object open_;
  Object encoder_;  ///< The only one of `open_`.
  int dispatches_ = 0;
  bool needs_barrier_ = false;
  std::deque<Object> committed_;
  uint64_t finished_ = 0;
  std::exception_ptr failure_;
};

/// Whether a command buffer has completed or failed.
bool has_ended(Id command_buffer);

}  // namespace tenun::metal
