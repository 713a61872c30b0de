#include "mach_o_device.h"

#include "device/driver.h"
#include "emit/llvm_object.h"

namespace tenun::test {
namespace {

Processor host_as_mac() {
  Processor processor = host_processor();
  processor.triple = processor.has("neon") ? "arm64-apple-darwin23" : "x86_64-apple-darwin23";
  return processor;
}

class MachODevice final : public Device {
 public:
  const Target& target() const override { return cpu_->target(); }
  Memory& memory() override { return cpu_->memory(); }
  std::string fingerprint() const override { return emitter_fingerprint(processor_); }

  std::string compile(const kernel::Kernel& kernel, const std::string& name) const override {
    return emit_object(kernel, name, processor_, target());
  }
  std::unique_ptr<Program> load(const kernel::Kernel& kernel, const std::string& name,
                                std::string_view binary) override {
    return cpu_->load(kernel, name, binary);
  }
  std::unique_ptr<Sequence> record(std::span<const Program* const> programs) override { return cpu_->record(programs); }

  void copy(BufferView to, BufferView from, size_t bytes) override { cpu_->copy(to, from, bytes); }
  void wait() override { cpu_->wait(); }

 private:
  std::unique_ptr<Device> cpu_ = open_device("cpu");
  Processor processor_ = host_as_mac();
};

}  // namespace

std::unique_ptr<Device> make_mach_o_device() { return std::make_unique<MachODevice>(); }

}  // namespace tenun::test
