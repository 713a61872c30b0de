#pragma once

#include <cstdint>
#include <memory>
#include <string>

/// What Tenun uses of Metal and Foundation, reached through the Objective-C runtime. So it needs neither Apple's SDK
/// nor an Objective-C compiler.
///
/// The result of a message whose selector begins with `alloc`, `init` or `new` belongs to the caller, and goes into an
/// Object. Any other lasts only as long as the innermost AutoreleasePool, unless it is retained.
namespace tenun::metal {

using Id = struct OpaqueObject*;
using Selector = struct OpaqueSelector*;

/// MTLSize
struct Extent {
  uint64_t width;
  uint64_t height;
  uint64_t depth;
};

/// NSOperatingSystemVersion
struct SystemVersion {
  int64_t major_version;
  int64_t minor_version;
  int64_t patch_version;
};

// None returns a struct or a float, for which Intel's Macs would need other functions than objc_msgSend.
#define TENUN_METAL_MESSAGES(X)                                                                                 \
  X(alloc, "alloc", Id())                                                                                       \
  X(init, "init", Id())                                                                                         \
  X(retain, "retain", Id())                                                                                     \
  X(release, "release", void())                                                                                 \
  X(responds_to, "respondsToSelector:", bool(Selector))                                                         \
  X(string_with, "stringWithCString:encoding:", Id(const char*, uint64_t))                                      \
  X(utf8, "UTF8String", const char*())                                                                          \
  X(count, "count", uint64_t())                                                                                 \
  X(object_at, "objectAtIndex:", Id(uint64_t))                                                                  \
  X(description, "localizedDescription", Id())                                                                  \
  X(process_info, "processInfo", Id())                                                                          \
  X(system_version, "operatingSystemVersionString", Id())                                                       \
  X(is_system_at_least, "isOperatingSystemAtLeastVersion:", bool(SystemVersion))                                \
  X(name, "name", Id())                                                                                         \
  X(supports_family, "supportsFamily:", bool(int64_t))                                                          \
  X(has_unified_memory, "hasUnifiedMemory", bool())                                                             \
  X(working_set_bytes, "recommendedMaxWorkingSetSize", uint64_t())                                              \
  X(max_buffer_bytes, "maxBufferLength", uint64_t())                                                            \
  X(max_shared_bytes, "maxThreadgroupMemoryLength", uint64_t())                                                 \
  X(new_queue, "newCommandQueue", Id())                                                                         \
  X(new_buffer, "newBufferWithLength:options:", Id(uint64_t, uint64_t))                                         \
  X(new_buffer_over, "newBufferWithBytesNoCopy:length:options:deallocator:", Id(void*, uint64_t, uint64_t, Id)) \
  X(new_library, "newLibraryWithSource:options:error:", Id(Id, Id, Id*))                                        \
  X(new_pipeline, "newComputePipelineStateWithFunction:error:", Id(Id, Id*))                                    \
  X(set_language_version, "setLanguageVersion:", void(uint64_t))                                                \
  X(set_fast_math, "setFastMathEnabled:", void(bool))                                                           \
  X(set_math_mode, "setMathMode:", void(int64_t))                                                               \
  X(set_math_functions, "setMathFloatingPointFunctions:", void(int64_t))                                        \
  X(new_function, "newFunctionWithName:", Id(Id))                                                               \
  X(max_threads, "maxTotalThreadsPerThreadgroup", uint64_t())                                                   \
  X(simd_width, "threadExecutionWidth", uint64_t())                                                             \
  X(shared_bytes, "staticThreadgroupMemoryLength", uint64_t())                                                  \
  X(contents, "contents", void*())                                                                              \
  X(command_buffer, "commandBuffer", Id())                                                                      \
  X(compute_encoder, "computeCommandEncoderWithDispatchType:", Id(uint64_t))                                    \
  X(commit, "commit", void())                                                                                   \
  X(wait_until_completed, "waitUntilCompleted", void())                                                         \
  X(status, "status", uint64_t())                                                                               \
  X(error, "error", Id())                                                                                       \
  X(set_pipeline, "setComputePipelineState:", void(Id))                                                         \
  X(set_buffer, "setBuffer:offset:atIndex:", void(Id, uint64_t, uint64_t))                                      \
  X(set_bytes, "setBytes:length:atIndex:", void(const void*, uint64_t, uint64_t))                               \
  X(dispatch, "dispatchThreadgroups:threadsPerThreadgroup:", void(Extent, Extent))                              \
  X(memory_barrier, "memoryBarrierWithScope:", void(uint64_t))                                                  \
  X(end_encoding, "endEncoding", void())

template <typename Signature>
struct Message;

/// objc_msgSend passes on whatever is in the registers, so it must be called with the method's exact type.
template <typename Result, typename... Arguments>
struct Message<Result(Arguments...)> {
  Result operator()(Id receiver, Arguments... arguments) const { return send(receiver, selector, arguments...); }

  Result (*send)(Id, Selector, Arguments...) = nullptr;
  Selector selector = nullptr;
};

struct Api {
#define TENUN_DECLARE(name, selector, ...) Message<__VA_ARGS__> name;
  TENUN_METAL_MESSAGES(TENUN_DECLARE)
#undef TENUN_DECLARE

  Id (*find_class)(const char*) = nullptr;
  void* (*push_pool)() = nullptr;
  void (*pop_pool)(void*) = nullptr;
  uint64_t (*page_bytes)() = nullptr;
  Id (*copy_all_devices)() = nullptr;
  Id (*create_default_device)() = nullptr;
  int forks = 0;
};

/// Throws DeviceError on a system without Metal.
const Api& api();

/// Whether Metal was loaded before this process was forked. It must then not be called at all.
bool is_inherited();

/// Every thread that sends a message needs one.
class AutoreleasePool {
 public:
  AutoreleasePool() : token_(api().push_pool()) {}
  ~AutoreleasePool() { api().pop_pool(token_); }
  AutoreleasePool(const AutoreleasePool&) = delete;
  AutoreleasePool& operator=(const AutoreleasePool&) = delete;

 private:
  void* token_;
};

struct Release {
  void operator()(Id object) const;
};

/// One reference. It may be dropped on any thread, and in a forked child.
using Object = std::unique_ptr<OpaqueObject, Release>;

inline Object retained(Id object) { return Object(object == nullptr ? nullptr : api().retain(object)); }

Id make_string(const std::string& characters);
/// Empty for nil.
std::string read_string(Id string);
/// What an NSError says, which may be nil.
std::string read_error(Id error);

}  // namespace tenun::metal
