// Reports what it cost a new process to read a model and compute its first result.
#pragma once

#include <iostream>

#include "../worker.hpp"

namespace benchmarks {

// The driver stops its clock when this line arrives. The logits let it check the weights.
void report_loading(const auto& logits) {
  std::cout << R"({"memory":)" << peak_memory() << "}\n" << std::flush;
  std::cout << '{' << json_field("logits", logits) << "}\n";
}

}  // namespace benchmarks
