#pragma once

#include "compiler.h"
#include "runtime.h"

namespace tenun::metal {

inline constexpr uint64_t kMaxThreadgroupBytes = 32 << 10;

struct DeviceObject : Instance {
  static constexpr std::string_view kClass = "MTLDevice";
  FakeGpu gpu;
};

struct BufferObject : Instance {
  static constexpr std::string_view kClass = "MTLBuffer";
  Reference device;
  std::shared_ptr<std::byte> bytes;
  size_t length = 0;
  bool is_private = false;
};

struct PipelineObject : Instance {
  static constexpr std::string_view kClass = "MTLComputePipelineState";
  Reference device;
  std::shared_ptr<const CompiledFunction> function;
  uint64_t max_threads = 0;
};

}  // namespace tenun::metal
