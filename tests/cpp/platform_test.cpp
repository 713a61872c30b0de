// What each system does in its own way.

#include <gmock/gmock.h>

#include <fstream>
#include <future>
#include <thread>

#include "environment.h"
#include "platform/cores.h"
#include "platform/error.h"
#include "platform/file_bytes.h"
#include "platform/files.h"
#include "platform/library.h"
#include "platform/overflow.h"
#include "platform/system.h"
#include "platform/thread.h"

namespace tenun::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// No legacy code page has all of these letters.
constexpr std::string_view kForeignName = "Jürgen 模型 Ελένη";

class Files : public testing::Test {
 protected:
  ~Files() override { fs::remove_all(parent_); }

  std::error_code error_;
  const fs::path parent_ = make_temporary_folder("tenun-files-", error_);
  const fs::path file_ = parent_ / path_from_utf8(kForeignName) / "file";
};

TEST_F(Files, MayHaveNamesOutsideAscii) {
  ASSERT_FALSE(replace_file(file_, "one\r\ntwo\n"));
  EXPECT_EQ(read_file(file_), "one\r\ntwo\n");
  EXPECT_EQ(fs::directory_iterator(parent_)->path().filename().u16string(), u"Jürgen 模型 Ελένη");
  EXPECT_THAT([&] { FileBytes(file_.parent_path()); }, ThrowsMessage<UsageError>(HasSubstr(kForeignName)));
}

TEST_F(Files, AreReplacedWhileAReaderHasThemOpen) {
  ASSERT_FALSE(replace_file(file_, "old"));
  std::ifstream reader(file_);
  std::thread closer([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    reader.close();
  });
  EXPECT_FALSE(replace_file(file_, "new"));
  closer.join();
  EXPECT_EQ(read_file(file_), "new");
}

TEST_F(Files, KeepTheirBytesOnceTheyAreMapped) {
  const std::string content = std::string(size_t{9} << 20, 'a') + "end";
  ASSERT_FALSE(replace_file(file_, content));
  const FileBytes mapped(file_);
  EXPECT_TRUE(mapped.is_mapped());
  ASSERT_FALSE(replace_file(file_, "other"));
  release_mapped(mapped.bytes().subspan(5));
  EXPECT_TRUE(std::ranges::equal(mapped.bytes(), std::as_bytes(std::span(content))));
}

TEST(Environment, IsReadAsUtf8) {
  set_variable("TENUN_TEST_VARIABLE", std::string(kForeignName));
  EXPECT_EQ(environment_variable("TENUN_TEST_VARIABLE"), kForeignName);
  set_variable("TENUN_TEST_VARIABLE", "");
  EXPECT_EQ(environment_variable("TENUN_TEST_VARIABLE"), std::nullopt);
}

TEST(Library, ThatIsMissingIsNamedAsThisSystemNamesIt) {
#if defined(_WIN32)
  const std::string name = "absent.dll";
#elif defined(__APPLE__)
  const std::string name = "/usr/lib/libabsent.dylib";
#else
  const std::string name = "libabsent.so.1";
#endif
  const auto load = [] { Library({"/usr/lib/libabsent.dylib", "absent.dll", "libabsent.so.1"}, "Install it."); };
  EXPECT_THAT(load, ThrowsMessage<DeviceError>(HasSubstr(name)));
}

/// Takes a kilobyte of the stack for each level, and gives their number.
int descend(int levels) {
  std::array<volatile char, 1024> frame{};
  frame[levels % frame.size()] = 1;
  return levels == 0 ? 0 : descend(levels - 1) + frame[levels % frame.size()];
}

TEST(Stacks, AreLargeOnAnyThread) {
  constexpr int kLevels = 2500;
  int reached = 0;
  std::thread([&] { with_large_stack([&] { reached = descend(kLevels); }); }).join();
  EXPECT_EQ(reached, kLevels);
  const auto answer = std::make_shared<std::promise<int>>();
  start_detached_thread([answer] { answer->set_value(descend(kLevels)); });
  EXPECT_EQ(answer->get_future().get(), kLevels);
}

TEST(Processor, HasCoresAndACacheOfCredibleSizes) {
  EXPECT_THAT(usable_cores(), testing::AllOf(testing::Ge(1), testing::Le(std::thread::hardware_concurrency())));
  EXPECT_THAT(level2_cache_bytes(), testing::AllOf(testing::Ge(64 << 10), testing::Le(64 << 20)));
}

TEST(Overflow, IsFoundAtBothEnds) {
  int64_t result = 0;
  EXPECT_FALSE(add_overflows(INT64_MAX, INT64_MIN, result));
  EXPECT_EQ(result, -1);
  EXPECT_FALSE(add_overflows(INT64_MIN, 0, result));
  EXPECT_TRUE(add_overflows(INT64_MAX, 1, result));
  EXPECT_TRUE(add_overflows(INT64_MIN, -1, result));
  EXPECT_FALSE(subtract_overflows(-1, INT64_MIN, result));
  EXPECT_EQ(result, INT64_MAX);
  EXPECT_FALSE(subtract_overflows(INT64_MAX, 0, result));
  EXPECT_TRUE(subtract_overflows(0, INT64_MIN, result));
  EXPECT_TRUE(subtract_overflows(INT64_MIN, 1, result));
  EXPECT_FALSE(multiply_overflows(INT64_MIN / 2, 2, result));
  EXPECT_EQ(result, INT64_MIN);
  EXPECT_TRUE(multiply_overflows(INT64_MIN, -1, result));
  EXPECT_TRUE(multiply_overflows(int64_t{1} << 32, int64_t{1} << 31, result));
}

}  // namespace
}  // namespace tenun::test
