// Which processors get a thread, on made-up copies of Linux's /sys.

#include "platform/cores.h"

#include <gtest/gtest.h>

#include <numeric>

#include "platform/files.h"

namespace tenun::test {
namespace {

class Cores : public testing::Test {
 protected:
  struct Kind {
    int cores = 1;
    int processors_a_core = 1;
    int capacity = 0;
    bool has_level3 = true;
  };

  ~Cores() override { std::filesystem::remove_all(root); }

  void write(int processor, const std::string& file, const std::string& line) {
    const std::filesystem::path folder = root / "sys/devices/system/cpu" / ("cpu" + std::to_string(processor));
    ASSERT_FALSE(replace_file(folder / file, line + "\n"));
  }

  /// The processors of a core get neighbouring numbers.
  void add(const Kind& kind) {
    for (int core = 0; core < kind.cores; ++core) {
      const int last = processors + kind.processors_a_core - 1;
      const std::string siblings = std::to_string(processors) + (last > processors ? "-" + std::to_string(last) : "");
      for (; processors <= last; ++processors) {
        write(processors, "topology/thread_siblings_list", siblings);
        if (kind.capacity > 0) write(processors, "cpu_capacity", std::to_string(kind.capacity));
        write(processors, "cache/index0/level", "1");
        write(processors, "cache/index1/level", "2");
        if (kind.has_level3) write(processors, "cache/index2/level", "3");
      }
    }
  }

  int among(const std::vector<int>& allowed) const { return count_cores(allowed, root); }
  int among_all() const {
    std::vector<int> all(processors);
    std::iota(all.begin(), all.end(), 0);
    return among(all);
  }

  std::error_code error;
  std::filesystem::path root = make_temporary_folder("tenun-", error);
  int processors = 0;
};

TEST_F(Cores, EachProcessorCountsWhereNothingIsKnown) {
  EXPECT_EQ(among({0, 1, 2, 70}), 4);
  write(1, "topology/thread_siblings_list", "");
  write(2, "topology/thread_siblings_list", "");
  write(2, "cpu_capacity", "unknown");
  write(70, "cpu_capacity", "1024");
  EXPECT_EQ(among({0, 1, 2, 70}), 4);
}

TEST_F(Cores, SiblingsCountOnceWithinTheAffinity) {
  add({.cores = 8, .processors_a_core = 2});
  EXPECT_EQ(among_all(), 8);
  EXPECT_EQ(among({0, 1, 2, 3, 4, 5}), 3);
  EXPECT_EQ(among({1, 3, 5, 7, 9, 11}), 6);
}

TEST_F(Cores, SiblingsNeedNotBeNeighbours) {
  for (; processors < 8; ++processors) {
    const int first = processors % 4;
    write(processors, "topology/thread_siblings_list", std::to_string(first) + "," + std::to_string(first + 4));
  }
  EXPECT_EQ(among_all(), 4);
  EXPECT_EQ(among({0, 1, 2, 4}), 3);
}

TEST_F(Cores, OneCoreKeepsTwoOfItsProcessors) {
  add({.processors_a_core = 4});
  EXPECT_EQ(among_all(), 2);
  EXPECT_EQ(among({3}), 1);
}

TEST_F(Cores, EfficiencyCoresCountUnlessTheyLackTheSharedCache) {
  add({.cores = 6, .processors_a_core = 2});
  add({.cores = 8});
  add({.cores = 3, .has_level3 = false});
  EXPECT_EQ(among_all(), 14);
  EXPECT_EQ(among({20, 21, 22}), 3);
}

TEST_F(Cores, WeakCoresCountOnlyAmongThemselves) {
  add({.cores = 4, .capacity = 400, .has_level3 = false});
  add({.cores = 4, .capacity = 700, .has_level3 = false});
  add({.cores = 1, .capacity = 1024, .has_level3 = false});
  EXPECT_EQ(among_all(), 5);
  EXPECT_EQ(among({0, 1, 2, 3}), 4);
}

}  // namespace
}  // namespace tenun::test
