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

/// Later programs go first where they may, so that a missing dependency shows.
class List final : public Sequence {
 public:
  List(const Target& target, std::span<const Program* const> programs, const Dependencies& dependencies)
      : target_(target) {
    std::vector<size_t> first_arguments = {0};
    for (const Program* each : programs) {
      first_arguments.push_back(first_arguments.back() + argument_count(static_cast<const Listing*>(each)->kernel));
    }
    std::vector<bool> placed(programs.size());
    const std::function<void(size_t)> place = [&](size_t step) {
      if (placed[step]) return;
      placed[step] = true;
      for (const int earlier : dependencies[step]) place(earlier);
      steps_.emplace_back(static_cast<const Listing*>(programs[step]), first_arguments[step]);
    };
    for (size_t step = programs.size(); step-- > 0;) place(step);
  }

  void launch(std::span<const BufferView> arguments) override {
    for (const auto& [listing, first] : steps_) {
      try {
        interpret(listing->kernel, target_, arguments.subspan(first, argument_count(listing->kernel)));
      } catch (const Fault& fault) {
        throw InternalError("kernel {}: {}", listing->name, fault.what());
      }
    }
  }

 private:
  const Target& target_;
  std::vector<std::pair<const Listing*, size_t>> steps_;  ///< With the place of the first argument.
};

class Interpreter final : public Device {
 public:
  explicit Interpreter(const Target& target) : target_(target), memory_(target.max_buffer_bytes) {}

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
    return record_overlapping(programs, one_by_one(programs.size()));
  }
  std::unique_ptr<Sequence> record_overlapping(std::span<const Program* const> programs,
                                               const Dependencies& dependencies) override {
    return std::make_unique<List>(target_, programs, dependencies);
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
