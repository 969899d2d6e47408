#include <iomanip>
#include <sstream>
#include <string>

#include "lamina/train/metrics.hpp"
#include "support/catch.hpp"

namespace metrics_cpu_test {

std::string printed(const lamina::Metrics& metrics) {
  std::ostringstream out;
  out << std::setprecision(3) << metrics;
  return out.str();
}

TEST_CASE("Metrics print what was measured, in the stream's format") {
  CHECK(printed({.loss = 0.44131, .accuracy = 0.5}) == "loss 0.441, accuracy 0.5");
  CHECK(printed({.loss = 2.5}) == "loss 2.5");
  CHECK(printed({.accuracy = 0.5, .top_k_accuracy = 1}) == "accuracy 0.5, top-k accuracy 1");
  CHECK(printed({.loss = 3, .outputs = {{.loss = 1}, {.loss = 2, .accuracy = 0}}}) ==
        "loss 3; output 0: loss 1; output 1: loss 2, accuracy 0");
  CHECK(printed({}).starts_with("loss nan"));
}

}  // namespace metrics_cpu_test
