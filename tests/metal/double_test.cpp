// The double must notice what would go wrong on a Mac, or the other tests show nothing.

#include "device/metal/queue.h"
#include "fixture.h"
#include "platform/error.h"

namespace tenun::metal {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using testing::ThrowsMessage;

class MetalDouble : public OnTheDouble {
 protected:
  static void expect_violation(const char* words) {
    EXPECT_THAT(std::exchange(control().violations, {}), ElementsAre(HasSubstr(words)));
  }

  static Pipeline build(const Gpu& gpu, std::string_view statements) {
    constexpr std::string_view kFrame = R"(#include <metal_stdlib>
using namespace metal;
[[max_total_threads_per_threadgroup(64)]]
kernel void test(device float* out [[buffer(0)]], uint lane [[thread_index_in_simdgroup]],
                 uint subgroup [[simdgroup_index_in_threadgroup]]) {{
  threadgroup float shared[64];
  {}
}}
)";
    return build_pipeline(gpu, text(kFrame, statements), "test", 64);
  }

  /// Gives the first element that two SIMD-groups leave in a buffer.
  static float run_statements(std::string_view statements) {
    const AutoreleasePool pool;
    const Gpu gpu = std::move(find_gpus().front());
    Queue queue(gpu);
    const Object buffer(api().new_buffer(gpu.device.get(), 256, 0));
    queue.bind(buffer.get(), 0, 0);
    queue.dispatch(build(gpu, statements), 1);
    try {
      queue.wait(1);
    } catch (const DeviceError&) {
      return NAN;
    }
    return *static_cast<float*>(api().contents(buffer.get()));
  }
};

TEST_F(MetalDouble, CountsReferences) {
  Id string = nullptr;
  {
    const AutoreleasePool pool;
    string = make_string("kept");
    api().release(string);
    expect_violation("does not own");
    api().retain(string);
  }
  EXPECT_THAT(live_objects(), ElementsAre(Pair("NSString", 1)));
  api().utf8(string);
  expect_violation("no autorelease pool");
  const AutoreleasePool pool;
  api().release(string);
  api().utf8(string);
  expect_violation("deallocated");
}

TEST_F(MetalDouble, KnowsWhichClassAndSystemHaveASelector) {
  const AutoreleasePool pool;
  api().commit(make_string(""));
  expect_violation("NSString does not recognise it");
  control().macos = 14;
  const Object options(api().init(api().alloc(api().find_class("MTLCompileOptions"))));
  api().set_math_mode(options.get(), 0);
  expect_violation("does not recognise it");
  api().new_library(find_gpus().front().device.get(), make_string(""), options.get(), nullptr);
  expect_violation("fast math");
}

TEST_F(MetalDouble, KeepsTheOrderOfACommandBuffersLife) {
  {
    const AutoreleasePool pool;
    const Object queue(api().new_queue(find_gpus().front().device.get()));
    Id commands = api().command_buffer(queue.get());
    api().wait_until_completed(commands);
    expect_violation("would never return");
    Id encoder = api().compute_encoder(commands, 0);
    api().commit(commands);
    expect_violation("before the encoder's end");
    api().dispatch(encoder, {}, {});
    expect_violation("before any pipeline");
  }
  expect_violation("without endEncoding");
}

TEST_F(MetalDouble, RejectsWhatTheLanguageLacks) {
  const Gpu gpu = std::move(find_gpus().front());
  for (const auto& [statement, words] : {std::pair("double wide = 1;", "poisoned"),
                                         {"threadgroup float* wrong = out;", "cannot initialize"},
                                         {"*reinterpret_cast<float4*>(out) = 0;", "not allowed"},
                                         {"out[0] = max(1u, 1ul);", "ambiguous"},
                                         {"out[0] = as_type<float>(1ul);", "size"}}) {
    const char* const source = statement;
    EXPECT_THAT([&] { build(gpu, source); }, ThrowsMessage<DeviceError>(HasSubstr(words))) << source;
  }
}

TEST_F(MetalDouble, CatchesUndefinedBehaviourAsItRuns) {
  for (const auto& [statement, words] :
       {std::pair("out[0] = int(lane) + 2147483647;", "undefined"),
        {"*reinterpret_cast<device float2*>(out + 1) = 0;", "alignment"},
        {"if (subgroup == 0) threadgroup_barrier(mem_flags::mem_threadgroup);", "diverge at a barrier"},
        {"if (lane < 16) out[0] = simd_shuffle_xor(1.0f, 1);", "SIMD-group diverge"}}) {
    run_statements(statement);
    expect_violation(words);
  }
}

TEST_F(MetalDouble, ShowsAMissingBarrierAndFlushesSubnormals) {
  constexpr std::string_view kPassing = "if (subgroup == 0) shared[0] = 3; {}; if (subgroup == 1) out[0] = shared[0];";
  EXPECT_EQ(run_statements(text(kPassing, "threadgroup_barrier(mem_flags::mem_threadgroup)")), 3);
  EXPECT_NE(run_statements(text(kPassing, "simd_shuffle_xor(lane, 1)")), 3);
#ifdef __SSE__
  EXPECT_EQ(run_statements("float least = as_type<float>(lane + 1); out[0] = least + least;"), 0);
#endif
}

}  // namespace
}  // namespace tenun::metal
