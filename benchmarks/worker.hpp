// Makes a program a worker, which takes part in the exchange that contestants.py describes.
#pragma once

#include <functional>
#include <iomanip>
#include <iostream>
#include <map>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include "timing.hpp"

namespace benchmarks {

// A Mode is one thing that a worker can time. Both members give the fields of a JSON object.
struct Mode {
  std::string results;
  std::function<std::string(double seconds)> time;
};
using Modes = std::map<std::string, Mode>;

std::string json_field(std::string_view name, const auto& numbers) {
  return '"' + std::string{name} + "\":" + json_array(numbers);
}

// Returns the mode that times `call`. The function object must own whatever it uses.
Mode repeating(const auto& logits, auto call) {
  return {json_field("logits", logits),
          [call](double seconds) { return json_field("times", time_calls(call, seconds)); }};
}

// Answers requests until standard input ends.
inline void serve(const Modes& modes) {
  std::cout << R"({"version":"","gpu":null,"notes":[],"results":{)";
  std::string_view separator;
  for (const auto& [name, mode] : modes) {
    std::cout << std::exchange(separator, ",") << std::quoted(name) << ":{" << mode.results << '}';
  }
  std::cout << "}}\n" << std::flush;

  // Each line has the form {"mode": "NAME", "seconds": NUMBER}.
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream request{line};
    std::string skipped;
    std::string name;
    double seconds = 0;
    request >> skipped >> std::quoted(name) >> skipped >> skipped >> seconds;
    const std::string timing = modes.at(name).time(seconds);
    std::cout << '{' << timing << "}\n" << std::flush;
  }
}

}  // namespace benchmarks
