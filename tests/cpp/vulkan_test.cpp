// What the Vulkan driver promises, on kernels that no schedule made.

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <numeric>
#include <thread>

#include "device/driver.h"
#include "dice.h"
#include "kernel/builder.h"
#include "loaded_kernel.h"
#include "platform/error.h"

namespace tenun::test {
namespace {

using kernel::Builder;
using kernel::Space;
using kernel::Value;
using Numbers = std::vector<uint32_t>;

Device& vulkan() {
  static const std::unique_ptr<Device> device = open_device("vulkan");
  return *device;
}

Numbers counting(size_t count, uint32_t first = 0) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

/// Element by element, the second argument becomes three times itself plus the first, so that order shows.
kernel::Kernel triple_and_add(int64_t tasks, int64_t threads, DType index_type = DType::I32) {
  Builder b(vulkan().target(), index_type);
  const Value at = b.task() * b.index(threads) + b.thread();
  const Value term = b.load(b.add_array({Space::Input, DType::U32}), at, 1);
  const int sums = b.add_array({Space::Output, DType::U32});
  b.store(sums, at, b.load(sums, at, 1) * literal(term, 3) + term);
  return b.finish(tasks, threads);
}

/// Replaces a count by the number of times that a loop over it ran, around a loop of one iteration.
kernel::Kernel count_iterations() {
  Builder b(vulkan().target(), DType::I32);
  const int array = b.add_array({Space::Output, DType::I32});
  const Value one = b.load(array, b.index(1), 1);
  const Value total = b.variable(b.index(0));
  b.loop(b.load(array, b.index(0), 1),
         [&](Value /*outer*/) { b.loop(one, [&](Value /*inner*/) { b.write(total, b.read(total) + one); }); });
  b.store(array, b.index(0), b.read(total));
  return b.finish(1);
}

TEST(Vulkan, MovesBytesAtAnyOffsetAndLength) {
  Dice dice(1);
  std::vector<uint8_t> wanted((20 << 20) + 5);
  for (size_t at = 0; at < wanted.size(); ++at) wanted[at] = at % 251;
  const std::shared_ptr<Buffer> buffer = buffer_of(vulkan(), wanted);
  const int64_t half = std::ssize(wanted) / 2;
  for (int round = 0; round < 60; ++round) {
    const size_t bytes = dice.among({0, 1, 3, 70'001, 3 << 20});
    const size_t to = dice.between(0, half - bytes);
    const size_t from = dice.between(half, 2 * half - bytes);
    const size_t source = std::max<size_t>(half, from - bytes / 2);
    const std::vector<uint8_t> fresh(bytes, round);
    vulkan().memory().upload({buffer.get(), from}, std::as_bytes(std::span(fresh)));
    std::ranges::copy(fresh, &wanted[from]);
    vulkan().copy({buffer.get(), to}, {buffer.get(), source}, bytes);
    std::copy_n(&wanted[source], bytes, &wanted[to]);
  }
  EXPECT_TRUE(elements_of<uint8_t>(vulkan(), *buffer) == wanted);
}

TEST(Vulkan, ReplaysInOrderWithNewArgumentsWhileUnderWay) {
  constexpr size_t kCount = 4096;
  const std::unique_ptr<Program> program = load_kernel(vulkan(), triple_and_add(kCount / 64, 64));
  const std::unique_ptr<Sequence> twice = vulkan().record(std::array<const Program*, 2>{program.get(), program.get()});
  std::array<Numbers, 2> wanted = {counting(kCount), counting(kCount, 7)};
  const std::array sums = {buffer_of(vulkan(), wanted[0]), buffer_of(vulkan(), wanted[1])};
  for (uint32_t round = 0; round < 600; ++round) {
    const Numbers terms = counting(kCount + 4, round);
    const std::shared_ptr<Buffer> term = buffer_of(vulkan(), terms);
    const size_t first = round % 3 % 2;
    const BufferView a{sums[first].get()};
    twice->launch(std::array{BufferView{term.get(), 16}, a, a, BufferView{sums[1 - first].get()}});
    for (size_t at = 0; at < kCount; ++at) {
      wanted[first][at] = 3 * wanted[first][at] + terms[at + 4];
      wanted[1 - first][at] = 3 * wanted[1 - first][at] + wanted[first][at];
    }
  }
  EXPECT_EQ(elements_of<uint32_t>(vulkan(), *sums[0]), wanted[0]);
  EXPECT_EQ(elements_of<uint32_t>(vulkan(), *sums[1]), wanted[1]);
}

TEST(Vulkan, RunsEachTaskOfAGridBeyondTheLeastLimit) {
  constexpr size_t kTasks = 2 * 65'535 + 3;
  for (const DType index_type : {DType::I32, DType::I64}) {
    if (!vulkan().target().holds(index_type)) continue;
    const std::shared_ptr<Buffer> sums = buffer_of(vulkan(), Numbers(kTasks, 1));
    launch_once(vulkan(), triple_and_add(kTasks, 1, index_type),
                {{buffer_of(vulkan(), counting(kTasks)).get()}, {sums.get()}});
    EXPECT_TRUE(elements_of<uint32_t>(vulkan(), *sums) == counting(kTasks, 3));
  }
}

TEST(Vulkan, TakesHundredsOfArguments) {
  Builder b(vulkan().target(), DType::I32);
  std::vector<std::shared_ptr<Buffer>> buffers = {buffer_of(vulkan(), Numbers{0})};
  std::vector<BufferView> views = {{buffers[0].get()}};
  const int total = b.add_array({Space::Output, DType::U32});
  Value sum = b.load(total, b.index(0), 1);
  for (uint32_t term = 1; term <= 200; ++term) {
    views.push_back({buffers.emplace_back(buffer_of(vulkan(), Numbers{term})).get()});
    sum = sum + b.load(b.add_array({Space::Input, DType::U32}), b.index(0), 1);
  }
  b.store(total, b.index(0), sum);
  launch_once(vulkan(), b.finish(1), views);
  EXPECT_EQ(elements_of<uint32_t>(vulkan(), *buffers[0]), Numbers{20'100});
}

TEST(Vulkan, PassesVectorsOfEveryTypeThroughSharedMemory) {
  constexpr int kThreads = 32;
  constexpr int kLanes = 4;
  for (const DType dtype : kDTypes) {
    if (!vulkan().target().holds(dtype)) continue;
    Builder b(vulkan().target(), DType::I32);
    const int input = b.add_array({Space::Input, dtype});
    const int output = b.add_array({Space::Output, dtype});
    const int shared = b.add_array({Space::Shared, dtype, kThreads * kLanes});
    const Value at = b.thread() * b.index(kLanes);
    b.store(shared, at, b.load(input, at, kLanes, b.thread() > b.index(0)));
    b.barrier();
    const Value mirrored = b.load(shared, b.index((kThreads - 1) * kLanes) - at, kLanes);
    b.store(output, at, b.shuffle(mirrored, mirrored, {3, 6, 1, 4}));

    const size_t size = size_of(dtype);
    std::vector<uint8_t> bytes(kThreads * kLanes * size);
    for (size_t place = 0; place < bytes.size(); ++place) bytes[place] = place * 37 % (dtype == DType::Bool ? 2 : 251);
    std::vector<uint8_t> wanted(bytes.size());
    for (size_t place = kLanes * size; place < bytes.size(); ++place) {
      wanted[bytes.size() - (place / size + 1) * size + place % size] = bytes[place];
    }
    const std::array buffers = {buffer_of(vulkan(), bytes), buffer_of(vulkan(), bytes)};
    launch_once(vulkan(), b.finish(1, kThreads), {{buffers[0].get()}, {buffers[1].get()}});
    EXPECT_EQ(elements_of<uint8_t>(vulkan(), *buffers[1]), wanted) << to_text(dtype);
  }
}

TEST(Vulkan, RoundsQuotientsAndRootsOfSinglesCorrectly) {
  constexpr int64_t kCount = 1 << 20;
  Dice dice(3);
  // Few significant bits make exact results and ties.
  const auto draw = [&] {
    const auto bits = static_cast<uint32_t>(dice.bits()) >> dice.among({0, 0, 0, 1, 7, 20, 31});
    return std::bit_cast<float>(bits & ~0U << dice.among({0, 0, 12, 20, 23}));
  };
  std::array<std::vector<float>, 2> operands;
  for (std::vector<float>& operand : operands) std::generate_n(std::back_inserter(operand), kCount, draw);
  const std::array buffers = {buffer_of(vulkan(), operands[0]), buffer_of(vulkan(), operands[1])};
  Builder b(vulkan().target(), DType::I32);
  const std::array arrays = {b.add_array({Space::Output, DType::F32}), b.add_array({Space::Output, DType::F32})};
  const Value at = b.task() * b.index(64) + b.thread();
  const Value x = b.load(arrays[0], at, 1);
  b.store(arrays[0], at, x / b.load(arrays[1], at, 1));
  b.store(arrays[1], at, b.compute(Op::Sqrt, {x}));
  launch_once(vulkan(), b.finish(kCount / 64, 64), {{buffers[0].get()}, {buffers[1].get()}});

  const auto is_same = [](float got, float wanted) {
    return std::isnan(wanted) ? std::isnan(got) : std::bit_cast<uint32_t>(got) == std::bit_cast<uint32_t>(wanted);
  };
  const std::vector<float> quotients = elements_of<float>(vulkan(), *buffers[0]);
  const std::vector<float> roots = elements_of<float>(vulkan(), *buffers[1]);
  for (int64_t element = 0; element < kCount; ++element) {
    const float first = operands[0][element];
    const float second = operands[1][element];
    ASSERT_TRUE(is_same(quotients[element], first / second)) << text("{:a} / {:a}", first, second);
    ASSERT_TRUE(is_same(roots[element], std::sqrt(first))) << text("the root of {:a}", first);
  }
}

TEST(Vulkan, KeepsThousandsOfBuffersApart) {
  Dice dice(2);
  std::vector<std::pair<std::shared_ptr<Buffer>, uint32_t>> live(5000);
  for (uint32_t round = 0; round < 12'000; ++round) {
    const size_t count = dice.percent(1) ? dice.between(0, 1 << 19) : dice.between(0, 300);
    live[round < live.size() ? round : dice.between(0, std::ssize(live) - 1)] = {
        buffer_of(vulkan(), counting(count, round)), round};
  }
  for (const auto& [buffer, first] : live) {
    ASSERT_TRUE(elements_of<uint32_t>(vulkan(), *buffer) == counting(buffer->bytes() / 4, first));
  }
}

TEST(Vulkan, RunsOutOfMemoryAndGoesOn) {
  Memory& memory = vulkan().memory();
  EXPECT_THROW(memory.allocate(memory.capacity() + 1), OutOfMemoryError);
  const size_t bytes = memory.capacity() / 8;
  std::vector<std::shared_ptr<Buffer>> held;
  const auto fill = [&] {
    while (true) held.push_back(memory.allocate(bytes));
  };
  EXPECT_THROW(fill(), OutOfMemoryError);
  ASSERT_GT(held.size(), 1);
  held.clear();
  EXPECT_EQ(memory.allocate(2 * bytes)->bytes(), 2 * bytes);
  EXPECT_EQ(elements_of<uint32_t>(vulkan(), *buffer_of(vulkan(), counting(9))), counting(9));
}

TEST(Vulkan, LetsBuffersOutliveTheirDeviceOnAnyThread) {
  std::unique_ptr<Device> device = open_device("vulkan");
  std::shared_ptr<Buffer> sums = buffer_of(*device, Numbers(1 << 16, 1));
  std::shared_ptr<Buffer> terms = buffer_of(*device, counting(1 << 16));
  launch_once(*device, triple_and_add(1 << 10, 64), {{terms.get()}, {sums.get()}});
  std::thread([dropped = std::move(terms)] {}).join();
  EXPECT_TRUE(elements_of<uint32_t>(*device, *sums) == counting(1 << 16, 3));
  launch_once(*device, triple_and_add(1 << 9, 64), {{sums.get(), 1 << 17}, {sums.get()}});
  device.reset();
  std::thread([dropped = std::move(sums)] {}).join();
}

TEST(Vulkan, RefusesAKernelBeyondItsLimits) {
  EXPECT_THROW(load_kernel(vulkan(), triple_and_add(1, vulkan().target().group_threads + 1)), DeviceError);
}

TEST(Vulkan, RunsAsManyIterationsAsItsTargetSays) {
  const auto count = static_cast<int32_t>(std::min<int64_t>(vulkan().target().max_iterations, 1 << 20) / 2);
  const std::shared_ptr<Buffer> buffer = buffer_of(vulkan(), std::vector{count, 1});
  launch_once(vulkan(), count_iterations(), {{buffer.get()}});
  EXPECT_EQ(elements_of<int32_t>(vulkan(), *buffer)[0], count);
}

TEST(Vulkan, NeverCutsALoopShortInSilence) {
  const std::unique_ptr<Device> device = open_device("vulkan");
  const std::shared_ptr<Buffer> buffer = buffer_of(*device, std::vector{1 << 20, 1});
  launch_once(*device, count_iterations(), {{buffer.get()}});
  for (int attempt = 0; attempt < 2; ++attempt) {
    if (device->target().max_iterations == INT64_MAX) {
      EXPECT_EQ(elements_of<int32_t>(*device, *buffer)[0], 1 << 20);
    } else {
      EXPECT_THROW(elements_of<int32_t>(*device, *buffer), DeviceError);
    }
  }
}

}  // namespace
}  // namespace tenun::test
