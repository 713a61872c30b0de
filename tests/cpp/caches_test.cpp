#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>
#include <random>
#include <thread>

#include "backend/kernel/kernel_backend.h"
#include "device/driver.h"
#include "device_runner.h"
#include "execute/stats.h"
#include "graph/parse.h"
#include "platform/error.h"

namespace tenun::test {
namespace {

namespace fs = std::filesystem;

class Caches : public testing::Test {
 protected:
  void SetUp() override { fs::remove_all(folder_); }
  void TearDown() override { fs::remove_all(folder_); }

  /// Squares a number on a newly opened device, and gives the kernels that this compiled.
  int64_t compile_and_run() const {
    const int64_t before = stats().kernels_compiled;
    const auto backend = make_kernel_backend(open_device("cpu"), {.cache_folder = folder_});
    const Graph graph = parse_graph("%x = input i32[1]\n%y = mul i32[1] %x %x\nreturn %y");
    EXPECT_EQ(run_once(*backend, graph, {{{DType::I32, 7}}})[0], (Elements{{DType::I32, 49}}));
    return stats().kernels_compiled - before;
  }

  const fs::path folder_ =
      fs::path(testing::TempDir()) /
      text("tenun-caches-{}-{}", std::random_device()(), testing::UnitTest::GetInstance()->current_test_info()->name());
};

TEST_F(Caches, AKernelOnDiskIsNotCompiledAgain) {
  EXPECT_EQ(compile_and_run(), 1);
  EXPECT_EQ(compile_and_run(), 0);
#ifndef _WIN32
  EXPECT_EQ(fs::status(folder_).permissions(), fs::perms::owner_all);
#endif
}

TEST_F(Caches, ADamagedEntryIsRebuilt) {
  compile_and_run();
  const fs::path entry = *fs::directory_iterator(folder_);
  fs::resize_file(entry, fs::file_size(entry) - 9);
  EXPECT_EQ(compile_and_run(), 1);
  EXPECT_EQ(compile_and_run(), 0);
}

TEST_F(Caches, AFolderThatCannotBeWrittenCostsAWarning) {
  std::ofstream(folder_) << "a file in the way";
  testing::internal::CaptureStderr();
  EXPECT_EQ(compile_and_run(), 1);
  EXPECT_NE(testing::internal::GetCapturedStderr().find("TENUN_CACHE_DIR"), std::string::npos);
}

#ifndef _WIN32  // Its folders have lists of rights instead.
TEST_F(Caches, AFolderThatOthersCanWriteIsNotTrusted) {
  compile_and_run();
  fs::permissions(folder_, fs::perms::all);
  testing::internal::CaptureStderr();
  EXPECT_EQ(compile_and_run(), 1);
  EXPECT_EQ(compile_and_run(), 1);
  const std::string warnings = testing::internal::GetCapturedStderr();
  EXPECT_NE(warnings.find("other users can write"), std::string::npos);
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 1);
}
#endif

TEST_F(Caches, StayBelowTheirCapAndKeepWhatIsInUse) {
  constexpr int64_t kCap = 200'000;
  DiskCache disk(folder_, kCap);
  std::ofstream(folder_ / "notes.txt") << "not an entry";
  const Digest favourite = digest("favourite");
  disk.put(favourite, "code");
  for (int each = 0; each < 600; ++each) {
    disk.put(digest(std::to_string(each)), std::string(1000, 'x'));
    // Some systems keep a file's time only to the second.
    const auto earlier = fs::file_time_type::clock::now() - std::chrono::minutes(600 - each);
    fs::last_write_time(folder_ / to_text(digest(std::to_string(each))), earlier);
    ASSERT_EQ(disk.find(favourite), "code");
  }
  EXPECT_LE(disk.shrink(INT64_MAX).bytes, kCap);
  EXPECT_GE(disk.shrink(INT64_MAX).bytes, kCap / 2);
  EXPECT_FALSE(disk.find(digest("0")));
  EXPECT_EQ(disk.shrink(0).entries, 0);
  EXPECT_TRUE(fs::exists(folder_ / "notes.txt"));
}

/// A device on whose clock one program is quick. Nothing is computed.
class RiggedDevice final : public Device {
 public:
  explicit RiggedDevice(const Program* quick) : quick_(quick) {}

  const Target& target() const override { return host_->target(); }
  Memory& memory() override { return host_->memory(); }
  std::string fingerprint() const override { return "rigged"; }
  std::string compile(const kernel::Kernel& /*kernel*/, const std::string& /*name*/) const override { return ""; }
  std::unique_ptr<Program> load(const kernel::Kernel& /*kernel*/, const std::string& /*name*/,
                                std::string_view /*binary*/) override {
    return nullptr;
  }
  std::unique_ptr<Sequence> record(std::span<const Program* const> programs) override {
    return std::make_unique<Delay>(programs[0] == quick_ ? 0 : 50);
  }
  void copy(BufferView /*to*/, BufferView /*from*/, size_t /*bytes*/) override {}
  void wait() override {}

 private:
  struct Delay final : Sequence {
    explicit Delay(int milliseconds) : time(milliseconds) {}
    void launch(std::span<const BufferView> /*arguments*/) override { std::this_thread::sleep_for(time); }
    std::chrono::milliseconds time;
  };

  std::unique_ptr<Device> host_ = open_device("cpu");
  const Program* quick_;
};

TEST_F(Caches, TheTunerKeepsItsWinnerAndLeavesSmallNestsAlone) {
  const Nest large{{{1'000'000'000}}, {}, {}, {}, {}};
  const Nest small{{{1000}}, {}, {}, {}, {}};
  const std::vector<Schedule> candidates = {{{1}, {1}}, {{2}, {1}}, {{3}, {1}}};
  std::vector<std::shared_ptr<const Program>> programs = {std::make_shared<Program>(), nullptr,
                                                          std::make_shared<Program>()};
  RiggedDevice rigged(programs[2].get());
  int builds = 0;
  const auto choose = [&](std::string context) {
    DiskCache disk(folder_);
    Tuner::Choice first{&large, 1, candidates};
    Tuner::Choice second{&small, 1, candidates};
    Tuner(rigged, disk, std::move(context), std::chrono::seconds(20)).choose(std::array{&first, &second}, [&](auto) {
      ++builds;
      return std::vector<Tuner::Programs>(1, programs);
    });
    return std::tuple(first.chosen, second.chosen, builds);
  };
  EXPECT_EQ(choose("one device"), std::tuple(2, 0, 1));
  EXPECT_EQ(choose("one device"), std::tuple(2, 0, 1));
  EXPECT_EQ(choose("another"), std::tuple(2, 0, 2));
}

}  // namespace
}  // namespace tenun::test
