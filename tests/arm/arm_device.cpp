// A CPU device whose kernels are compiled for Arm with NEON, and each run by qemu-user in a process of its own.

#include <llvm/Support/Process.h>
#include <llvm/Support/Program.h>
#include <llvm/Support/TargetSelect.h>

#include <algorithm>
#include <map>

#include "device/device.h"
#include "device/host_memory.h"
#include "emit/llvm_object.h"
#include "graph/shape.h"
#include "platform/error.h"
#include "platform/files.h"

namespace tenun::test {
namespace {

void run(const std::vector<std::string>& command) {
  const llvm::ErrorOr<std::string> program = llvm::sys::findProgramByName(command[0]);
  if (!program ||
      llvm::sys::ExecuteAndWait(*program, std::vector<llvm::StringRef>(command.begin(), command.end())) != 0)
    throw DeviceError("{} failed", command[0]);
}

void write(const std::filesystem::path& file, std::string_view content) {
  if (replace_file(file, content)) throw DeviceError("cannot write {}", file.string());
}

struct ArmProgram final : Program {
  std::filesystem::path library;
  std::string name;
  kernel::Kernel kernel;

  void launch(std::span<const BufferView> arguments) const {
    const std::string file = library.parent_path() / "memory";
    std::vector<std::string> command = {"qemu-aarch64", "-L", "/usr/aarch64-linux-gnu",     RUN_KERNEL,
                                        library,        name, std::to_string(kernel.tasks), file};
    std::string memory;
    std::map<Buffer*, size_t> places;
    for (const auto& [buffer, offset] : arguments) {
      if (places.emplace(buffer, memory.size()).second) {
        memory.append(reinterpret_cast<const char*>(HostMemory::address({buffer})), buffer->bytes());
        memory.resize(round_up(std::ssize(memory), 64));
      }
      command.push_back(std::to_string(places[buffer] + offset));
    }
    command.push_back(std::to_string(memory.size()));
    write(file, memory + std::string(scratch_bytes(kernel), '\0'));
    run(command);
    memory = read_file(file).value();
    for (const auto& [buffer, place] : places)
      std::ranges::copy(std::as_bytes(std::span(memory).subspan(place, buffer->bytes())),
                        HostMemory::address({buffer}));
  }
};

struct List final : Sequence {
  std::vector<const Program*> programs;

  void launch(std::span<const BufferView> arguments) override {
    for (const Program* each : programs) {
      const auto& program = static_cast<const ArmProgram&>(*each);
      program.launch(arguments.first(argument_count(program.kernel)));
      arguments = arguments.subspan(argument_count(program.kernel));
    }
  }
};

class ArmDevice final : public Device {
 public:
  ~ArmDevice() override { std::filesystem::remove_all(folder_); }

  const Target& target() const override { return target_; }
  Memory& memory() override { return memory_; }
  std::string fingerprint() const override { return emitter_fingerprint(processor_); }

  std::string compile(const kernel::Kernel& kernel, const std::string& name) const override {
    return emit_object(kernel, name, processor_, target_);
  }

  std::unique_ptr<Program> load(const kernel::Kernel& kernel, const std::string& name,
                                std::string_view binary) override {
    auto program = std::make_unique<ArmProgram>();
    std::tie(program->library, program->name, program->kernel) = std::tuple(folder_ / name, name, kernel);
    write(folder_ / "kernel.o", binary);
    run({"aarch64-linux-gnu-ld", "-shared", folder_ / "kernel.o", "-L/usr/aarch64-linux-gnu/lib", "-l:libm.so.6", "-o",
         program->library});
    return program;
  }

  std::unique_ptr<Sequence> record(std::span<const Program* const> programs) override {
    auto list = std::make_unique<List>();
    list->programs.assign(programs.begin(), programs.end());
    return list;
  }

  void copy(BufferView to, BufferView from, size_t bytes) override {
    memory_.upload(to, {HostMemory::address(from), bytes});
  }
  void wait() override {}

 private:
  Processor processor_{"aarch64-unknown-linux-gnu", "cortex-a76", "+dotprod,+neon,"};
  Target target_{.vector_bytes = 16,
                 .vector_registers = 32,
                 .has_fma = true,
                 .converts_f16 = true,
                 .threads = 4,
                 .matmul_instructions = {{DType::I8, DType::I8, DType::I32, 1, 4, 4}}};
  HostMemory memory_;
  std::filesystem::path folder_ =
      std::filesystem::temp_directory_path() / text("tenun-arm-{}", llvm::sys::Process::getProcessId());
};

}  // namespace

extern "C" Device* make_arm_device() {
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  return new ArmDevice;
}

}  // namespace tenun::test
