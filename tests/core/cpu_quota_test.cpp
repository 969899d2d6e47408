#include "lamina/core/platform/cpu_quota.hpp"

#include <string_view>

#include "support/catch.hpp"
#include "support/scratch.hpp"

namespace cpu_quota_test {
using namespace lamina;
using detail::no_quota;

// A temporary folder that stands for the root of a system.
struct System : support::Scratch {
  explicit System(std::string_view groups) { write("proc/self/cgroup", groups); }
  int quota() const { return detail::cpu_quota(path().string()); }
};

int quota_of(std::string_view limit) {
  const System system{"0::/\n"};
  system.write("sys/fs/cgroup/cpu.max", limit);
  return system.quota();
}

TEST_CASE("A CPU quota is whole cores, and at least one") {
  CHECK(quota_of("100000 100000\n") == 1);
  CHECK(quota_of("400000 100000\n") == 4);
  CHECK(quota_of("250000 100000\n") == 2);
  CHECK(quota_of("10000 100000\n") == 1);
  CHECK(quota_of("100000 50000") == 2);
}

TEST_CASE("A CPU quota that is unlimited or malformed is no limit") {
  const char* limit =
      GENERATE("max 100000\n", "", "\n", "100000", "100000\n", "100000 0\n", "100000 -5\n",
               "0 100000\n", "two cores\n", "99999999999999999999999 1\n", "9000000000000 1\n");
  CAPTURE(limit);
  CHECK(quota_of(limit) == no_quota);
}

TEST_CASE("The tightest CPU quota among a group and its ancestors holds") {
  const System system{"0::/pods/job\n"};
  system.write("sys/fs/cgroup/pods/other/cpu.max", "100000 100000\n");
  CHECK(system.quota() == no_quota);
  system.write("sys/fs/cgroup/pods/job/cpu.max", "800000 100000\n");
  CHECK(system.quota() == 8);
  system.write("sys/fs/cgroup/pods/cpu.max", "300000 100000\n");
  CHECK(system.quota() == 3);
  system.write("sys/fs/cgroup/cpu.max", "500000 100000\n");
  CHECK(system.quota() == 3);
}

TEST_CASE("A CPU quota of version 1 comes from the cpu controller's group") {
  const System system{"5:cpuset:/other\n4:cpu,cpuacct:/job\n1:name=systemd:/other"};
  system.write("sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "100000\n");
  system.write("sys/fs/cgroup/cpu/other/cpu.cfs_period_us", "100000\n");
  system.write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "-1\n");
  system.write("sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000\n");
  CHECK(system.quota() == no_quota);
  system.write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "200000\n");
  CHECK(system.quota() == 2);
}

TEST_CASE("A container's CPU quota is found when its group is mounted as the root") {
  const System system{"4:cpuacct,cpu:/docker/0123\n"};
  system.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
  system.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  CHECK(system.quota() == 1);
}

TEST_CASE("A system with no control groups has no CPU quota") {
  CHECK(System{""}.quota() == no_quota);
  CHECK(System{"nonsense\n\n1:cpu\n"}.quota() == no_quota);
  CHECK(detail::cpu_quota(support::Scratch{}.path().string()) == no_quota);
}

}  // namespace cpu_quota_test
