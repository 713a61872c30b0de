// What PyTorch asks of an accelerator besides its operators. There is one device with one stream, and work appears to
// run in the order of the calls, so streams and events have nothing to wait for.

#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <chrono>

#include "frontend/torch/autograd_threads.h"
#include "frontend/torch/collectives.h"
#include "frontend/torch/dispatch.h"
#include "frontend/torch/errors.h"
#include "frontend/torch/fallback.h"
#include "frontend/torch/generator.h"
#include "frontend/torch/pinned.h"
#include "frontend/torch/sparse.h"
#include "frontend/torch/storage.h"
#include "frontend/torch/storage_variable.h"
#include "record/recorder.h"

namespace tenun::bridge {
namespace {

class BoundsCheck final : public c10::impl::NoOpDeviceGuardImpl<c10::kPrivateUse1> {
 public:
  c10::DeviceIndex deviceCount() const noexcept override { return reported_device_count(); }
  c10::Device getDevice() const override { return kDevice; }
  void setDevice(c10::Device device) const override { check_device(device); }
  c10::Device exchangeDevice(c10::Device device) const override {
    check_device(device);
    return kDevice;
  }

  c10::Stream getStream(c10::Device /*device*/) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, kDevice);
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream /*stream*/) const noexcept override { return getStream(kDevice); }

  /// An event that tells the time waits for the work before it.
  void record(void** event, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag flag) const override {
    if (flag == c10::EventFlag::PYTORCH_DEFAULT) return;
    wait();
    if (*event == nullptr) *event = new Time;
    *static_cast<Time*>(*event) = std::chrono::steady_clock::now();
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex /*index*/) const override {
    TORCH_CHECK(start != nullptr && end != nullptr, "both events must have been recorded with enable_timing=True");
    return std::chrono::duration<double, std::milli>(*static_cast<Time*>(end) - *static_cast<Time*>(start)).count();
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<Time*>(event);
  }
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  bool queryEvent(void* /*event*/) const override { return true; }

  void synchronizeEvent(void* /*event*/) const override { wait(); }
  void synchronizeStream(const c10::Stream& /*stream*/) const override { wait(); }
  void synchronizeDevice(c10::DeviceIndex /*index*/) const override { wait(); }

 private:
  using Time = std::chrono::steady_clock::time_point;

  static void wait() {
    with_torch_errors([] { Recorder::instance().wait(); });
  }
};

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return 1; }
  c10::DeviceIndex getCurrentDevice() const override { return kDevice.index(); }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*index*/) const override { return default_generator(); }
  at::Generator getNewGenerator(c10::DeviceIndex /*index*/) const override { return make_generator(); }

  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_allocator(); }
  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    resize_storage(storage, bytes);
  }
};

/// This is not left to static constructors, in which an error would end the process.
void register_device() {
  TORCH_CHECK(!at::isPrivateUse1HooksRegistered() && !c10::is_privateuse1_backend_registered(),
              "PyTorch has room for one external device, and '", c10::get_privateuse1_backend(), "' has taken it");
  fallback_is_error();
  register_operators();
  register_sparse_operators();
  register_collectives();
  keep_scripted_passes_on_their_thread();
  c10::SetAllocator(kDevice.type(), &storage_allocator());
  at::setHostAllocator(kDevice.type(), &pinned_allocator());
  c10::impl::registerDeviceGuard(kDevice.type(), new BoundsCheck);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
}

}  // namespace

TORCH_LIBRARY(tenun, library) {
  library.def("register_device", register_device);
  library.def("register_library", register_library);
  library.def("start_autograd_threads", start_autograd_threads);
  library.def("default_generator", []() -> at::Generator { return default_generator(); });
}

}  // namespace tenun::bridge
