#include "device/opencl/queue.h"

#include <algorithm>

#include "platform/error.h"

namespace tenun::opencl {
namespace {

/// How far the host may run ahead of the device.
constexpr size_t kMaxPending = 256;
constexpr size_t kMaxStagedBytes = size_t{128} << 20;

struct DeviceBuffer final : Buffer {
  DeviceBuffer(size_t bytes, Owned<cl_mem> made) : Buffer(bytes), memory(std::move(made)) {}

  Owned<cl_mem> memory;
};

bool is_out_of_memory(cl_int status) {
  return status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_RESOURCES ||
         status == CL_OUT_OF_HOST_MEMORY || status == CL_INVALID_BUFFER_SIZE;
}

}  // namespace

Queue::Queue(const Adapter& adapter)
    : largest_(adapter.info.target.max_buffer_bytes),
      pool_([this](size_t bytes) { return make_buffer(bytes); },
            {.capacity = adapter.info.memory_bytes, .largest = largest_}) {
  const std::array<cl_context_properties, 3> properties = {
      CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(adapter.platform), 0};
  cl_int status = CL_SUCCESS;
  context_.reset(api().clCreateContext(properties.data(), 1, &adapter.device, nullptr, nullptr, &status));
  check(status, text("open {}", adapter.info.description));
  queue_.reset(api().clCreateCommandQueue(context(), adapter.device, 0, &status));
  check(status, "make a queue");
}

Queue::~Queue() { api().clFinish(queue_.get()); }

cl_mem Queue::handle(BufferView view) {
  return view.buffer == nullptr ? nullptr : static_cast<DeviceBuffer*>(view.buffer)->memory.get();
}

std::unique_ptr<Buffer> Queue::make_buffer(size_t bytes) {
  cl_int status = CL_SUCCESS;
  Owned<cl_mem> memory(
      api().clCreateBuffer(context(), CL_MEM_READ_WRITE, std::max<size_t>(bytes, 1), nullptr, &status));
  if (status == CL_SUCCESS) {
    // A driver may put off the allocation until the buffer's first use, when it would be too late to recover.
    static constexpr char kAnyByte = 0;
    status = api().clEnqueueWriteBuffer(queue_.get(), memory.get(), CL_FALSE, 0, 1, &kAnyByte, 0, nullptr, nullptr);
  }
  if (is_out_of_memory(status)) {
    wait();  // For the next attempt: a released buffer lasts until its work is done.
    return nullptr;
  }
  check(status, "allocate memory");
  return std::make_unique<DeviceBuffer>(bytes, std::move(memory));
}

void Queue::upload(BufferView to, std::span<const std::byte> from) {
  if (from.empty()) return;
  const bool blocks = from.size() > kMaxStagedBytes;
  std::vector<std::byte> staged(from.begin(), blocks ? from.begin() : from.end());
  cl_event event = nullptr;
  const cl_int status =
      api().clEnqueueWriteBuffer(queue_.get(), handle(to), blocks ? CL_TRUE : CL_FALSE, to.offset, from.size(),
                                 blocks ? from.data() : staged.data(), 0, nullptr, &event);
  if (status == CL_SUCCESS) track(event, std::move(staged));
  require(status, "upload");
}

void Queue::download(std::span<std::byte> to, BufferView from) {
  if (to.empty()) return;
  require(api().clEnqueueReadBuffer(queue_.get(), handle(from), CL_TRUE, from.offset, to.size(), to.data(), 0, nullptr,
                                    nullptr),
          "download");
  retire();
}

void Queue::copy(BufferView to, BufferView from, size_t bytes) {
  if (bytes == 0) return;
  require(api().clEnqueueCopyBuffer(queue_.get(), handle(from), handle(to), from.offset, to.offset, bytes, 0, nullptr,
                                    nullptr),
          "copy");
}

void Queue::launch(cl_kernel kernel, size_t groups, size_t threads, bool ends_batch) {
  const size_t total = groups * threads;
  cl_event event = nullptr;
  const cl_int status = api().clEnqueueNDRangeKernel(queue_.get(), kernel, 1, nullptr, &total, &threads, 0, nullptr,
                                                     ends_batch ? &event : nullptr);
  if (status == CL_SUCCESS && ends_batch) track(event);
  require(status, "launch a kernel");
  if (ends_batch) require(api().clFlush(queue_.get()), "submit work");
}

void Queue::wait() {
  require(api().clFinish(queue_.get()), "finish its work");
  retire();
}

void Queue::require(cl_int status, std::string_view action) {
  if (failure_) std::rethrow_exception(failure_);
  try {
    check(status, action);
  } catch (const DeviceError&) {
    failure_ = std::current_exception();
    throw;
  }
}

void Queue::track(cl_event event, std::vector<std::byte> staged) {
  staged_bytes_ += staged.size();
  pending_.push_back({Owned<cl_event>(event), std::move(staged)});
  retire();
}

/// Forgets the commands that are done, and waits for the oldest while too much is pending.
void Queue::retire() {
  while (!pending_.empty()) {
    cl_event event = pending_.front().event.get();
    if (pending_.size() > kMaxPending || staged_bytes_ > kMaxStagedBytes) {
      require(api().clWaitForEvents(1, &event), "finish its work");
    }
    cl_int state = CL_QUEUED;
    require(api().clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, nullptr),
            "follow its work");
    if (state > CL_COMPLETE) return;
    require(state, "finish its work");
    staged_bytes_ -= pending_.front().staged.size();
    pending_.pop_front();
  }
}

}  // namespace tenun::opencl
