#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "emit/c_source.h"
#include "fixture.h"
#include "platform/error.h"

namespace tenun::metal {
namespace {

using kernel::Space;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class MetalDriver : public OnTheDouble {
 protected:
  /// Each task computes one element of `input * factor + 1`.
  static kernel::Kernel scaling(int64_t tasks, double factor, int64_t threads = 1) {
    kernel::Builder b({.group_threads = 256}, DType::I32);
    const int in = b.add_array({Space::Input});
    const int out = b.add_array({Space::Output});
    const kernel::Value value = b.load(in, b.task(), 1);
    b.store(out, b.task(), value * literal(value, factor) + literal(value, 1));
    return b.finish(tasks, threads);
  }

  /// Makes `6 * x + 4` of two elements, in two steps whose order matters.
  struct Chain {
    std::unique_ptr<Sequence> sequence;
    std::shared_ptr<Buffer> between;

    void launch(const std::shared_ptr<Buffer>& from, const std::shared_ptr<Buffer>& to) const {
      sequence->launch(std::vector<BufferView>{{from.get()}, {between.get()}, {between.get()}, {to.get()}});
    }
  };
  Chain chain() { return {device().record(std::array{load(scaling(2, 2)), load(scaling(2, 3))}), upload({0, 0})}; }

  /// Gives a buffer that work under way will make from this one's first two elements.
  std::shared_ptr<Buffer> keep_busy(const std::shared_ptr<Buffer>& buffer) {
    std::shared_ptr<Buffer> result = upload({0, 0});
    chain().launch(buffer, result);
    return result;
  }

  void overwrite(BufferView to, const Floats& elements) {
    device().memory().upload(to, std::as_bytes(std::span(elements)));
  }

  static std::vector<DeviceInfo> list() { return std::ranges::find(drivers(), "metal", &Driver::name)->list(); }
  static int calls(const char* selector) { return control().calls[selector]; }
  static int dispatches() { return calls("dispatchThreadgroups:threadsPerThreadgroup:"); }
};

/// What must hold with and without unified memory, and with either kind of encoder.
class EachMetalGpu : public MetalDriver, public testing::WithParamInterface<int> {
  void SetUp() override {
    MetalDriver::SetUp();
    control().gpus = {std::array{kApple, kDiscrete, kIntegrated}[GetParam()]};
  }
};

std::string kind_of_gpu(const testing::TestParamInfo<int>& gpu) {
  return std::array{"Apple", "Discrete", "Integrated"}[gpu.param];
}
INSTANTIATE_TEST_SUITE_P(Gpus, EachMetalGpu, testing::Range(0, 3), kind_of_gpu);

TEST(MetalMessages, HaveTheTypesOfTheirMethods) {
  std::map<std::string, std::string> declared;
#define TENUN_ENCODE(name, selector, ...) declared[selector] = encoding(std::add_pointer_t<__VA_ARGS__>());
  TENUN_METAL_MESSAGES(TENUN_ENCODE)
#undef TENUN_ENCODE
  EXPECT_EQ(declared, method_types());
  for (const auto& [selector, types] : declared) EXPECT_EQ(types.find('?'), std::string::npos) << selector;
}

TEST_F(MetalDriver, ComesBeforeTheOtherDriversOfAMac) {
  const auto place = [](std::string_view name) { return std::ranges::find(drivers(), name, &Driver::name); };
  EXPECT_LT(place("metal"), std::min(place("vulkan"), place("opencl")));
}

TEST_F(MetalDriver, ListsTheFastestKindFirstAndOpensNone) {
  control().gpus = {kIntegrated, kDiscrete, kApple};
  const std::vector<DeviceInfo> found = list();
  ASSERT_EQ(found.size(), 3);
  EXPECT_EQ(found[0].description, kApple.name);
  EXPECT_EQ(found[0].driver, "Metal, macOS Version 15.0");
  EXPECT_EQ(found[0].memory_bytes, control().memory_bytes);
  EXPECT_EQ(found[0].target.subgroup_threads, 32);
  EXPECT_FALSE(found[0].target.has_f64);
  EXPECT_EQ(found[1].description, kDiscrete.name);
  for (const DeviceInfo& other : std::span(found).subspan(1)) {
    EXPECT_EQ(other.target.subgroup_threads, 1);
    EXPECT_THAT(other.target.matmul_instructions, ElementsAre());
  }
  EXPECT_EQ(calls("newCommandQueue"), 0);
}

TEST_F(MetalDriver, TakesTheDefaultGpuWhereNoneIsListed) {
  control().lists_gpus = false;
  EXPECT_EQ(list().size(), 1);
  control().gpus.clear();
  EXPECT_THAT(list, ThrowsMessage<DeviceError>(HasSubstr("finds no GPU")));
}

TEST_F(MetalDriver, RunsOnEverySystemAndKeepsTheirKernelsApart) {
  std::set<std::string> fingerprints;
  for (const int macos : {11, 13, 14, 15, 26}) {
    control().macos = macos;
    EXPECT_THAT(run(scaling(2, 2), {1, 2}, 2), ElementsAre(3, 5));
    EXPECT_EQ(std::ranges::count(device().target().matmul_instructions, simdgroup_mma(DType::BF16)), macos >= 14);
    EXPECT_TRUE(fingerprints.insert(device().fingerprint()).second);
    close();
  }
  control().macos = 10;
  EXPECT_THAT([&] { device(); }, ThrowsMessage<DeviceError>(HasSubstr("macOS 11 or later")));
}

TEST_F(MetalDriver, AFailedOpeningLeavesNothingBehind) {
  control().refusals = {"newCommandQueue"};
  EXPECT_THAT([&] { device(); }, ThrowsMessage<DeviceError>(HasSubstr("could not open")));
  control().foreign_bytes = control().memory_bytes;
  EXPECT_THROW(device(), OutOfMemoryError);
}

TEST_F(MetalDriver, TransfersInPlaceWithUnifiedMemory) {
  const Floats elements = counting(100'001);
  EXPECT_TRUE(download(upload(elements)) == elements);
  EXPECT_EQ(calls("commandBuffer"), 0);
}

TEST_F(MetalDriver, GivesABusyBufferNewMemoryInPlaceOfACopy) {
  const auto buffer = upload(counting(5000));
  const auto result = keep_busy(buffer);
  const int before = dispatches();
  overwrite({buffer.get()}, counting(5000, 7));
  EXPECT_EQ(dispatches(), before);
  EXPECT_THAT(download(result), ElementsAre(4, 10));
}

TEST_P(EachMetalGpu, AnUploadWaitsForNothingAndSpoilsNoEarlierWork) {
  // Few enough for the command buffer to carry, the whole buffer, and a part of it.
  for (const size_t count : {3, 5000, 4999}) {
    const auto buffer = upload(counting(5000));
    const auto before = keep_busy(buffer);
    control().waits = 0;
    overwrite({buffer.get()}, counting(count, 10));
    const auto after = keep_busy(buffer);
    EXPECT_EQ(control().waits, 0);
    EXPECT_THAT(download(before), ElementsAre(4, 10));
    EXPECT_THAT(download(after), ElementsAre(64, 70));
    Floats wanted = counting(5000);
    std::ranges::copy(counting(count, 10), wanted.begin());
    EXPECT_TRUE(download(buffer) == wanted);
  }
}

TEST_P(EachMetalGpu, CopiesFromAnyByteToAnyByte) {
  for (const auto& [to, from, count] : {std::array<size_t, 3>{4112, 16, 4096},
                                        {4112, 16, 4095},
                                        {4113, 16, 32},
                                        {4112, 15, 4097},
                                        {8221, 3, 1},
                                        {0, 8, 0}}) {
    std::vector<uint8_t> wanted(8222);
    std::iota(wanted.begin(), wanted.end(), 0);
    const auto buffer = device().memory().allocate(wanted.size());
    device().memory().upload({buffer.get()}, std::as_bytes(std::span(wanted)));
    device().copy({buffer.get(), to}, {buffer.get(), from}, count);
    std::copy_n(&wanted[from], count, &wanted[to]);
    std::vector<uint8_t> got(wanted.size() - 3);
    device().memory().download(std::as_writable_bytes(std::span(got)), {buffer.get(), 3});
    EXPECT_TRUE(std::ranges::equal(got, std::span(wanted).subspan(3))) << to << " " << from << " " << count;
  }
}

TEST_P(EachMetalGpu, OrdersCopiesAndLaunches) {
  const Chain steps = chain();
  const auto first = upload({1, 2});
  const auto second = upload({0, 0});
  const auto third = upload({0, 0});
  device().copy({second.get()}, {first.get()}, 8);
  device().copy({third.get()}, {second.get()}, 8);
  steps.launch(third, first);
  device().copy({second.get()}, {first.get()}, 8);
  EXPECT_THAT(download(second), ElementsAre(10, 16));
}

TEST_F(MetalDriver, TransfersLargeBuffersOfADiscreteGpuInPieces) {
  control().gpus = {kDiscrete};
  const Floats elements = counting((size_t{8} << 20) + 5);
  const auto buffer = upload(elements);
  EXPECT_EQ(dispatches(), 2);
  EXPECT_TRUE(download(buffer) == elements);
}

TEST_F(MetalDriver, BoundsTheMemoryThatUploadsLeaveToWorkUnderWay) {
  const Floats elements(size_t{8} << 20);
  const auto buffer = upload(elements);
  const Chain steps = chain();
  const auto result = upload({0, 0});
  for (int step = 0; step < 12; ++step) {
    steps.launch(buffer, result);
    overwrite({buffer.get()}, elements);
    EXPECT_LT(allocated_bytes(), size_t{10} * buffer->bytes());
  }
}

TEST_F(MetalDriver, PutsBarriersOnlyBetweenStepsThatDependOnEachOther) {
  const Program* doubling = load(scaling(2, 2));
  const auto input = upload({1, 2});
  const std::array results = {upload({0, 0}), upload({0, 0}), upload({0, 0})};
  const auto view = [&](int result) { return BufferView{results[result].get()}; };
  device()
      .record_overlapping(std::array{doubling, doubling, doubling}, {{}, {}, {0}})
      ->launch(std::vector<BufferView>{{input.get()}, view(0), {input.get()}, view(1), view(0), view(2)});
  EXPECT_EQ(calls("memoryBarrierWithScope:"), 1);
  EXPECT_EQ(calls("commit"), 1);
  EXPECT_THAT(download(results[1]), ElementsAre(3, 5));
  EXPECT_THAT(download(results[2]), ElementsAre(7, 11));
}

TEST_P(EachMetalGpu, RunsLongSequencesAndFarAhead) {
  const std::vector<const Program*> programs(150, load(scaling(2, 1)));
  const std::array cells = {upload({0, 1}), upload({0, 0})};
  std::vector<BufferView> arguments;
  for (size_t step = 0; step < programs.size(); ++step)
    arguments.insert(arguments.end(), {{cells[step % 2].get()}, {cells[1 - step % 2].get()}});
  const std::unique_ptr<Sequence> sequence = device().record(programs);
  for (int run = 0; run < 30; ++run) sequence->launch(arguments);
  EXPECT_THAT(download(cells[0]), ElementsAre(4500, 4501));
  EXPECT_FALSE(live_objects().contains("MTLCommandBuffer"));
}

TEST_F(MetalDriver, SubmitsASlowKernelInPieces) {
  // Its loop is said to be long, and ends at once.
  kernel::Builder b(device().target(), DType::I32);
  const int in = b.add_array({Space::Input});
  const int out = b.add_array({Space::Output});
  const kernel::Value count = b.cast(b.load(in, b.index(0), 1), DType::I32);
  b.loop(count, [&](kernel::Value /*step*/) { b.store(out, b.task(), b.cast(b.task(), DType::F32)); }, 1 << 20);
  const int64_t tasks = 2 * device().target().threads / 256 + 1;
  EXPECT_EQ(run(b.finish(tasks, 256), {1}, tasks), counting(tasks));
  EXPECT_EQ(calls("commit"), 3);
}

TEST_F(MetalDriver, TakesAsManyArgumentsAsItsTargetSaysAndEmptyOnes) {
  kernel::Builder b(device().target(), DType::I32);
  const auto cell = upload({5, 0, 0, 0});
  const auto result = upload({0});
  std::vector<BufferView> arguments = {{}, {cell.get(), cell->bytes()}};
  arguments.resize(device().target().max_arguments - 1, {cell.get()});
  for (size_t argument = 0; argument < arguments.size(); ++argument) b.add_array({Space::Input});
  b.store(b.add_array({Space::Output}), b.index(0), b.load(static_cast<int>(arguments.size()) - 1, b.index(0), 1));
  arguments.push_back({result.get()});
  device().record(std::array{load(b.finish(1))})->launch(arguments);
  EXPECT_THAT(download(result), ElementsAre(5));
  b.add_array({Space::Input});
  EXPECT_THROW(load(b.finish(1)), DeviceError);
}

TEST_F(MetalDriver, RejectsWhatAPipelineCannotRunAndGoesOn) {
  const auto rejects = [&](const kernel::Kernel& kernel, const char* reason) {
    EXPECT_THAT([&] { load(kernel); }, ThrowsMessage<DeviceError>(HasSubstr(reason)));
  };
  control().gpus = {{"Apple M9", true, true, 16}};
  control().pipeline_threads = 64;
  rejects(scaling(2, 2, 128), "has 128 threads, but Metal allows it 64");

  kernel::Builder exchanging(device().target(), DType::I32);
  const int out = exchanging.add_array({Space::Output, DType::I32});
  exchanging.store(out, exchanging.thread(), exchanging.exchange(exchanging.thread(), 16));
  rejects(exchanging.finish(1, 32), "needs SIMD-groups of 32 threads, but Metal gives it 16");

  kernel::Kernel greedy = scaling(2, 2);
  greedy.arrays.push_back({Space::Shared, DType::F32, 8196});
  rejects(greedy, "shares 32784 bytes");

  greedy.arrays.back() = {Space::Shared, DType::F64, 1};
  rejects(greedy, "needs f64");

  for (const char* selector : {"newFunctionWithName:", "newComputePipelineStateWithFunction:error:"}) {
    control().refusals = {selector};
    rejects(scaling(2, 2), "could not compile");
  }
  EXPECT_THAT([&] { device().load(scaling(2, 2), "broken", "no source"); },
              ThrowsMessage<DeviceError>(HasSubstr("no kernel function")));
  EXPECT_THAT(run(scaling(2, 2), {1, 2}, 2), ElementsAre(3, 5));
}

TEST_F(MetalDriver, LoadsWhatAnotherProcessCompiled) {
  const kernel::Kernel kernel = scaling(2, 2);
  const std::string binary = device().compile(kernel, "kept");
  close();
  const std::unique_ptr<Program> program = device().load(kernel, "kept", binary);
  const auto from = upload({1, 2});
  const auto to = upload({0, 0});
  device()
      .record(std::array<const Program*, 1>{program.get()})
      ->launch(std::vector<BufferView>{{from.get()}, {to.get()}});
  EXPECT_THAT(download(to), ElementsAre(3, 5));
}

TEST_P(EachMetalGpu, NoDownloadSucceedsAfterAFailure) {
  const Chain steps = chain();
  const auto input = upload({1, 2});
  const auto lost = upload({0, 0});
  const auto later = upload({0, 0});
  device().wait();
  control().fails_next_commit = true;
  steps.launch(input, lost);
  steps.launch(lost, later);
  const auto fails = ThrowsMessage<DeviceError>(HasSubstr("GPU Timeout"));
  EXPECT_THAT([&] { download(later); }, fails);
  EXPECT_THAT([&] { download(input); }, fails);
  EXPECT_THAT([&] { steps.launch(input, lost); }, fails);
  EXPECT_THAT([&] { device().wait(); }, fails);
}

TEST_F(MetalDriver, AMissingCommandBufferOrEncoderIsAFailure) {
  for (const char* selector : {"commandBuffer", "computeCommandEncoderWithDispatchType:"}) {
    const auto buffer = upload({1, 2});
    control().refusals = {selector};
    EXPECT_THROW(keep_busy(buffer), DeviceError);
    EXPECT_THROW(download(buffer), DeviceError);
    close();
  }
}

TEST_F(MetalDriver, WaitsForMemoryThatWorkStillHolds) {
  control().memory_bytes = 1 << 20;
  control().foreign_bytes = 300'000;
  const auto result = keep_busy(upload(counting(100'000)));
  const auto other = device().memory().allocate(500'000);
  EXPECT_THROW(device().memory().allocate(500'000), OutOfMemoryError);
  EXPECT_THAT(download(result), ElementsAre(4, 10));
}

TEST_F(MetalDriver, BorrowsMappedPagesAndOutlastsTheirReaders) {
  constexpr size_t kFloats = 1 << 15;
  constexpr size_t kBytes = kFloats * sizeof(float);
  auto* pages = static_cast<float*>(mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::iota(pages, pages + kFloats, 0);
  mprotect(pages, kBytes, PROT_READ);
  const auto borrow = [&](size_t first, bool is_mapped) {
    return device().memory().borrow(std::as_bytes(std::span(pages + first, 20'001)), is_mapped);
  };
  const char* const no_copy = "newBufferWithBytesNoCopy:length:options:deallocator:";
  EXPECT_TRUE(download(borrow(4, false)) == counting(20'001, 4));
  EXPECT_TRUE(download(borrow(5, true)) == counting(20'001, 5));
  EXPECT_EQ(calls(no_copy), 0);
  control().refusals = {no_copy};
  EXPECT_TRUE(download(borrow(4, true)) == counting(20'001, 4));

  const int allocations = calls("newBufferWithLength:options:");
  std::shared_ptr<Buffer> borrowed = borrow(4, true);
  EXPECT_EQ(calls("newBufferWithLength:options:"), allocations);
  EXPECT_EQ(calls(no_copy), 2);
  EXPECT_TRUE(download(borrowed) == counting(20'001, 4));
  const auto result = keep_busy(borrowed);
  const auto copy = upload({0});
  device().copy({copy.get()}, {borrowed.get(), 80'000}, 4);
  borrowed.reset();
  munmap(pages, kBytes);
  EXPECT_THAT(download(result), ElementsAre(28, 34));
  EXPECT_THAT(download(copy), ElementsAre(20'004));
}

TEST_F(MetalDriver, ServesOtherThreadsAndLetsBuffersOutliveIt) {
  std::shared_ptr<Buffer> buffer = upload({0, 1});
  std::shared_ptr<Buffer> result;
  std::thread([&] { result = keep_busy(buffer); }).join();
  std::thread([&] { EXPECT_THAT(download(result), ElementsAre(4, 10)); }).join();
  device().copy({buffer.get()}, {result.get()}, 8);
  close();
  std::thread([&] { buffer.reset(); }).join();
}

TEST_F(MetalDriver, AForkedChildDoesNotCallIt) {
  std::optional<Chain> steps = chain();
  auto from = upload({0, 1});
  auto to = upload({0, 0});
  steps->launch(from, to);
  device().copy({from.get()}, {to.get()}, 8);
  const pid_t child = fork();
  if (child == 0) {
    control().calls.clear();
    steps.reset();
    from.reset();
    close();
    EXPECT_THAT(list, ThrowsMessage<DeviceError>(HasSubstr("forked child")));
    _exit(control().calls.empty() && !HasFailure() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_THAT(download(from), ElementsAre(4, 10));
}

}  // namespace
}  // namespace tenun::metal
