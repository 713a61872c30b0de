#include "backend/kernel/kernel_backend.h"

#include <gmock/gmock.h>

#include "device/driver.h"
#include "device_runner.h"
#include "graph/parse.h"
#include "platform/error.h"

namespace tenun::test {
namespace {

/// The CPU, but its first launch finds no memory.
class StarvedDevice final : public Device {
 public:
  const Target& target() const override { return host_->target(); }
  Memory& memory() override { return host_->memory(); }
  std::string fingerprint() const override { return host_->fingerprint(); }
  std::string compile(const kernel::Kernel& kernel, const std::string& name) const override {
    return host_->compile(kernel, name);
  }
  std::unique_ptr<Program> load(const kernel::Kernel& kernel, const std::string& name,
                                std::string_view binary) override {
    return host_->load(kernel, name, binary);
  }
  std::unique_ptr<Sequence> record(std::span<const Program* const> programs) override {
    if (std::exchange(has_starved_, true)) return host_->record(programs);
    return std::make_unique<Starved>();
  }
  void copy(BufferView to, BufferView from, size_t bytes) override { host_->copy(to, from, bytes); }
  void wait() override { host_->wait(); }

 private:
  struct Starved final : Sequence {
    void launch(std::span<const BufferView> /*arguments*/) override { throw OutOfMemoryError("no command buffer"); }
  };

  std::unique_ptr<Device> host_ = open_device("cpu");
  bool has_starved_ = false;
};

TEST(KernelBackend, GoesOnAfterALaunchThatFailedAndOverwritesNoInput) {
  const auto backend = make_kernel_backend(std::make_unique<StarvedDevice>());
  const Graph graph = parse_graph("%x = input i32[1]\n%y = mul i32[1] %x %x\nreturn %y");
  const auto run = [&] { run_once(*backend, graph, {{{DType::I32, 7}}}); };
  EXPECT_THROW(run(), OutOfMemoryError);
  EXPECT_NO_THROW(run());
}

TEST(KernelBackend, RunsNothingMoreOnceARunHasBrokenOff) {
  const auto backend = make_kernel_backend(std::make_unique<StarvedDevice>());
  const Graph graph = parse_graph("%x = input i32[1] slot 0 donated\n%y = mul i32[1] %x %x\nreturn %y");
  const auto run = [&] { run_once(*backend, graph, {{{DType::I32, 7}}}); };
  const auto has_broken_off = testing::ThrowsMessage<DeviceError>(testing::HasSubstr("no command buffer"));
  EXPECT_THAT(run, has_broken_off);
  EXPECT_THAT(run, has_broken_off);
}

}  // namespace
}  // namespace tenun::test
