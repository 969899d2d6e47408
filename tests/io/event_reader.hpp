// Reads back what a SummaryWriter wrote. tests/interop/check_logs.py uses TensorBoard's own reader.
#pragma once

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/io/tensorboard/event_file.hpp"
#include "support/catch.hpp"
#include "support/scratch.hpp"

namespace event_reader {

template <class T>
T number_in(std::string_view bytes) {
  T value{};
  REQUIRE(bytes.size() >= sizeof(T));
  std::memcpy(&value, bytes.data(), sizeof(T));
  return value;
}

// A message's fields by number. An integer becomes its eight bytes.
inline std::map<std::uint64_t, std::string> fields_of(std::string_view bytes) {
  const auto varint = [&] {
    std::uint64_t value = 0;
    for (unsigned shift = 0;; shift += 7) {
      const auto byte = static_cast<unsigned char>(bytes.at(0));
      bytes.remove_prefix(1);
      value |= std::uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
  };
  std::map<std::uint64_t, std::string> fields;
  while (!bytes.empty()) {
    const std::uint64_t key = varint();
    if (key % 8 == 0) {
      const std::uint64_t value = varint();
      fields[key / 8] = lamina::detail::events::raw(&value);
    } else {
      const std::uint64_t fixed = key % 8 == 1 ? 8 : 4;
      const std::uint64_t length = key % 8 == 2 ? varint() : fixed;
      fields[key / 8] = bytes.substr(0, length);
      bytes = bytes.substr(length);
    }
  }
  return fields;
}

inline std::set<std::filesystem::path> files_in(const std::filesystem::path& folder) {
  return {std::filesystem::directory_iterator{folder}, std::filesystem::directory_iterator{}};
}

struct Point {
  std::int64_t step;
  std::string content;  // a float, or a Histogram
};

// Each tag's points, without those that a START after the first hides.
inline std::map<std::string, std::vector<Point>> points_in(const std::filesystem::path& folder) {
  std::map<std::string, std::vector<Point>> points;
  int starts = 0;
  for (const std::filesystem::path& path : files_in(folder)) {
    if (std::filesystem::is_directory(path)) continue;  // TensorBoard shows it as another run.
    const std::string bytes = support::read_file(path);
    for (std::string_view rest = bytes; !rest.empty();) {
      const auto length = number_in<std::uint64_t>(rest);
      auto event = fields_of(rest.substr(12, length));
      rest = rest.substr(16 + length);
      const auto step = number_in<std::int64_t>(event[2]);
      if (event.contains(7) && ++starts > 1) {
        for (auto& tag : points) std::erase_if(tag.second, [&](auto& p) { return p.step >= step; });
      }
      if (!event.contains(5)) continue;
      auto value = fields_of(fields_of(event[5])[1]);
      points[value[1]].push_back({step, value[2] + value[5]});
    }
  }
  return points;
}

inline std::vector<std::int64_t> steps_of(const std::vector<Point>& points) {
  std::vector<std::int64_t> steps;
  steps.reserve(points.size());
  for (const Point& point : points) steps.push_back(point.step);
  return steps;
}

}  // namespace event_reader
