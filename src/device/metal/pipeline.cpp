#include "device/metal/pipeline.h"

#include <utility>

#include "platform/error.h"

namespace tenun::metal {
namespace {

constexpr int64_t kSafeMath = 0;
constexpr int64_t kPreciseFunctions = 1;

constexpr uint64_t language_version(uint64_t high, uint64_t low) { return high << 16 | low; }

Object compile_options(const Gpu& gpu) {
  Object options(api().init(api().alloc(api().find_class("MTLCompileOptions"))));
  api().set_language_version(options.get(), gpu.traits.has_bfloat ? language_version(3, 1) : language_version(2, 3));
  // macOS 15 splits the old switch in two.
  if (api().responds_to(options.get(), api().set_math_mode.selector)) {
    api().set_math_mode(options.get(), kSafeMath);
    api().set_math_functions(options.get(), kPreciseFunctions);
  } else {
    api().set_fast_math(options.get(), false);
  }
  return options;
}

}  // namespace

Pipeline build_pipeline(const Gpu& gpu, const std::string& source, const std::string& name, int64_t threads) {
  const AutoreleasePool pool;
  Id error = nullptr;  // Warnings come this way too, so only a missing result is a failure.
  const auto require = [&](Id made) {
    if (made == nullptr) throw DeviceError("Metal could not compile the kernel {}: {}", name, read_error(error));
    return Object(made);
  };
  Id device = gpu.device.get();
  const Object library = require(api().new_library(device, make_string(source), compile_options(gpu).get(), &error));
  const Object function = require(api().new_function(library.get(), make_string(name)));
  Object state = require(api().new_pipeline(device, function.get(), &error));

  // Outside a debugger, Metal reports no dispatch that breaks these limits.
  if (const uint64_t most = api().max_threads(state.get()); std::cmp_less(most, threads))
    throw DeviceError("the kernel {} has {} threads, but Metal allows it {}", name, threads, most);
  if (const uint64_t bytes = api().shared_bytes(state.get()); std::cmp_greater(bytes, gpu.traits.shared_bytes))
    throw DeviceError("the kernel {} shares {} bytes, but Metal allows {}", name, bytes, gpu.traits.shared_bytes);
  return {std::move(state), threads};
}

}  // namespace tenun::metal
