// Measures the network of examples/llama.cpp, for published.py.
// usage: smollm2 TASK model.safetensors THREADS WEIGHTS MAX_EXTENT PROMPT DECODED TOKEN...
//
//   serve            is a worker that times a prompt of PROMPT tokens, and decoding DECODED tokens
//   from_file, load  read the weights in that way, and compute the logits once
//
// WEIGHTS is int8, or any other word to leave them as the file has them.
// The logits that each task reports are those that follow the tokens.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "../arguments.hpp"
#include "../worker.hpp"
#include "llama_network.hpp"  // CMake makes this from examples/llama.cpp.
#include "loading.hpp"

namespace benchmarks {
namespace {

using namespace lamina;
using llama::LanguageModel;
using Tokens = std::vector<std::int64_t>;
constexpr Index vocabulary = 49152;

// As in llama-bench, a turn starts with an empty cache, and gives the mean time of a token.
void serve_generator(Generator<LanguageModel>& generator, const Tokens& tokens, Index prompt_size,
                     Index decoded) {
  Tokens prompt;
  for (Index i = 0; i < prompt_size; ++i) prompt.push_back(7919 * i % vocabulary);
  const auto per_token = [&](Index count, const auto& work) {
    generator.reset();
    const auto start = Clock::now();
    work();
    return json_field("times", std::array{seconds_since(start) / static_cast<double>(count)});
  };
  const auto read_prompt = [&] { generator.feed(prompt); };
  const auto decode = [&] {
    std::int64_t token = tokens[0];
    for (Index i = 0; i < decoded; ++i) token = argmax(generator.feed({token}));
  };

  const std::string at_once = json_field("logits", generator.feed(tokens));
  generator.reset();
  std::string one_by_one;
  for (const std::int64_t token : tokens)
    one_by_one = json_field("logits", generator.feed({token}));
  per_token(prompt_size, read_prompt);
  serve({{"prompt", {at_once, [&](double) { return per_token(prompt_size, read_prompt); }}},
         {"decoding", {one_by_one, [&](double) { return per_token(decoded, decode); }}}});
}

void load_and_predict(const std::string& file, const Tokens& tokens) {
  LanguageModel model;
  load(model, file);
  Batch<Shape<dynamic>, Cpu, std::int64_t> batch(1, std::ssize(tokens));
  std::ranges::copy(tokens, batch.begin());
  const auto logits = model.predict(batch);
  report_loading(logits.span().last(std::size_t{vocabulary}));
}

void run_task(Arguments words) {
  const std::string task = words.value();
  const std::string file = words.value();
  set_num_threads(words.positive<int>());
  const Quantization stored = words.value() == "int8" ? Quantization::int8 : Quantization::none;
  const auto max_extent = words.positive<Index>();
  const auto prompt_size = words.positive<Index>();
  const auto decoded = words.positive<Index>();
  Tokens tokens{words.positive<std::int64_t>()};
  while (!words.empty()) tokens.push_back(words.positive<std::int64_t>());

  if (task == "load") {
    load_and_predict(file, tokens);
    return;
  }
  auto generator = Generator<LanguageModel>::from_file(
      file, {.max_extent = max_extent, .threads = get_num_threads(), .quantization = stored});
  if (task == "from_file") {
    report_loading(generator.feed(tokens));
  } else if (task == "serve") {
    serve_generator(generator, tokens, prompt_size, decoded);
  } else {
    throw std::invalid_argument(task + " is not a task");
  }
}

}  // namespace
}  // namespace benchmarks

int main(int argc, char** argv) {
  return benchmarks::run_program(benchmarks::run_task, argc, argv);
}
