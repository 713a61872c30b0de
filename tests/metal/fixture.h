#pragma once

#include <gmock/gmock.h>

#include <numeric>

#include "device/driver.h"
#include "double/control.h"
#include "kernel/builder.h"
#include "platform/text.h"

namespace tenun::metal {

/// The `metal` device over the double, opened on first use. A test fails if it breaks a rule or leaves anything behind.
class OnTheDouble : public testing::Test {
 protected:
  using Floats = std::vector<float>;

  static inline const FakeGpu kApple = {"Apple M2 Max", true, true};
  static inline const FakeGpu kDiscrete = {"AMD Radeon Pro 5500M", false, false, 64};
  static inline const FakeGpu kIntegrated = {"Intel(R) UHD Graphics 630", false, true, 16};

  void SetUp() override {
    control() = {};
    control().collects_violations = true;
  }

  void TearDown() override {
    close();
    EXPECT_THAT(control().violations, testing::IsEmpty());
    EXPECT_THAT(live_objects(), testing::IsEmpty());
  }

  Device& device() {
    if (!device_) device_ = open_device("metal");
    return *device_;
  }

  void close() {
    programs_.clear();
    device_.reset();
  }

  const Program* load(const kernel::Kernel& kernel) {
    verify(kernel);
    const std::string name = text("kernel{}", programs_.size());
    return programs_.emplace_back(device().load(kernel, name, device().compile(kernel, name))).get();
  }

  static Floats counting(size_t count, float first = 0) {
    Floats elements(count);
    std::iota(elements.begin(), elements.end(), first);
    return elements;
  }

  std::shared_ptr<Buffer> upload(const Floats& elements) {
    std::shared_ptr<Buffer> buffer = device().memory().allocate(elements.size() * sizeof(float));
    device().memory().upload({buffer.get()}, std::as_bytes(std::span(elements)));
    return buffer;
  }

  Floats download(const std::shared_ptr<Buffer>& buffer) {
    Floats elements(buffer->bytes() / sizeof(float));
    device().memory().download(std::as_writable_bytes(std::span(elements)), {buffer.get()});
    return elements;
  }

  /// Runs a kernel of one input and one output, which starts as zeros.
  Floats run(const kernel::Kernel& kernel, const Floats& input, size_t outputs) {
    const std::shared_ptr<Buffer> from = upload(input);
    const std::shared_ptr<Buffer> to = upload(Floats(outputs));
    device().record(std::array{load(kernel)})->launch(std::array{BufferView{from.get()}, BufferView{to.get()}});
    return download(to);
  }

 private:
  std::unique_ptr<Device> device_;
  std::vector<std::unique_ptr<Program>> programs_;
};

}  // namespace tenun::metal
