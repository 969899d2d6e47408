// Reads the CPU quota that Linux's control groups (cgroups) set, as for a container. The quota
// limits the default thread count, and the affinity mask does not show it.
#pragma once

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <string>
#include <string_view>

#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/text.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline constexpr int no_quota = (std::numeric_limits<int>::max)();

// Returns up to the first 4096 bytes of the file `folder` + `name`, or an empty string if it cannot
// be opened. That is what happens to the cgroup files on every system but Linux.
LAMINA_ONE_COPY inline std::string read_system_file(std::string_view folder,
                                                    std::string_view name) {
  std::FILE* file = std::fopen(text(folder, name).c_str(), "rb");
  if (file == nullptr) return {};
  std::array<char, 4096> bytes{};
  const std::size_t size = std::fread(bytes.data(), 1, bytes.size(), file);
  std::fclose(file);
  return text(std::string_view{bytes.data(), size});
}

// Parses "QUOTA PERIOD", and returns the number of whole cores that it allows, but at least one. A
// quota of "max" or -1 means that there is no limit.
LAMINA_ONE_COPY inline int cores_in_quota(std::string_view limit) {
  const std::string words = text(limit);
  char* rest = nullptr;
  const long long quota = std::strtoll(words.c_str(), &rest, 10);
  const long long period = std::strtoll(rest, nullptr, 10);
  if (quota <= 0 || period <= 0) return no_quota;
  return static_cast<int>(std::clamp<long long>(quota / period, 1, no_quota));
}

// Returns the tightest limit on a control group and its ancestors, under cgroup version 1 or 2.
inline int cores_in_group(const std::string& mount, std::string_view group) {
  int cores = no_quota;
  while (true) {
    const std::string folder = text(mount, group);
    const std::string version_1 = text(read_system_file(folder, "/cpu.cfs_quota_us"),
                                       read_system_file(folder, "/cpu.cfs_period_us"));
    cores = (std::min)(cores, cores_in_quota(version_1));
    cores = (std::min)(cores, cores_in_quota(read_system_file(folder, "/cpu.max")));
    const std::size_t slash = group.rfind('/');
    if (slash == std::string_view::npos) return cores;
    group = group.substr(0, slash);
  }
}

// Returns how many cores this process may keep busy, or `no_quota`. Tests pass a `root` folder that
// holds their own /proc and /sys.
inline int cpu_quota(std::string_view root = {}) {
  const std::string groups = read_system_file(root, "/proc/self/cgroup");
  int cores = no_quota;
  for (std::string_view rest = groups; !rest.empty();) {
    // Each line has the form "ID:CONTROLLERS:GROUP". In version 2 the list of controllers is empty.
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix((std::min)(line.size() + 1, rest.size()));
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string_view::npos) continue;
    const std::string_view controllers = line.substr(first + 1, second - first - 1);
    const bool has_cpu = std::strstr(text(',', controllers, ',').c_str(), ",cpu,") != nullptr;
    if (!has_cpu && !controllers.empty()) continue;
    const std::string mount = text(root, has_cpu ? "/sys/fs/cgroup/cpu" : "/sys/fs/cgroup");
    cores = (std::min)(cores, cores_in_group(mount, line.substr(second + 1)));
  }
  return cores;
}

}  // namespace lamina::inline LAMINA_ISA::detail
