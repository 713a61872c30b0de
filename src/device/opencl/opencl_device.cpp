#include "device/opencl/opencl_device.h"

#include <algorithm>
#include <mutex>

#include "device/opencl/queue.h"
#include "device/submissions.h"
#include "emit/c_source.h"
#include "platform/error.h"

namespace tenun {
namespace opencl {
namespace {

/// OpenCL states no limit on a grid, but drivers count its threads in 32 bits.
constexpr int64_t kMaxLaunchThreads = int64_t{1} << 28;

struct KernelProgram final : Program {
  Owned<cl_program> program;
  Owned<cl_kernel> kernel;
  Workload workload;
  int64_t threads = 1;
  size_t arguments = 0;
};

/// OpenCL 1.2 has no command buffers, so each kernel is queued anew.
class List final : public Sequence {
 public:
  List(Queue& queue, std::span<const Program* const> programs) : queue_(queue) {
    std::vector<Workload> workloads;
    size_t arguments = 0;
    for (const Program* each : programs) {
      const auto& program = static_cast<const KernelProgram&>(*each);
      steps_.push_back({&program, arguments});
      arguments += program.arguments;
      workloads.push_back(program.workload);
    }
    submissions_ = split_into_submissions(workloads);
  }

  void launch(std::span<const BufferView> arguments) override {
    for (const Submission& submission : submissions_) {
      for (const TaskRange& range : submission) {
        const auto [program, first_argument] = steps_[range.program];
        launch(*program, arguments.subspan(first_argument, program->arguments), range, &range == &submission.back());
      }
    }
  }

 private:
  struct Step {
    const KernelProgram* program;
    size_t first_argument;
  };

  void launch(const KernelProgram& program, std::span<const BufferView> arguments, TaskRange range, bool is_last) {
    cl_kernel kernel = program.kernel.get();
    cl_uint place = 0;
    for (const BufferView argument : arguments) {
      set(kernel, place, Queue::handle(argument));
      set_wide(kernel, place + 1, argument.offset);
      place += 3;
    }
    set_wide(kernel, place, range.first);
    queue_.launch(kernel, range.count, program.threads, is_last);
  }

  template <typename T>
  void set(cl_kernel kernel, cl_uint place, T value) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a buffer is passed as its handle.
    queue_.require(api().clSetKernelArg(kernel, place, sizeof(T), static_cast<const void*>(&value)),
                   "pass an argument");
  }

  void set_wide(cl_kernel kernel, cl_uint place, uint64_t number) {
    set(kernel, place, static_cast<cl_uint>(number));
    set(kernel, place + 1, static_cast<cl_uint>(number >> 32));
  }

  Queue& queue_;
  std::vector<Step> steps_;
  std::vector<Submission> submissions_;
};

class OpenClDevice final : public Device {
 public:
  explicit OpenClDevice(Adapter adapter) : adapter_(std::move(adapter)), queue_(adapter_) {}

  const Target& target() const override { return adapter_.info.target; }
  Memory& memory() override { return queue_; }

  std::string fingerprint() const override {
    return text("opencl {}; {}; {}; {}; {}", adapter_.info.description, adapter_.info.driver,
                query_text(api().clGetPlatformInfo, adapter_.platform, CL_PLATFORM_VERSION), adapter_.build_options,
                c_source_fingerprint());
  }

  /// Empty if the driver hands out no binaries.
  std::string compile(const kernel::Kernel& kernel, const std::string& name) const override {
    // One at a time, until the program is released: OpenCL allows more, but not every driver's compiler survives it.
    const std::scoped_lock lock(compiler_);
    const Owned<cl_program> program = from_source(kernel, name);
    size_t size = 0;
    if (api().clGetProgramInfo(program.get(), CL_PROGRAM_BINARY_SIZES, sizeof size, &size, nullptr) != CL_SUCCESS)
      return {};
    std::string binary(size, '\0');
    char* place = binary.data();
    const cl_int status =
        api().clGetProgramInfo(program.get(), CL_PROGRAM_BINARIES, sizeof place, static_cast<void*>(&place), nullptr);
    return status == CL_SUCCESS ? binary : std::string();
  }

  std::unique_ptr<Program> load(const kernel::Kernel& kernel, const std::string& name,
                                std::string_view binary) override {
    const std::scoped_lock lock(compiler_);
    auto result = std::make_unique<KernelProgram>();
    result->program = from_binary(binary);
    if (!result->program) result->program = from_source(kernel, name);
    cl_int status = CL_SUCCESS;
    result->kernel.reset(api().clCreateKernel(result->program.get(), name.c_str(), &status));
    check(status, text("load the kernel {}", name));
    size_t most = 0;
    check(api().clGetKernelWorkGroupInfo(result->kernel.get(), adapter_.device, CL_KERNEL_WORK_GROUP_SIZE, sizeof most,
                                         &most, nullptr),
          "describe a kernel");
    if (static_cast<int64_t>(most) < kernel.threads) {
      throw DeviceError("the kernel {} has {} threads, but the OpenCL driver allows it {}", name, kernel.threads, most);
    }
    result->workload = Workload(kernel, target());
    result->workload.max_launch_tasks = kMaxLaunchThreads / kernel.threads;
    result->threads = kernel.threads;
    result->arguments = argument_count(kernel);
    return result;
  }

  std::unique_ptr<Sequence> record(std::span<const Program* const> programs) override {
    return std::make_unique<List>(queue_, programs);
  }

  void copy(BufferView to, BufferView from, size_t bytes) override { queue_.copy(to, from, bytes); }
  void wait() override { queue_.wait(); }

 private:
  cl_int build(cl_program program) const {
    return api().clBuildProgram(program, 1, &adapter_.device, adapter_.build_options.c_str(), nullptr, nullptr);
  }

  Owned<cl_program> from_source(const kernel::Kernel& kernel, const std::string& name) const {
    const std::string source = opencl_source(kernel, name, target());
    const char* characters = source.c_str();
    cl_int status = CL_SUCCESS;
    Owned<cl_program> program(api().clCreateProgramWithSource(queue_.context(), 1, &characters, nullptr, &status));
    check(status, "take a kernel's source");
    if (status = build(program.get()); status == CL_SUCCESS) return program;
    throw DeviceError("OpenCL could not compile the kernel {}: error {}\n{}", name, status,
                      query_text(api().clGetProgramBuildInfo, program.get(), adapter_.device, CL_PROGRAM_BUILD_LOG));
  }

  /// Null if the driver refuses the binary, as it may after an update that left its version unchanged.
  Owned<cl_program> from_binary(std::string_view binary) const {
    if (binary.empty()) return nullptr;
    const size_t size = binary.size();
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
    Owned<cl_program> program(
        api().clCreateProgramWithBinary(queue_.context(), 1, &adapter_.device, &size, &bytes, nullptr, nullptr));
    return program && build(program.get()) == CL_SUCCESS ? std::move(program) : nullptr;
  }

  Adapter adapter_;
  Queue queue_;
  mutable std::mutex compiler_;
};

}  // namespace
}  // namespace opencl

std::vector<DeviceInfo> list_opencl_devices() {
  std::vector<DeviceInfo> devices;
  for (opencl::Adapter& adapter : opencl::find_adapters()) devices.push_back(std::move(adapter.info));
  return devices;
}

std::unique_ptr<Device> open_opencl_device(size_t index) {
  return std::make_unique<opencl::OpenClDevice>(opencl::find_adapters().at(index));
}

}  // namespace tenun
