// The Vulkan driver over a real one, some of whose functions are watched or made to fail.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <iostream>
#include <numeric>
#include <utility>

#include "agreement.h"
#include "backend/kernel/kernel_backend.h"
#include "device/driver.h"
#include "device/submissions.h"
#include "device/vulkan/api.h"
#include "environment.h"
#include "graph/parse.h"
#include "kernel/builder.h"
#include "loaded_kernel.h"
#include "platform/error.h"

namespace tenun::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using Numbers = std::vector<uint32_t>;

class VulkanFaults : public testing::Test {
 protected:
  VulkanFaults() {
    real = api;
    calls = 0;
  }
  ~VulkanFaults() override { api = real; }

  std::unique_ptr<Program> load_increment() {
    kernel::Builder b(device->target(), DType::I32);
    const int array = b.add_array({kernel::Space::Output, DType::U32});
    const kernel::Value number = b.load(array, b.index(0), 1);
    b.store(array, b.index(0), number + literal(number, 1));
    return load_kernel(*device, b.finish(1));
  }

  std::unique_ptr<Device> device = open_device("vulkan");
  vulkan::Api& api = const_cast<vulkan::Api&>(vulkan::vk());
  static inline vulkan::Api real;
  static inline std::atomic<int> calls = 0;
};

/// With the transfers and the addresses that the software driver would not need.
TEST_F(VulkanFaults, ADiscreteGpuWithoutLongIntegersComputesToo) {
  api.GetPhysicalDeviceProperties2 = [](VkPhysicalDevice handle, VkPhysicalDeviceProperties2* all) {
    real.GetPhysicalDeviceProperties2(handle, all);
    all->properties.deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  };
  api.GetPhysicalDeviceFeatures2 = [](VkPhysicalDevice handle, VkPhysicalDeviceFeatures2* all) {
    real.GetPhysicalDeviceFeatures2(handle, all);
    all->features.shaderInt64 = VK_FALSE;
  };
  api.CmdCopyBuffer = [](auto... arguments) { ++calls, real.CmdCopyBuffer(arguments...); };
  device = open_device("vulkan");
  ASSERT_FALSE(device->target().has_64_bit_integers);
  Numbers numbers(5 << 20);
  std::iota(numbers.begin(), numbers.end(), 0);
  EXPECT_TRUE(elements_of<uint32_t>(*device, *buffer_of(*device, numbers)) == numbers);
  EXPECT_EQ(calls, 6);
  expect_agreement(*make_kernel_backend(std::move(device), {.tuning_budget = {}}), R"(
    %a = input f32[40,72]
    %b = input f32[72,36]
    %c = contract f32[40,36] %a %b sum over [72] (i0,71-1*i2) (i2,i1)
    return %c)");
}

TEST_F(VulkanFaults, SharedMemoryTakesNoCopiesUnlessItCannotBeMapped) {
  api.CmdCopyBuffer = [](auto... arguments) { ++calls, real.CmdCopyBuffer(arguments...); };
  device->wait();
  EXPECT_EQ(elements_of<uint32_t>(*device, *buffer_of(*device, Numbers{5})), Numbers{5});
  EXPECT_EQ(calls, 0);
  api.MapMemory = [](auto... /*arguments*/) { return VK_ERROR_MEMORY_MAP_FAILED; };
  const std::shared_ptr<Buffer> unmapped = device->memory().allocate(100'000'000);
  api.MapMemory = real.MapMemory;
  Numbers numbers = {7};
  device->memory().upload({unmapped.get()}, std::as_bytes(std::span(numbers)));
  numbers = {0};
  device->memory().download(std::as_writable_bytes(std::span(numbers)), {unmapped.get()});
  EXPECT_EQ(numbers, Numbers{7});
  EXPECT_EQ(calls, 2);
}

TEST_F(VulkanFaults, ThousandsOfTensorsTakeFewAllocations) {
  api.AllocateMemory = [](auto... arguments) { return ++calls, real.AllocateMemory(arguments...); };
  std::vector<std::shared_ptr<Buffer>> buffers(20'000);
  for (std::shared_ptr<Buffer>& buffer : buffers) buffer = device->memory().allocate(10'000);
  EXPECT_LE(calls, 4);
}

TEST_F(VulkanFaults, ARefusedAllocationGivesTheSizesAndDoesNoHarm) {
  const std::shared_ptr<Buffer> kept = buffer_of(*device, Numbers{5});
  api.AllocateMemory = [](auto... /*arguments*/) { return VK_ERROR_OUT_OF_DEVICE_MEMORY; };
  EXPECT_THAT([&] { device->memory().allocate(100'000'000); }, ThrowsMessage<OutOfMemoryError>(HasSubstr("100000000")));
  EXPECT_EQ(elements_of<uint32_t>(*device, *kept), Numbers{5});
}

TEST_F(VulkanFaults, UploadsAndLaunchesNeitherWaitNorFreeWhatIsInUse) {
  std::unique_ptr<Program> program = load_increment();
  std::unique_ptr<Sequence> sequence = device->record(std::array<const Program*, 1>{program.get()});
  device->memory().allocate(1);
  device->wait();
  api.GetSemaphoreCounterValue = [](VkDevice, VkSemaphore, uint64_t* done) { return *done = 0, VK_SUCCESS; };
  api.WaitSemaphores = [](auto... arguments) { return ++calls, real.WaitSemaphores(arguments...); };
  api.DestroyPipeline = [](auto... arguments) { ++calls, real.DestroyPipeline(arguments...); };
  std::vector<std::shared_ptr<Buffer>> buffers;
  for (uint32_t round = 0; round < 40; ++round) {
    sequence->launch(std::array{BufferView{buffers.emplace_back(buffer_of(*device, Numbers(1 << 17, round))).get()}});
  }
  sequence.reset();
  program.reset();
  buffer_of(*device, Numbers(3 << 20));
  EXPECT_EQ(calls, 0);

  api.GetSemaphoreCounterValue = real.GetSemaphoreCounterValue;
  device->wait();
  EXPECT_EQ(calls, 2);
  for (uint32_t round = 0; round < 40; ++round)
    EXPECT_EQ(elements_of<uint32_t>(*device, *buffers[round])[0], round + 1);
}

TEST_F(VulkanFaults, NoDownloadSucceedsOnceWorkIsLost) {
  const std::unique_ptr<Program> program = load_increment();
  const std::unique_ptr<Sequence> sequence = device->record(std::array<const Program*, 1>{program.get()});
  const std::shared_ptr<Buffer> buffer = buffer_of(*device, Numbers{5});
  api.QueueSubmit = [](auto... /*arguments*/) { return VK_ERROR_DEVICE_LOST; };
  const auto is_lost = ThrowsMessage<DeviceError>(HasSubstr("the device was lost"));
  EXPECT_THAT([&] { sequence->launch(std::array{BufferView{buffer.get()}}); }, is_lost);
  api = real;
  EXPECT_THAT([&] { elements_of<uint32_t>(*device, *buffer); }, is_lost);
  EXPECT_THAT([&] { device->wait(); }, is_lost);
}

TEST_F(VulkanFaults, ALongKernelIsSubmittedInPieces) {
  constexpr int64_t kThreads = 64;
  constexpr int64_t kSteps = 4096;
  kernel::Builder b(device->target(), DType::I32);
  const int array = b.add_array({kernel::Space::Output, DType::I32});
  const kernel::Value at = b.task() * b.index(kThreads) + b.thread();
  const kernel::Value number = b.load(array, at, 1);
  // The loop could be long, but the data makes it short.
  const kernel::Value sum = b.variable(at);
  b.loop(number, [&](kernel::Value /*step*/) { b.write(sum, b.read(sum) + number); }, kSteps);
  b.store(array, at, b.read(sum));
  const int64_t count = 4 * device->target().threads * static_cast<int64_t>(kMaxSubmissionSteps) / kSteps;
  const std::shared_ptr<Buffer> buffer = buffer_of(*device, Numbers(count, 2));
  device->wait();
  api.QueueSubmit = [](auto... arguments) { return ++calls, real.QueueSubmit(arguments...); };
  launch_once(*device, b.finish(count / kThreads, kThreads), {{buffer.get()}});
  EXPECT_GE(calls, 4);
  Numbers wanted(count);
  std::iota(wanted.begin(), wanted.end(), 4);
  EXPECT_TRUE(elements_of<uint32_t>(*device, *buffer) == wanted);
}

constexpr std::string_view kMatmul = R"(
  %a = input f32[90,70]
  %y = contract f32[90,90] %a %a sum over [70] (i0,i2) (i1,i2)
  return %y)";

TEST_F(VulkanFaults, ARejectedKernelCostsOnlyAMessage) {
  api.CreateComputePipelines = [](auto... arguments) {
    return ++calls <= 2 ? VK_ERROR_UNKNOWN : real.CreateComputePipelines(arguments...);
  };
  testing::internal::CaptureStderr();
  expect_agreement(*make_kernel_backend(std::move(device), {.tuning_budget = {}}), kMatmul);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("rejected a kernel, so another takes its place"));
}

TEST_F(VulkanFaults, ADriverThatRejectsEveryScheduleGivesItsReason) {
  api.CreateComputePipelines = [](auto... /*arguments*/) { return VK_ERROR_UNKNOWN; };
  const std::unique_ptr<Backend> backend = make_kernel_backend(std::move(device), {.tuning_budget = {}});
  EXPECT_THAT(find_fault(*backend, parse_graph(kMatmul)), testing::Optional(HasSubstr("cannot compile kernel")));
}

TEST_F(VulkanFaults, ALaterProcessGivesTheDriverWhatItSaved) {
  kernel::Builder b(device->target(), DType::I32);
  b.store(b.add_array({kernel::Space::Output, DType::I32}), b.index(0), b.index(7));
  const kernel::Kernel kernel = b.finish(1);
  const std::string binary = device->compile(kernel, "saved");
  device = open_device("vulkan");
  api.CreatePipelineCache = [](VkDevice owner, const VkPipelineCacheCreateInfo* info, auto... rest) {
    calls += info->initialDataSize > 0 ? 1 : 0;
    return real.CreatePipelineCache(owner, info, rest...);
  };
  const std::unique_ptr<Program> program = device->load(kernel, "saved", binary);
  EXPECT_EQ(calls, 1);
  const std::shared_ptr<Buffer> buffer = buffer_of(*device, Numbers{0});
  device->record(std::array<const Program*, 1>{program.get()})->launch(std::array{BufferView{buffer.get()}});
  EXPECT_EQ(elements_of<uint32_t>(*device, *buffer), Numbers{7});
}

TEST(VulkanDeathTest, AMachineWithoutDriversIsToldWhatToInstall) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto open_without_drivers = [] {
    for (const char* name : {"VK_DRIVER_FILES", "VK_ICD_FILENAMES"}) set_variable(name, "no-such-driver.json");
    try {
      open_device("vulkan");
    } catch (const DeviceError& error) {
      std::cerr << error.what();
      std::_Exit(0);
    }
  };
  EXPECT_EXIT(open_without_drivers(), testing::ExitedWithCode(0), "Install the GPU vendor's driver");
}

TEST(VulkanDeathTest, TheProcessMayExitWithWorkUnderWay) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto launch_and_exit = [] {
    // Made before the driver is loaded, and so destroyed after the driver's own variables.
    static std::unique_ptr<Device> device;
    static std::shared_ptr<Buffer> buffer;
    device = open_device("vulkan");
    buffer = device->memory().allocate(4 << 20);
    kernel::Builder b(device->target(), DType::I32);
    const kernel::Value at = b.task() * b.index(64) + b.thread();
    b.store(b.add_array({kernel::Space::Output, DType::F32}), at, b.compute(Op::Erf, {b.cast(at, DType::F32)}));
    launch_once(*device, b.finish(1 << 14, 64), {{buffer.get()}});
    std::exit(0);
  };
  EXPECT_EXIT(launch_and_exit(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace tenun::test
