#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

/// The part of NVIDIA's driver API that Tenun calls, as drivers have exported it since CUDA 11.4.
namespace tenun::cuda {

enum class Result : int { Success = 0, OutOfMemory = 2 };

enum class Attribute : int {
  MostBlockThreads = 1,
  MostGridWidth = 5,
  MostGridHeight = 6,
  MostBlockSharedBytes = 8,
  Kilohertz = 13,
  Multiprocessors = 16,
  MemoryKilohertz = 36,
  MemoryBusBits = 37,
  Level2Bytes = 38,
  MostMultiprocessorThreads = 39,
  CapabilityMajor = 75,
  CapabilityMinor = 76,
};

enum class JitOption : int { ErrorLog = 5, ErrorLogBytes = 6 };

inline constexpr int kJitInputPtx = 1;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventWithoutTiming = 2;

using Address = uint64_t;
using ContextHandle = struct OpaqueContext*;
using StreamHandle = struct OpaqueStream*;
using EventHandle = struct OpaqueEvent*;
using LinkHandle = struct OpaqueLink*;
using ModuleHandle = struct OpaqueModule*;
using FunctionHandle = struct OpaqueFunction*;
using GraphHandle = struct OpaqueGraph*;
using NodeHandle = struct OpaqueNode*;
using ExecutableHandle = struct OpaqueExecutable*;

/// A kernel node of a graph, in its first version.
struct Launch {
  FunctionHandle function = nullptr;
  unsigned grid[3] = {1, 1, 1};
  unsigned block[3] = {1, 1, 1};
  unsigned dynamic_shared_bytes = 0;
  void** parameters = nullptr;
  void** extra = nullptr;
};

// clang-format off
/// Each function's name here, its exported symbol, and its parameters.
#define TENUN_CUDA_FUNCTIONS(F) \
  F(initialize, cuInit, unsigned flags) \
  F(error_name, cuGetErrorName, Result result, const char** name) \
  F(error_text, cuGetErrorString, Result result, const char** text) \
  F(driver_version, cuDriverGetVersion, int* version) \
  F(device_count, cuDeviceGetCount, int* count) \
  F(device_at, cuDeviceGet, int* device, int ordinal) \
  F(device_name, cuDeviceGetName, char* name, int room, int device) \
  F(device_bytes, cuDeviceTotalMem_v2, size_t* bytes, int device) \
  F(device_attribute, cuDeviceGetAttribute, int* value, Attribute attribute, int device) \
  F(retain_context, cuDevicePrimaryCtxRetain, ContextHandle* context, int device) \
  F(release_context, cuDevicePrimaryCtxRelease_v2, int device) \
  F(push_context, cuCtxPushCurrent_v2, ContextHandle context) \
  F(pop_context, cuCtxPopCurrent_v2, ContextHandle* context) \
  F(create_stream, cuStreamCreate, StreamHandle* stream, unsigned flags) \
  F(await_stream, cuStreamSynchronize, StreamHandle stream) \
  F(destroy_stream, cuStreamDestroy_v2, StreamHandle stream) \
  F(create_event, cuEventCreate, EventHandle* event, unsigned flags) \
  F(record_event, cuEventRecord, EventHandle event, StreamHandle stream) \
  F(await_event, cuEventSynchronize, EventHandle event) \
  F(destroy_event, cuEventDestroy_v2, EventHandle event) \
  F(allocate, cuMemAlloc_v2, Address* address, size_t bytes) \
  F(free, cuMemFree_v2, Address address) \
  F(allocate_pinned, cuMemHostAlloc, void** memory, size_t bytes, unsigned flags) \
  F(free_pinned, cuMemFreeHost, void* memory) \
  F(upload, cuMemcpyHtoDAsync_v2, Address to, const void* from, size_t bytes, StreamHandle stream) \
  F(download, cuMemcpyDtoHAsync_v2, void* to, Address from, size_t bytes, StreamHandle stream) \
  F(copy, cuMemcpyDtoDAsync_v2, Address to, Address from, size_t bytes, StreamHandle stream) \
  F(create_link, cuLinkCreate_v2, unsigned options, JitOption* keys, void** values, LinkHandle* link) \
  F(add_to_link, cuLinkAddData_v2, LinkHandle link, int kind, void* data, size_t bytes, const char* name, \
    unsigned options, JitOption* keys, void** values) \
  F(complete_link, cuLinkComplete, LinkHandle link, void** cubin, size_t* bytes) \
  F(destroy_link, cuLinkDestroy, LinkHandle link) \
  F(load_module, cuModuleLoadData, ModuleHandle* module, const void* image) \
  F(find_function, cuModuleGetFunction, FunctionHandle* function, ModuleHandle module, const char* name) \
  F(unload_module, cuModuleUnload, ModuleHandle module) \
  F(launch, cuLaunchKernel, FunctionHandle function, unsigned grid_x, unsigned grid_y, unsigned grid_z, \
    unsigned block_x, unsigned block_y, unsigned block_z, unsigned dynamic_shared_bytes, StreamHandle stream, \
    void** parameters, void** extra) \
  F(create_graph, cuGraphCreate, GraphHandle* graph, unsigned flags) \
  F(add_node, cuGraphAddKernelNode, NodeHandle* node, GraphHandle graph, const NodeHandle* dependencies, \
    size_t count, const Launch* launch) \
  F(destroy_graph, cuGraphDestroy, GraphHandle graph) \
  F(instantiate, cuGraphInstantiateWithFlags, ExecutableHandle* executable, GraphHandle graph, uint64_t flags) \
  F(update_node, cuGraphExecKernelNodeSetParams, ExecutableHandle executable, NodeHandle node, const Launch* launch) \
  F(launch_graph, cuGraphLaunch, ExecutableHandle executable, StreamHandle stream) \
  F(destroy_executable, cuGraphExecDestroy, ExecutableHandle executable)
// clang-format on

struct Api {
#define TENUN_CUDA_MEMBER(name, symbol, ...) Result (*name)(__VA_ARGS__);
  TENUN_CUDA_FUNCTIONS(TENUN_CUDA_MEMBER)
#undef TENUN_CUDA_MEMBER
};

/// The driver, loaded and initialised. Throws DeviceError if there is none that works.
const Api& api();

/// "CUDA failed to `action`: out of memory (CUDA_ERROR_OUT_OF_MEMORY)"
std::string describe(Result result, std::string_view action);

/// Throws OutOfMemoryError or DeviceError unless the result is a success.
void check(Result result, std::string_view action);

}  // namespace tenun::cuda
