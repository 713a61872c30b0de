#include "interpreter/interpreter.h"

#include <algorithm>

#include "device/host_memory.h"
#include "interpreter/machine.h"
#include "platform/error.h"

namespace tenun::test {
namespace {

/// New buffers hold NaNs, so that an element which no kernel writes stands out.
class SpoiltMemory final : public Memory {
 public:
  explicit SpoiltMemory(size_t largest) : largest_(std::min(largest, host_.capacity())) {}

  std::shared_ptr<Buffer> allocate(size_t bytes) override {
    if (bytes > largest_) {
      throw OutOfMemoryError("out of memory: cannot allocate {} bytes; one buffer takes at most {}", bytes, largest_);
    }
    std::shared_ptr<Buffer> buffer = host_.allocate(bytes);
    std::fill_n(HostMemory::address({buffer.get()}), bytes, std::byte{0xff});
    return buffer;
  }
  void upload(BufferView to, std::span<const std::byte> from) override { host_.upload(within(to, from.size()), from); }
  void download(std::span<std::byte> to, BufferView from) override { host_.download(to, within(from, to.size())); }
  size_t capacity() const override { return largest_; }

  static BufferView within(BufferView view, size_t bytes) {
    if (view.offset + bytes <= view.buffer->bytes()) return view;
    throw InternalError("a transfer of {} bytes at {} leaves a buffer of {}", bytes, view.offset, view.buffer->bytes());
  }

 private:
  HostMemory host_;
  size_t largest_;
};

struct Listing final : Program {
  Listing(kernel::Kernel code, std::string label) : kernel(std::move(code)), name(std::move(label)) {}

  kernel::Kernel kernel;
  std::string name;
};

class List final : public Sequence {
 public:
  List(const Target& target, std::span<const Program* const> programs)
      : target_(target), programs_(programs.begin(), programs.end()) {}

  void launch(std::span<const BufferView> arguments) override {
    for (const Program* each : programs_) {
      const auto& listing = static_cast<const Listing&>(*each);
      const size_t count = argument_count(listing.kernel);
      try {
        interpret(listing.kernel, target_, arguments.first(count));
      } catch (const Fault& fault) {
        throw InternalError("kernel {}: {}", listing.name, fault.what());
      }
      arguments = arguments.subspan(count);
    }
  }

 private:
  const Target& target_;
  std::vector<const Program*> programs_;
};

class Interpreter final : public Device {
 public:
  explicit Interpreter(const Target& target) : target_(target), memory_(target.most_buffer_bytes) {}

  const Target& target() const override { return target_; }
  Memory& memory() override { return memory_; }
  std::string fingerprint() const override { return "interpreter"; }
  std::string compile(const kernel::Kernel& /*kernel*/, const std::string& name) const override { return name; }

  std::unique_ptr<Program> load(const kernel::Kernel& kernel, const std::string& name,
                                std::string_view /*binary*/) override {
    verify(kernel);
    return std::make_unique<Listing>(kernel, name);
  }

  std::unique_ptr<Sequence> record(std::span<const Program* const> programs) override {
    return std::make_unique<List>(target_, programs);
  }

  void copy(BufferView to, BufferView from, size_t bytes) override {
    memory_.upload(to, {HostMemory::address(SpoiltMemory::within(from, bytes)), bytes});
  }
  void wait() override {}

 private:
  Target target_;
  SpoiltMemory memory_;
};

}  // namespace

std::unique_ptr<Device> make_interpreter_device(const Target& target) { return std::make_unique<Interpreter>(target); }

}  // namespace tenun::test
