// Measures time and memory, and writes numbers for the drivers.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <fstream>
#include <iomanip>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace benchmarks {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

inline double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// The time of a call in each of three or more runs, after a quarter of `seconds` to warm up. A run
// has enough calls that reading the clock does not count. worker.py does the same.
std::vector<double> time_calls(const auto& call, double seconds) {
  constexpr double shortest_run = 2e-4;
  double calls = 0;
  const auto warming = Clock::now();
  for (; calls == 0 || seconds_since(warming) < seconds / 4; ++calls) call();
  const int count = 1 + static_cast<int>(shortest_run * calls / seconds_since(warming));

  std::vector<double> times;
  const auto start = Clock::now();
  while (times.size() < 3 || seconds_since(start) < seconds) {
    const auto before = Clock::now();
    for (int i = 0; i < count; ++i) call();
    times.push_back(seconds_since(before) / count);
  }
  return times;
}

// Returns the bytes in a field of this process's status, or 0 outside Linux.
inline std::size_t memory_in(std::string_view field) {
  std::ifstream status{"/proc/self/status"};
  std::size_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == field) status >> kibibytes;
  }
  return kibibytes * 1024;
}

// The most bytes that this process has had resident. getrusage would count the memory of the
// program that started it too.
inline std::size_t peak_memory() { return memory_in("VmHWM:"); }
inline std::size_t resident_memory() { return memory_in("VmRSS:"); }

std::string json_array(const auto& numbers) {
  std::ostringstream out;
  out << std::setprecision(9);
  std::string_view separator;
  for (const auto number : numbers) out << std::exchange(separator, ",") << number;
  return '[' + out.str() + ']';
}

}  // namespace benchmarks
