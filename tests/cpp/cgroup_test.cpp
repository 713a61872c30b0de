// Linux's control groups, on made-up copies of /proc and /sys.

#ifndef _WIN32  // The names of groups may hold colons, which those of its files may not.

#include "platform/cgroup.h"

#include <gtest/gtest.h>

#include "platform/files.h"

namespace tenun::test {
namespace {

class Cgroups : public testing::Test {
 protected:
  ~Cgroups() override { std::filesystem::remove_all(root); }

  void write(const std::string& file, std::string_view content) { ASSERT_FALSE(replace_file(root / file, content)); }

  std::error_code error;
  std::filesystem::path root = make_temporary_folder("tenun-", error);
};

TEST_F(Cgroups, NoneSetNoLimit) {
  EXPECT_EQ(cgroup_cores(root), std::nullopt);
  EXPECT_EQ(cgroup_memory_bytes(root), std::nullopt);
}

TEST_F(Cgroups, TheLeastOfNestedGroupsHolds) {
  write("proc/self/cgroup", "0::/jobs/job:7/step\n");
  write("proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
  write("sys/fs/cgroup/jobs/job:7/step/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/jobs/job:7/step/memory.max", "max\n");
  EXPECT_EQ(cgroup_cores(root), std::nullopt);
  EXPECT_EQ(cgroup_memory_bytes(root), std::nullopt);
  write("sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/jobs/memory.max", "9000000000\n");
  write("sys/fs/cgroup/jobs/job:7/cpu.max", "800000 100000\n");
  write("sys/fs/cgroup/jobs/job:7/memory.max", "5000000000\n");
  write("sys/fs/cgroup/jobs/other/cpu.max", "100000 100000\n");
  EXPECT_EQ(cgroup_cores(root), 3);
  EXPECT_EQ(cgroup_memory_bytes(root), 5'000'000'000);
}

TEST_F(Cgroups, AContainerWithItsOwnNamespaceIsAtTheTop) {
  write("proc/self/cgroup", "0::/\n");
  write("proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup ro - cgroup2 cgroup rw\n");
  write("sys/fs/cgroup/cpu.max", "50000 100000\n");
  EXPECT_EQ(cgroup_cores(root), 1);
}

TEST_F(Cgroups, Version1HasAHierarchyForEachControllerOfWhichAContainerSeesAPart) {
  write("proc/self/cgroup", "5:cpuset:/a b\n4:memory:/a b\n3:cpu,cpuacct:/a b/inner\n0::/\n");
  write("proc/self/mountinfo",
        "31 30 0:27 /a\\040b /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
        "32 30 0:28 /a\\040b /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
        "33 30 0:29 /other /mnt/other ro - cgroup cgroup rw,cpu,cpuacct\n"
        "34 30 0:29 /a\\040b /sys/fs/cgroup/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"
        "35 30 0:30 / /sys/fs/cgroup/unified ro - cgroup2 cgroup2 rw\n");
  const auto set_quota = [&](const std::string& folder, std::string_view quota) {
    write(folder + "/cpu.cfs_quota_us", quota);
    write(folder + "/cpu.cfs_period_us", "100000\n");
  };
  set_quota("mnt/other", "100000\n");
  set_quota("sys/fs/cgroup/cpu,cpuacct", "-1\n");
  EXPECT_EQ(cgroup_cores(root), std::nullopt);
  set_quota("sys/fs/cgroup/cpu,cpuacct/inner", "400000\n");
  EXPECT_EQ(cgroup_cores(root), 4);
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1073741824\n");
  EXPECT_EQ(cgroup_memory_bytes(root), 1 << 30);
}

}  // namespace
}  // namespace tenun::test

#endif
