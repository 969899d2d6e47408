// The sums of a model's losses, and what follows from them.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <span>

#include "lamina/train/progress.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// For a model with several outputs. One output has a plain LossSum.
template <std::size_t Count>
struct LossSums {
  std::array<LossSum, Count> each{};
  std::array<double, Count> factors{};

  LossSums& operator+=(const LossSums& other) {
    for (std::size_t i = 0; i < Count; ++i) {
      each[i] += other.each[i];
      if (other.factors[i] != 0) factors[i] = other.factors[i];
    }
    return *this;
  }
};

inline std::span<LossSum, 1> sums_in(LossSum& total) { return std::span<LossSum, 1>{&total, 1}; }
template <std::size_t Count>
std::span<LossSum, Count> sums_in(LossSums<Count>& total) {
  return total.each;
}

// Calls `change` with the sums as an array of numbers.
template <class Total>
void as_numbers(Total& total, const std::invocable<std::span<double>> auto& change) {
  const auto sums = sums_in(total);
  std::array<double, 4 * decltype(sums)::extent> numbers{};
  const auto each_field = [&](const auto& visit) {
    auto number = numbers.begin();
    for (LossSum& one : sums) {
      for (double* field : {&one.sum, &one.weight, &one.correct, &one.classified}) {
        visit(*field, *number++);
      }
    }
  };
  each_field([](double field, double& number) { number = field; });
  change(std::span<double>{numbers});
  each_field([](double& field, double number) { field = number; });
}

inline void check_finite_loss(auto total, Index step) {
  for (const LossSum& one : sums_in(total)) {
    if (std::isfinite(one.sum)) continue;
    fail("the loss is ", std::isnan(one.sum) ? "nan" : "infinite", " at step ", step,
         ", so the model was left as it was");
  }
}

// What the summed gradients are divided by. Those of several losses have been divided already.
inline double divisor_of(const LossSum& total) { return total.weight; }
template <std::size_t Count>
double divisor_of(const LossSums<Count>& total) {
  for (const LossSum& one : total.each) {
    if (one.weight != 0) return 1;
  }
  return 0;
}

LAMINA_NOINLINE inline Metrics means_of(const LossSum& total) {
  Metrics metrics;
  if (total.weight != 0) metrics.loss = total.sum / total.weight;
  if (total.classified != 0) metrics.accuracy = total.correct / total.classified;
  return metrics;
}

// A loss with nothing to count adds nothing.
template <std::size_t Count>
Metrics means_of(const LossSums<Count>& total) {
  Metrics metrics;
  if (divisor_of(total) != 0) metrics.loss = 0;
  for (std::size_t i = 0; i < Count; ++i) {
    const Metrics one = means_of(total.each[i]);
    if (total.each[i].weight != 0) metrics.loss += total.factors[i] * one.loss;
    if (std::isnan(metrics.accuracy)) metrics.accuracy = one.accuracy;
    metrics.outputs.push_back({.loss = one.loss, .accuracy = one.accuracy});
  }
  return metrics;
}

}  // namespace lamina::inline LAMINA_ISA::detail
