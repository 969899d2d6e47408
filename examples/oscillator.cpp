// Solves the equation of a damped oscillator with a physics-informed network, and plots the
// solution and its error. The network sees no data: its loss is the equation's residual.
//
// The equation is u'' + 2 d u' + w^2 u = 0 for t from 0 to 1, with u(0) = 1 and u'(0) = 0.
#include <cmath>
#include <tuple>
#include <vector>

#include "common.hpp"

using namespace lamina;
using namespace example;

constexpr double damping = 2;     // d
constexpr double frequency = 15;  // w

// Returns the solution and the residual.
struct Oscillator {
  static auto forward(auto t) {
    using Mlp = Sequential<Linear<32>, Tanh, Linear<32>, Tanh, Linear<1>>;
    // This form meets both initial conditions, whatever the network computes.
    auto u = 1 + square(tanh(0.5 * frequency * t)) * layer<"net", Mlp>(8 * t - 4);
    auto velocity = grad(u, t);
    auto residual = (grad(velocity, t) + 2 * damping * velocity) / (frequency * frequency) + u;
    return std::tuple{u, residual};
  }
};

using Solver = Model<Oscillator, Shape<1>, Device>;

namespace {

double exact_solution(double t) {
  const double w = std::sqrt(frequency * frequency - damping * damping);
  return std::exp(-damping * t) * (std::cos(w * t) + damping / w * std::sin(w * t));
}

// Each step draws new times, so that the network cannot fit only a fixed set of them.
void train(Solver& solver, Index steps, const Settings& settings) {
  const FunctionLoss residual{[](auto outputs) { return square(std::get<1>(outputs)); }};
  Trainer trainer{solver, residual, Adam{}};
  Batch<Shape<1>> times(settings.batch_size);
  ProgressMeter meter{"training", steps};
  for (Index step = 0; step < steps; ++step) {
    trainer.optimizer() = Adam{.lr = settings.lr};
    CosineAnnealingLR{}.adjust(trainer.optimizer(), Progress{.step = step, .steps = steps});
    fill_uniform(times, Seed{step});
    trainer.step(times);
    meter.advance();
  }
}

// Draws the solution and its error, and returns the largest error.
double plot(const Solver& solver, const Settings& settings) {
  constexpr Index points = 201;
  Batch<Shape<1>> times(points);
  for (Index i = 0; i < points; ++i) times(i, 0) = static_cast<float>(i) / (points - 1);
  const auto u = std::get<0>(solver.predict(times));

  const std::vector<double> t(times.begin(), times.end());
  Series exact{.name = "exact", .x = t};
  Series error{.x = t};
  for (Index i = 0; i < points; ++i) {
    exact.y.push_back(exact_solution(times(i, 0)));
    error.y.push_back(u(i, 0) - exact.y.back());
  }
  const Series learnt{.name = "network", .y = {u.begin(), u.end()}, .x = t};
  save_chart({.title = "Solution", .x_label = "t", .y_label = "u", .series = {exact, learnt}},
             settings.output("solution.svg"));
  save_chart({.title = "Error", .x_label = "t", .y_label = "network - exact", .series = {error}},
             settings.output("error.svg"));
  return std::abs(std::ranges::max(error.y, {}, [](double each) { return std::abs(each); }));
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings{.batch_size = 128, .lr = 5e-3, .out = "runs/oscillator"};
  Index steps = 20'000;
  Flags flags{"Solves a damped oscillator's equation with a physics-informed network."};
  flags.add("--seed", settings.seed, "Decides the first weights");
  flags.add("--steps", steps, "Steps of training");
  flags.add("--batch-size", settings.batch_size, "Random times in a step");
  flags.add("--lr", settings.lr, "The learning rate, before the schedule");
  flags.add("--out", settings.out, "The folder for what it writes");
  flags.parse(argc, argv);
  if (settings.batch_size == 0) throw Error("--batch-size must be 1 or more");

  Solver solver{Seed{settings.seed}};
  train(solver, steps, settings);
  const double error = plot(solver, settings);
  std::cout << "largest error " << error << '\n';
} catch (const std::exception& error) {
  return failure(error);
}
