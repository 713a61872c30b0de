#include "device/cuda/api.h"

#include "platform/error.h"
#include "platform/library.h"

namespace tenun::cuda {
namespace {

const Api& functions() {
  static const Api found = [] {
    const Library library({"libcuda.so.1", "nvcuda.dll"},
                          "If this machine has an NVIDIA GPU, install NVIDIA's driver.");
    Api table = {};
#define TENUN_CUDA_FIND(name, symbol, ...) library.find(table.name, #symbol);
    TENUN_CUDA_FUNCTIONS(TENUN_CUDA_FIND)
#undef TENUN_CUDA_FIND
    return table;
  }();
  return found;
}

}  // namespace

const Api& api() {
  static const Result started = functions().initialize(0);
  if (started != Result::Success) {
    throw DeviceError("{}. Check that nvidia-smi shows the GPU, and that CUDA_VISIBLE_DEVICES does not hide it.",
                      describe(started, "start"));
  }
  return functions();
}

std::string describe(Result result, std::string_view action) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (functions().error_name(result, &name) != Result::Success ||
      functions().error_text(result, &meaning) != Result::Success) {
    return text("CUDA failed to {}: error {}", action, static_cast<int>(result));
  }
  return text("CUDA failed to {}: {} ({})", action, meaning, name);
}

void check(Result result, std::string_view action) {
  if (result == Result::OutOfMemory) throw OutOfMemoryError("{}", describe(result, action));
  if (result != Result::Success) throw DeviceError("{}", describe(result, action));
}

}  // namespace tenun::cuda
