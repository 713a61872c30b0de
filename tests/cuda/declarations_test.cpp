// Where NVIDIA's toolkit is installed, this compiles only if Tenun's declarations agree with its header.

#if __has_include(<cuda.h>)
#include <cuda.h>

#include <string_view>
#include <type_traits>

#include "device/cuda/api.h"

namespace tenun::cuda {
namespace {

template <typename Ours, typename Theirs>
constexpr bool passes_alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using OurTarget = std::remove_pointer_t<Ours>;
    using TheirTarget = std::remove_pointer_t<Theirs>;
    if constexpr (std::is_scalar_v<OurTarget> && std::is_scalar_v<TheirTarget>) {
      return passes_alike<OurTarget, TheirTarget>();
    }
    return std::is_scalar_v<OurTarget> == std::is_scalar_v<TheirTarget>;
  } else {
    return !std::is_pointer_v<Ours> && !std::is_pointer_v<Theirs> && sizeof(Ours) == sizeof(Theirs);
  }
}

template <typename Ours, typename Theirs>
constexpr bool kAgree = false;
template <typename... Ours, typename... Theirs>
constexpr bool kAgree<Result(Ours...), CUresult(Theirs...)> =
    std::conjunction_v<std::bool_constant<passes_alike<Ours, Theirs>()>...>;

/// The header redefines a name whose symbol has been superseded.
constexpr bool is_right_version(std::string_view symbol, std::string_view redefined) {
  return symbol == redefined || symbol == "cuGraphAddKernelNode" || symbol == "cuGraphExecKernelNodeSetParams";
}

#define TENUN_QUOTE(symbol) #symbol
#define TENUN_CHECK(name, symbol, ...)                          \
  static_assert(kAgree<Result(__VA_ARGS__), decltype(symbol)>); \
  static_assert(is_right_version(#symbol, TENUN_QUOTE(symbol)));
TENUN_CUDA_FUNCTIONS(TENUN_CHECK)

using Node = CUDA_KERNEL_NODE_PARAMS_v1;
static_assert(sizeof(Launch) == sizeof(Node) && offsetof(Launch, function) == offsetof(Node, func) &&
              offsetof(Launch, grid) == offsetof(Node, gridDimX) &&
              offsetof(Launch, block) == offsetof(Node, blockDimX) &&
              offsetof(Launch, dynamic_shared_bytes) == offsetof(Node, sharedMemBytes) &&
              offsetof(Launch, parameters) == offsetof(Node, kernelParams));

constexpr bool same(auto ours, auto theirs) { return static_cast<int>(ours) == static_cast<int>(theirs); }
static_assert(same(Result::Success, CUDA_SUCCESS));
static_assert(same(Result::OutOfMemory, CUDA_ERROR_OUT_OF_MEMORY));
static_assert(same(Attribute::MostBlockThreads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
static_assert(same(Attribute::MostGridWidth, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X));
static_assert(same(Attribute::MostGridHeight, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y));
static_assert(same(Attribute::MostBlockSharedBytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK));
static_assert(same(Attribute::Kilohertz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE));
static_assert(same(Attribute::MemoryKilohertz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE));
static_assert(same(Attribute::MemoryBusBits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH));
static_assert(same(Attribute::Multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
static_assert(same(Attribute::Level2Bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE));
static_assert(same(Attribute::MostMultiprocessorThreads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR));
static_assert(same(Attribute::CapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
static_assert(same(Attribute::CapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
static_assert(same(JitOption::ErrorLog, CU_JIT_ERROR_LOG_BUFFER));
static_assert(same(JitOption::ErrorLogBytes, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES));
static_assert(same(kJitInputPtx, CU_JIT_INPUT_PTX));
static_assert(same(kStreamNonBlocking, CU_STREAM_NON_BLOCKING));
static_assert(same(kEventWithoutTiming, CU_EVENT_DISABLE_TIMING));

}  // namespace
}  // namespace tenun::cuda
#endif
