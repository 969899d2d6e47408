// Times a chain of eight elementwise functions on 64 MB, or one of those functions alone.
// usage: lamina_chain_benchmark --list | chain|cheap|FUNCTION SECONDS
//
// It times the pass that `predict` runs. That call also allocates the result and copies it out,
// which would add the same time to both sides and so make their ratio look smaller.
#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <iostream>
#include <lamina/lamina.hpp>
#include <stdexcept>
#include <string>
#include <string_view>

#include "arguments.hpp"
#include "timing.hpp"

namespace benchmarks {
namespace {

using namespace lamina;

using Sample = Shape<(64 << 20) / Index{sizeof(float)}>;

constexpr std::array<std::string_view, 8> functions{"multiply", "add",    "relu",   "sqrt",
                                                    "tanh",     "square", "negate", "exp"};

// This second chain has eight functions of one or two instructions each.
constexpr std::string_view cheap_chain = "cheap";

// This is "chain", "cheap" or one function's name. `forward` reads it while the model is built.
std::string chosen;

// Applies the chosen functions to a traced value, or to a number for the check.
template <class X>
X apply_chosen(X x) {
  using std::exp, std::sqrt, std::tanh;
  const auto has = [](std::string_view name) {
    const bool is_cheap = name != "sqrt" && name != "tanh" && name != "exp";
    return chosen == "chain" || chosen == name || (chosen == cheap_chain && is_cheap);
  };
  if (has("multiply")) x = x * 1.5;
  if (has("add")) x = x + -0.25;
  if constexpr (std::same_as<X, double>) {
    if (has("relu")) x = std::fmax(x, 0);
  } else {
    if (has("relu")) x = relu(x);
  }
  if (has("sqrt")) x = sqrt(x);
  if (has("tanh")) x = tanh(x);
  if (has("square")) x = x * x;
  if (has("negate")) x = -x;
  if (has("exp")) x = exp(x);
  if (chosen == cheap_chain) x = (x + 1) * 0.5 - 2;
  return x;
}

struct Chosen {
  static auto forward(auto x) { return apply_chosen(x); }
};

void run_command(Arguments words) {
  if (!words.empty()) chosen = words.next();
  if (chosen == "--list") {
    for (const std::string_view name : functions) {
      std::cout << R"({"name":")" << name << R"(","threads":)" << get_num_threads() << "}\n";
    }
    return;
  }
  const bool is_chain = chosen == "chain" || chosen == cheap_chain;
  if (!is_chain && std::ranges::find(functions, chosen) == functions.end()) {
    throw std::invalid_argument("name chain, cheap or a function of --list, and then the seconds");
  }
  const auto seconds = words.positive<double>();

  const Model<Chosen, Sample> model;
  const detail::Plan& plan = detail::Access::plans(model).inference;
  Batch<Sample> x(1);
  fill_uniform(x, Seed{1});
  detail::Executor<Cpu> executor;
  executor.prepare(plan, 1, detail::Queue<Cpu>::current());
  executor.bind(plan, std::array<const void*, 1>{x.data()});
  const detail::PassState pass = detail::inference_state(detail::Access::state(model));
  const auto times = time_calls([&] { executor.forward(plan, pass); }, seconds);

  const auto* const y = static_cast<const float*>(executor.address(plan.outputs[0]));
  for (Index i = 0; i < Sample::size; i += 997) {
    if (!(std::abs(y[i] - apply_chosen(double{x(0, i)})) < 1e-5)) {
      throw std::runtime_error(chosen + " is wrong at element " + std::to_string(i));
    }
  }
  std::cout << R"({"times":)" << json_array(times) << "}\n";
}

}  // namespace
}  // namespace benchmarks

int main(int argc, char** argv) {
  return benchmarks::run_program(benchmarks::run_command, argc, argv);
}
