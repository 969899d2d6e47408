// Calls a small transformer at random lengths from 1 to 512, and prints the resident bytes after
// every hundredth call, for published.py.
// usage: lengths Predictor|predict THREADS CALLS
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <lamina/lamina.hpp>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "../arguments.hpp"
#include "../timing.hpp"

namespace benchmarks {
namespace {

using namespace lamina;
using Tagger = Model<Sequential<Embedding<1000, 64>, TransformerEncoderLayer<2, 256>, Linear<64>>,
                     Of<std::int64_t, Shape<dynamic>>>;

void print_memory(const auto& call, int calls) {
  std::mt19937 random{1};  // NOLINT(cert-msc*): every run must draw the same lengths
  std::uniform_int_distribution<Index> lengths{1, 512};
  std::vector<std::size_t> resident;
  for (int number = 1; number <= calls; ++number) {
    Batch<Shape<dynamic>, Cpu, std::int64_t> tokens(1, lengths(random));
    for (Index i = 0; i < tokens.size(); ++i) tokens(0, i) = (number + i) % 1000;
    static_cast<void>(call(tokens));
    if (number % 100 == 0) resident.push_back(resident_memory());
  }
  std::cout << json_array(resident) << '\n';
}

void run_task(Arguments words) {
  const std::string task = words.value();
  set_num_threads(words.positive<int>());
  const int calls = words.positive<int>();
  const Tagger model{Seed{1}};
  if (task == "Predictor") {
    Predictor predictor{model, {.threads = get_num_threads()}};
    print_memory([&](const auto& tokens) { return predictor(tokens); }, calls);
  } else if (task == "predict") {
    print_memory([&](const auto& tokens) { return model.predict(tokens); }, calls);
  } else {
    throw std::invalid_argument(task + " is not a task");
  }
}

}  // namespace
}  // namespace benchmarks

int main(int argc, char** argv) {
  return benchmarks::run_program(benchmarks::run_task, argc, argv);
}
