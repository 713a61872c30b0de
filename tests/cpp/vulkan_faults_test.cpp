// The Vulkan driver over a real one, some of whose functions are watched or made to fail.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>
#include <utility>

#include "device/driver.h"
#include "device/vulkan/api.h"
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
  static inline int calls = 0;
};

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

TEST(VulkanDeathTest, AMachineWithoutDriversIsToldWhatToInstall) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto open_without_drivers = [] {
    for (const char* name : {"VK_DRIVER_FILES", "VK_ICD_FILENAMES"}) setenv(name, "no-such-driver.json", 1);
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
