#include <algorithm>

#include "devices.h"

namespace tenun::metal {
namespace {

struct Options : Instance {
  static constexpr std::string_view kClass = "MTLCompileOptions";
  bool is_initialised = false;
  bool has_fast_arithmetic = true;
  bool has_fast_functions = true;
  int version = 0;  ///< As in __METAL_VERSION__.
};

struct LibraryObject : Instance {
  static constexpr std::string_view kClass = "MTLLibrary";
  std::shared_ptr<const CompiledFunction> function;
};

struct FunctionObject : Instance {
  static constexpr std::string_view kClass = "MTLFunction";
  std::shared_ptr<const CompiledFunction> function;
};

Options& options_of(Id object) {
  require(as<Options>(object).is_initialised, "comes before init");
  return as<Options>(object);
}

Id alloc_options(Id /*class*/) { return owned(Options()); }

Id init_options(Id self) {
  as<Options>(self).is_initialised = true;
  return self;
}

void set_version(Id self, uint64_t version) {
  const std::map<uint64_t, int64_t> first_macos = {{131075, 11}, {131076, 12}, {196608, 13}, {196609, 14}};
  require(first_macos.contains(version) && first_macos.at(version) <= control().macos,
          "names no version of this system");
  options_of(self).version = static_cast<int>(100 * (version >> 16) + 10 * (version & 0xffff));
}

void set_fast_math(Id self, bool is_fast) {
  options_of(self).has_fast_arithmetic = is_fast;
  options_of(self).has_fast_functions = is_fast;
}

void set_math_mode(Id self, int64_t mode) { options_of(self).has_fast_arithmetic = mode != 0; }
void set_math_functions(Id self, int64_t functions) { options_of(self).has_fast_functions = functions != 1; }

Id refuse(Id* error, std::string reason) {
  if (error != nullptr) *error = new_error(std::move(reason));
  return nullptr;
}

Id new_library(Id /*self*/, Id source, Id options, Id* error) {
  const Options chosen = options_of(options);
  require(!chosen.has_fast_arithmetic && !chosen.has_fast_functions, "has fast math, which is on by default");
  require(chosen.version != 0, "leaves the language's version to the SDK that the program was built with");
  const std::string characters = as<String>(source).characters;
  LibraryObject library;
  std::string diagnostics;
  global_lock().unlock();
  library.function = compile_function(characters, chosen.version, diagnostics);
  global_lock().lock();
  if (!library.function) return refuse(error, diagnostics);
  if (error != nullptr) *error = new_error("Compilation succeeded with a warning");
  return owned(std::move(library));
}

Id new_function(Id self, Id name) {
  FunctionObject function;
  function.function = as<LibraryObject>(self).function;
  return function.function->name == as<String>(name).characters ? owned(std::move(function)) : nullptr;
}

Id new_pipeline(Id self, Id function, Id* error) {
  constexpr uint64_t kDeviceThreads = 1024;
  PipelineObject pipeline;
  pipeline.device = hold(self);
  pipeline.function = as<FunctionObject>(function).function;
  const CompiledFunction& compiled = *pipeline.function;
  if (compiled.max_threads > kDeviceThreads) return refuse(error, "the threadgroup is too large for the device");
  if (compiled.has_matrices && !as<DeviceObject>(self).gpu.is_apple_silicon)
    return refuse(error, "the device has no SIMD-group matrices");
  // Without the attribute, registers may leave room for a single SIMD-group.
  pipeline.max_threads = compiled.max_threads == 0 ? as<DeviceObject>(self).gpu.simd_width : compiled.max_threads;
  if (const uint64_t most = control().pipeline_threads) pipeline.max_threads = std::min(pipeline.max_threads, most);
  return owned(std::move(pipeline));
}

uint64_t max_threads(Id self) { return as<PipelineObject>(self).max_threads; }
uint64_t simd_width(Id self) { return as<DeviceObject>(as<PipelineObject>(self).device.get()).gpu.simd_width; }
uint64_t shared_bytes(Id self) { return as<PipelineObject>(self).function->shared.size(); }

}  // namespace

void define_pipelines() {
  define("+MTLCompileOptions", "alloc", alloc_options);
  define("MTLCompileOptions", "init", init_options);
  define("MTLCompileOptions", "setLanguageVersion:", set_version);
  define("MTLCompileOptions", "setFastMathEnabled:", set_fast_math);
  define("MTLCompileOptions", "setMathMode:", set_math_mode, 15);
  define("MTLCompileOptions", "setMathFloatingPointFunctions:", set_math_functions, 15);
  define("MTLDevice", "newLibraryWithSource:options:error:", new_library);
  define("MTLLibrary", "newFunctionWithName:", new_function);
  define("MTLDevice", "newComputePipelineStateWithFunction:error:", new_pipeline);
  define("MTLComputePipelineState", "maxTotalThreadsPerThreadgroup", max_threads);
  define("MTLComputePipelineState", "threadExecutionWidth", simd_width);
  define("MTLComputePipelineState", "staticThreadgroupMemoryLength", shared_bytes);
}

}  // namespace tenun::metal
