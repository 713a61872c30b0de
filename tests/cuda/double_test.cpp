// The double notices each kind of mistake that the driver's tests rely on it for.

#include <cstring>

#include "fixture.h"

namespace tenun::cuda {
namespace {

class Double : public OnTheDouble {
 protected:
  void SetUp() override {
    OnTheDouble::SetUp();
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxPushCurrent_v2(context);
    cuStreamCreate(&stream, 0);
    cuMemAlloc_v2(&address, 16);
    cuMemHostAlloc(&pinned, 32, 0);
  }

  void TearDown() override {
    cuStreamSynchronize(stream);
    if (module != nullptr) cuModuleUnload(module);
    cuMemFreeHost(pinned);
    cuMemFree_v2(address);
    cuStreamDestroy_v2(stream);
    cuCtxPopCurrent_v2(&context);
    cuDevicePrimaryCtxRelease_v2(0);
    OnTheDouble::TearDown();
  }

  static void expect_broken(Result result, const char* rule) {
    EXPECT_NE(result, Result::Success);
    EXPECT_THAT(std::exchange(control().violations, {}), testing::ElementsAre(testing::HasSubstr(rule)));
  }

  /// An entry for two threads, in which %p is the parameter.
  Result assemble(const std::string& body) {
    std::string ptx =
        ".version 7.8\n.target sm_90\n.entry k(.param .u64 k0) .reqntid 2 { ld.param.u64 %p, [k0];" + body + "ret; }";
    LinkHandle link = nullptr;
    cuLinkCreate_v2(0, nullptr, nullptr, &link);
    const Result result = cuLinkAddData_v2(link, kJitInputPtx, ptx.data(), ptx.size() + 1, "", 0, nullptr, nullptr);
    if (result == Result::Success) {
      void* cubin = nullptr;
      size_t bytes = 0;
      cuLinkComplete(link, &cubin, &bytes);
      cuModuleLoadData(&module, cubin);
      cuModuleGetFunction(&function, module, "k");
    }
    cuLinkDestroy(link);
    return result;
  }

  Result launch(unsigned height, unsigned threads, void* parameter) {
    return cuLaunchKernel(function, 1, height, 1, threads, 1, 1, 0, stream, &parameter, nullptr);
  }

  Result outcome(const std::string& body) {
    assemble(body);
    EXPECT_EQ(launch(1, 2, &address), Result::Success);
    return cuStreamSynchronize(stream);
  }

  ContextHandle context = nullptr;
  StreamHandle stream = nullptr;
  ModuleHandle module = nullptr;
  FunctionHandle function = nullptr;
  Address address = 0;
  void* pinned = nullptr;
};

TEST_F(Double, WantsAContextAndLiveHandles) {
  cuCtxPopCurrent_v2(&context);
  expect_broken(cuStreamSynchronize(stream), "context must be current");
  cuCtxPushCurrent_v2(context);
  EventHandle event = nullptr;
  cuEventCreate(&event, 0);
  cuEventDestroy_v2(event);
  expect_broken(cuEventRecord(event, stream), "alive");
}

TEST_F(Double, BoundsCopies) {
  expect_broken(cuMemcpyHtoDAsync_v2(address + 1, pinned, 16, stream), "within its allocation");
  expect_broken(cuMemcpyDtoHAsync_v2(static_cast<char*>(pinned) + 17, address, 16, stream), "pinned allocation");
  expect_broken(cuMemcpyDtoDAsync_v2(address + 4, address, 8, stream), "overlap");
}

TEST_F(Double, WorksLateAndWatchesWhatPendingWorkUses) {
  cuMemcpyHtoDAsync_v2(address, pinned, 16, stream);
  expect_broken(cuMemFreeHost(pinned), "pending");
  expect_broken(cuMemFree_v2(address), "pending");
  std::memset(pinned, 1, 1);
  expect_broken(cuStreamSynchronize(stream), "must not change");
  int word = 0;
  cuMemcpyDtoHAsync_v2(&word, address, sizeof(word), stream);
  EXPECT_EQ(word, 0);
  cuStreamSynchronize(stream);
  EXPECT_EQ(word, -1);
}

TEST_F(Double, ChecksLaunches) {
  assemble("");
  expect_broken(launch(65536, 2, &address), "limits");
  expect_broken(launch(1, 3, &address), "requires");
  expect_broken(launch(1, 2, nullptr), "parameter");
  launch(1, 2, &address);
  expect_broken(cuModuleUnload(module), "pending");
}

TEST_F(Double, RefusesInexactFloats) {
  for (const char* body : {"add.f32 %a, %a, %a;", "div.approx.f32 %a, %a, %a;", "sqrt.rn.ftz.f32 %a, %a;"}) {
    EXPECT_EQ(assemble(body), kInvalidPtx) << body;
  }
}

TEST_F(Double, FaultsOutOfBounds) { EXPECT_EQ(outcome("ld.global.u32 %a, [%p+16];"), kIllegalAddress); }
TEST_F(Double, FaultsOnAMisalignedVector) { EXPECT_EQ(outcome("ld.global.v2.u32 {%a, %b}, [%p+4];"), kIllegalAddress); }
TEST_F(Double, FaultsOnABarrierThatAThreadMisses) {
  EXPECT_EQ(outcome("setp.eq.u32 %q, %tid.x, 0; @%q bra END; bar.sync 0; END:"), kIllegalAddress);
}

}  // namespace
}  // namespace tenun::cuda
