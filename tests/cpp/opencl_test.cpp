// What is particular to the OpenCL driver. The device suite covers its kernels.

#include <gmock/gmock.h>

#include "device/driver.h"
#include "kernel/builder.h"
#include "loaded_kernel.h"
#include "platform/error.h"

namespace tenun::test {
namespace {

using kernel::Space;
using kernel::Value;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class OpenCl : public testing::Test {
 protected:
  /// Adds the first element of one argument to that of another.
  kernel::Kernel accumulation() const {
    kernel::Builder b(device->target(), DType::I32);
    const int term = b.add_array({Space::Input, DType::I32});
    const int sum = b.add_array({Space::Output, DType::I32});
    b.store(sum, b.index(0), b.load(sum, b.index(0), 1) + b.load(term, b.index(0), 1));
    return b.finish(1);
  }

  kernel::Kernel zeroing(int64_t threads) const {
    kernel::Builder b(device->target(), DType::I32);
    b.store(b.add_array({Space::Output, DType::I32}), b.index(0), b.thread(), equal(b.thread(), b.index(0)));
    return b.finish(1, threads);
  }

  std::unique_ptr<Device> device = open_device("opencl");
};

TEST_F(OpenCl, AnUploadOwnsItsSourceAndKeepsItsPlaceInTheQueue) {
  const std::unique_ptr<Program> program = load_kernel(*device, accumulation());
  const std::unique_ptr<Sequence> sequence = device->record(std::array<const Program*, 1>{program.get()});
  const std::shared_ptr<Buffer> sums = buffer_of<int32_t>(*device, {7, 0});
  for (int32_t term = 1; term <= 1000; ++term) {
    const std::shared_ptr<Buffer> pooled = device->memory().allocate(sizeof term);
    device->memory().upload({pooled.get()}, std::as_bytes(std::span(&term, 1)));
    sequence->launch(std::array{BufferView{pooled.get()}, BufferView{sums.get(), sizeof term}});
  }
  EXPECT_THAT(elements_of<int32_t>(*device, *sums), ElementsAre(7, 500'500));
}

TEST_F(OpenCl, AGridOfMoreThreadsThanOneLaunchTakesRunsEachTaskOnce) {
  const int64_t threads = device->target().group_threads;
  const int64_t tasks = (int64_t{1} << 28) / threads + 3;
  kernel::Builder b(device->target(), DType::I32);
  const int counts = b.add_array({Space::Output, DType::U8});
  b.when(equal(b.thread(), b.index(0)), [&] {
    const Value count = b.load(counts, b.task(), 1);
    b.store(counts, b.task(), count + literal(count, 1));
  });
  const std::shared_ptr<Buffer> buffer = buffer_of(*device, std::vector<uint8_t>(tasks + 1));
  launch_once(*device, b.finish(tasks, threads), {{buffer.get()}});
  const std::vector<uint8_t> result = elements_of<uint8_t>(*device, *buffer);
  EXPECT_EQ(std::ranges::count(result, 1), tasks);
  EXPECT_EQ(result.back(), 0);
}

TEST_F(OpenCl, ABinaryThatTheDriverRefusesIsCompiledAgain) {
  const std::unique_ptr<Program> program = device->load(accumulation(), "refused", std::string(64, '?'));
  const std::shared_ptr<Buffer> term = buffer_of<int32_t>(*device, {2});
  const std::shared_ptr<Buffer> sum = buffer_of<int32_t>(*device, {3});
  device->record(std::array<const Program*, 1>{program.get()})
      ->launch(std::array{BufferView{term.get()}, BufferView{sum.get()}});
  EXPECT_THAT(elements_of<int32_t>(*device, *sum), ElementsAre(5));
}

TEST_F(OpenCl, RunningOutOfMemoryGivesTheSizesAndSpoilsNothing) {
  const size_t largest = device->memory().capacity();
  EXPECT_THAT(
      [&] { device->memory().allocate(largest + 1); },
      ThrowsMessage<OutOfMemoryError>(AllOf(HasSubstr(text("{}", largest + 1)), HasSubstr(text("{}", largest)))));
  EXPECT_THAT(elements_of<int32_t>(*device, *buffer_of<int32_t>(*device, {4})), ElementsAre(4));
}

TEST_F(OpenCl, BuffersMayBeEmptyAndOutliveTheirDevice) {
  const std::shared_ptr<Buffer> empty = buffer_of<int32_t>(*device, {});
  device->copy({empty.get()}, {empty.get()}, 0);
  EXPECT_THAT(elements_of<int32_t>(*device, *empty), ElementsAre());
  device.reset();
  EXPECT_EQ(empty->bytes(), 0);
}

/// This also shows that Oclgrind is watching, where it should be.
TEST_F(OpenCl, ThreadsThatRaceLeaveOneOfTheirValues) {
  kernel::Builder b(device->target(), DType::I32);
  b.store(b.add_array({Space::Output, DType::I32}), b.index(0), b.thread());
  const std::shared_ptr<Buffer> buffer = buffer_of<int32_t>(*device, {-1});
  launch_once(*device, b.finish(1, 2), {{buffer.get()}});
  EXPECT_THAT(elements_of<int32_t>(*device, *buffer), ElementsAre(testing::AnyOf(0, 1)));
}

TEST_F(OpenCl, AKernelWithTooManyThreadsIsRefusedAndDoesNoHarm) {
  EXPECT_THAT([&] { device->load(zeroing(int64_t{1} << 16), "too_wide", ""); },
              ThrowsMessage<DeviceError>(HasSubstr("has 65536 threads")));
  EXPECT_THAT(elements_of<int32_t>(*device, *buffer_of<int32_t>(*device, {1})), ElementsAre(1));
}

TEST_F(OpenCl, NoDownloadSucceedsAfterALaunchHasFailed) {
  const std::shared_ptr<Buffer> buffer = buffer_of<int32_t>(*device, {1});
  // The binary insists on another number of threads.
  const std::unique_ptr<Program> program = device->load(zeroing(4), "misfit", device->compile(zeroing(2), "misfit"));
  const std::unique_ptr<Sequence> sequence = device->record(std::array<const Program*, 1>{program.get()});
  EXPECT_THROW(sequence->launch(std::array{BufferView{buffer.get()}}), DeviceError);
  EXPECT_THAT([&] { elements_of<int32_t>(*device, *buffer); },
              ThrowsMessage<DeviceError>(HasSubstr("could not launch a kernel")));
}

}  // namespace
}  // namespace tenun::test
