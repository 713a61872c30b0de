#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "fixture.h"
#include "platform/error.h"

namespace tenun::cuda {
namespace {

using kernel::Space;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class CudaDriver : public OnTheDouble {
 protected:
  /// Each task computes one element of `input * factor + 1`.
  static kernel::Kernel scaling(int64_t tasks, double factor) {
    kernel::Builder b({.group_threads = 256}, DType::I32);
    const int in = b.add_array({Space::Input});
    const int out = b.add_array({Space::Output});
    const kernel::Value value = b.load(in, b.task(), 1);
    b.store(out, b.task(), value * literal(value, factor) + literal(value, 1));
    return b.finish(tasks);
  }

  /// Makes `6 * x + 4` of x, in two steps whose order matters.
  struct Chain {
    std::unique_ptr<Sequence> sequence;
    std::shared_ptr<Buffer> between;

    void launch(const std::shared_ptr<Buffer>& from, const std::shared_ptr<Buffer>& to) const {
      sequence->launch(std::vector<BufferView>{{from.get()}, {between.get()}, {between.get()}, {to.get()}});
    }
  };
  Chain chain() { return {device().record(std::array{load(scaling(2, 2)), load(scaling(2, 3))}), upload({0, 0})}; }

  static int calls(const char* symbol) { return control().calls[symbol]; }
};

TEST_F(CudaDriver, ListsTheGpuWithoutOpeningIt) {
  control().capability = 75;
  const std::vector<DeviceInfo> found = std::ranges::find(drivers(), "cuda", &Driver::name)->list();
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(found[0].description, "Test double");
  EXPECT_EQ(found[0].driver, "CUDA 13.0, sm_75");
  EXPECT_EQ(found[0].memory_bytes, control().memory_bytes);
  EXPECT_EQ(found[0].target.threads, 4096);
  EXPECT_EQ(found[0].target.shared_bytes, 48 << 10);
  EXPECT_EQ(found[0].target.matmul_instructions, std::vector{half_mma(DType::F16)});
  EXPECT_EQ(calls("cuDevicePrimaryCtxRetain"), 0);
}

TEST_F(CudaDriver, RunsOnEveryGenerationAndKeepsTheirBinariesApart) {
  std::set<std::string> fingerprints;
  for (const int capability : {50, 61, 70, 75, 87, 89, 90, 120, 150}) {
    control().capability = capability;
    EXPECT_THAT(run(scaling(2, 2), {1, 2}, 2), ElementsAre(3, 5));
    EXPECT_TRUE(fingerprints.insert(device().fingerprint()).second);
    close();
  }
  control().capability = 35;
  EXPECT_THAT([&] { device(); }, ThrowsMessage<DeviceError>(HasSubstr("compute capability 3.5")));
}

TEST_F(CudaDriver, SharesThePrimaryContextAndLeavesItCurrent) {
  api();
  ContextHandle context = nullptr;
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxPushCurrent_v2(context);
  EXPECT_THAT(run(scaling(1, 2), {1}, 1), ElementsAre(3));
  close();
  EXPECT_EQ(context_depth(), 1);
  EXPECT_EQ(live_objects(), 1);
  cuCtxPopCurrent_v2(&context);
  cuDevicePrimaryCtxRelease_v2(0);
}

TEST_F(CudaDriver, AFailedOpeningLeavesNothingBehind) {
  for (const char* symbol : {"cuDevicePrimaryCtxRetain", "cuStreamCreate", "cuMemHostAlloc", "cuEventCreate"}) {
    control().failures[symbol] = Result::OutOfMemory;
    EXPECT_THROW(device(), OutOfMemoryError) << symbol;
    EXPECT_EQ(live_objects(), 0) << symbol;
  }
}

TEST_F(CudaDriver, UploadsOwnTheirSourceAndDoNotWait) {
  std::vector<std::shared_ptr<Buffer>> buffers;
  buffers.reserve(10'000);
  for (int number = 0; number < 10'000; ++number) buffers.push_back(upload(counting(3, number)));
  EXPECT_EQ(control().waits, 0);
  for (const int number : {0, 8191, 8192, 9999}) EXPECT_EQ(download(buffers[number]), counting(3, number));
}

TEST_F(CudaDriver, UploadsGoRoundTheRing) {
  const Floats elements = counting(10'000'001);
  const auto small = upload({7});
  const auto large = upload(elements);
  EXPECT_TRUE(download(large) == elements);
  EXPECT_THAT(download(small), ElementsAre(7));
}

TEST_F(CudaDriver, CopiesRangesAndNothing) {
  const auto from = upload({1, 2, 3});
  const auto to = upload({0, 0, 0});
  device().copy({to.get(), 4}, {from.get()}, 8);
  const auto empty = upload({});
  device().copy({empty.get()}, {from.get()}, 0);
  EXPECT_THAT(download(empty), ElementsAre());
  EXPECT_THAT(download(to), ElementsAre(0, 1, 2));
}

TEST_F(CudaDriver, ReplaysASequenceAsOneGraphAndUpdatesWhatMoved) {
  const Chain steps = chain();
  const auto input = upload({1, 2});
  const std::array outputs = {upload({0, 0}), upload({0, 0}), upload({0, 0}), upload({0, 0})};
  steps.launch(input, outputs[0]);
  EXPECT_EQ(calls("cuGraphCreate"), 0);
  steps.launch(input, outputs[1]);
  steps.launch(input, outputs[1]);
  EXPECT_EQ(calls("cuGraphExecKernelNodeSetParams"), 0);
  steps.launch(input, outputs[2]);
  EXPECT_EQ(calls("cuGraphExecKernelNodeSetParams"), 1);
  steps.launch(outputs[2], outputs[3]);
  EXPECT_EQ(calls("cuLaunchKernel"), 2);
  EXPECT_EQ(calls("cuGraphInstantiateWithFlags"), 1);
  EXPECT_EQ(calls("cuGraphLaunch"), 4);
  EXPECT_EQ(control().waits, 0);
  for (const int number : {0, 1, 2}) EXPECT_THAT(download(outputs[number]), ElementsAre(10, 16));
  EXPECT_THAT(download(outputs[3]), ElementsAre(64, 100));
}

TEST_F(CudaDriver, DoesWithoutAGraphThatFindsNoRoom) {
  for (const char* symbol : {"cuGraphCreate", "cuGraphAddKernelNode", "cuGraphInstantiateWithFlags"}) {
    control().failures[symbol] = Result::OutOfMemory;
    const Chain steps = chain();
    const auto value = upload({0, 1});
    for (int run = 0; run < 3; ++run) steps.launch(value, value);
    EXPECT_THAT(download(value), ElementsAre(172, 388)) << symbol;
  }
  EXPECT_EQ(calls("cuGraphLaunch"), 0);
}

TEST_F(CudaDriver, FoldsTasksIntoTheGrid) {
  control().grid_width = 4;
  control().grid_height = 3;
  for (const int tasks : {0, 4, 5, 11, 12}) {
    Floats expected = counting(tasks, 1);
    expected.resize(13);
    EXPECT_EQ(run(scaling(tasks, 1), counting(13), 13), expected);
  }
  EXPECT_THAT([&] { load(scaling(13, 1)); }, ThrowsMessage<DeviceError>(HasSubstr("13 tasks")));
}

TEST_F(CudaDriver, AnythingMayBeDestroyedWhileItsWorkIsPending) {
  auto value = upload({0, 1});
  {
    const Chain steps = chain();
    for (int run = 0; run < 2; ++run) steps.launch(value, value);
  }
  const auto once = load(scaling(2, 2));
  device().record(std::array{once})->launch(std::vector<BufferView>{{value.get()}, {upload({0, 0}).get()}});
  close();
  EXPECT_GT(live_objects(), 0);
  std::thread([&] { value.reset(); }).join();
  EXPECT_EQ(live_objects(), 0);
}

TEST_F(CudaDriver, CompilesOnManyThreads) {
  Device& gpu = device();
  std::array<std::string, 4> binaries;
  std::vector<std::thread> threads;
  threads.reserve(binaries.size());
  for (std::string& binary : binaries) threads.emplace_back([&] { binary = gpu.compile(scaling(1, 2), "same"); });
  for (std::thread& thread : threads) thread.join();
  EXPECT_THAT(binaries, testing::Each(gpu.compile(scaling(1, 2), "same")));
}

TEST_F(CudaDriver, RunningOutOfMemoryCanBeCaught) {
  control().memory_bytes = 80'000;
  control().foreign_bytes = 70'000;
  upload(Floats(1200));  // It goes to the pool, with its copy pending, and must make way.
  const auto held = upload(counting(1500));
  EXPECT_THAT([&] { device().memory().allocate(5000); },
              ThrowsMessage<OutOfMemoryError>(AllOf(HasSubstr("5000"), HasSubstr("6000"), HasSubstr("80000"))));
  for (const char* symbol : {"cuModuleLoadData", "cuModuleGetFunction"}) {
    control().failures[symbol] = Result::OutOfMemory;
    EXPECT_THROW(load(scaling(1, 2)), OutOfMemoryError) << symbol;
  }
  EXPECT_EQ(download(held), counting(1500));
}

TEST_F(CudaDriver, ReportsWhatTheAssemblerRefuses) {
  kernel::Builder b(device().target());
  const int out = b.add_array({Space::Output});
  const int shared = b.add_array({Space::Shared, DType::F32, 1 << 20});
  b.store(shared, b.thread(), b.load(out, b.thread(), 1));
  b.barrier();
  b.store(out, b.thread(), b.load(shared, b.index(0), 1));
  EXPECT_THAT([&] { load(b.finish(1, 2)); },
              ThrowsMessage<DeviceError>(AllOf(HasSubstr("INVALID_PTX"), HasSubstr("too much shared memory"))));
}

TEST_F(CudaDriver, AFaultInAKernelFailsAllThatFollows) {
  const auto earlier = upload({1});
  const auto fails = ThrowsMessage<DeviceError>(HasSubstr("CUDA_ERROR_ILLEGAL_ADDRESS"));
  EXPECT_THAT([&] { run(scaling(3, 2), {1, 2}, 2); }, fails);
  EXPECT_THAT([&] { download(earlier); }, fails);
  EXPECT_THAT([&] { device().wait(); }, fails);
  EXPECT_THAT([&] { device().memory().allocate(100); }, fails);
}

TEST_F(CudaDriver, NoDownloadSucceedsAfterWorkIsLost) {
  for (const char* symbol : {"cuMemcpyHtoDAsync_v2", "cuLaunchKernel", "cuGraphLaunch",
                             "cuGraphExecKernelNodeSetParams", "cuMemcpyDtoDAsync_v2", "cuMemcpyDtoHAsync_v2"}) {
    {
      const Chain steps = chain();
      const auto value = upload({0, 1});
      control().failures[symbol] = Result::OutOfMemory;
      const auto work = [&] {
        const std::array inputs = {upload({0, 1}), upload({0, 1}), upload({0, 1})};
        for (const auto& input : inputs) steps.launch(input, value);
        device().copy({value.get()}, {inputs[0].get()}, 4);
        download(value);
      };
      EXPECT_THROW(work(), DeviceError) << symbol;
      EXPECT_THROW(download(value), DeviceError) << symbol;
    }
    close();
  }
}

TEST_F(CudaDriver, AForkedChildDoesNotCallIt) {
  std::optional<Chain> steps = chain();
  auto value = upload({0, 1});
  for (int run = 0; run < 2; ++run) steps->launch(value, value);
  const pid_t child = fork();
  if (child == 0) {
    control().calls.clear();
    steps.reset();
    value.reset();
    close();
    _exit(control().calls.empty() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace tenun::cuda
