// Defines `Adagrad`. The public struct holds the settings, and at each step builds an update rule,
// which the trainer runs on every element of the parameters (see optimizer.hpp).
#pragma once

#include <array>
#include <string_view>

#include "lamina/optim/optimizer.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Updates one number or SIMD vector of parameters, and the sum of their squared gradients.
template <concepts::Scalar T>
struct AdagradRule {
  // This tag makes the trainer pass plain numbers and SIMD vectors, not dual numbers.
  using OnLanes = void;

  double lr;
  double lr_decay;
  T weight_decay;
  // The state starts as zeros, so the first update adds the initial accumulator value through this.
  // It is 0 in every later update.
  T initial_sum;
  T eps;
  Index step = 0;
  // This is the learning rate after its decay.
  T step_size = 0;

  // Sets the values that depend on the step count. A GPU may call this again to correct the count.
  LAMINA_HOST_DEVICE void set_step(Index number) {
    step = number;
    step_size = static_cast<T>(lr / (1 + static_cast<double>(step - 1) * lr_decay));
  }

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& parameter, V gradient, V& sum) const {
    gradient += V(weight_decay) * parameter;
    sum = sum + V(initial_sum) + gradient * gradient;
    parameter = parameter - V(step_size) * gradient / (sqrt(sum) + V(eps));
  }
};

}  // namespace detail

/// Divides each gradient by the square root of the sum of its squares so far, as
/// `torch.optim.Adagrad` does. A trainer throws if a setting is negative.
struct Adagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;

  static constexpr std::array<std::string_view, 1> state{"sum"};

  template <class Context, concepts::Scalar T = typename Context::Scalar>
  void update(const Context& context) const {
    const bool first = initial_accumulator_value != 0 && starts_state(context);
    detail::AdagradRule<T> rule{
        .lr = lr,
        .lr_decay = lr_decay,
        .weight_decay = static_cast<T>(weight_decay),
        .initial_sum = static_cast<T>(first ? initial_accumulator_value : 0),
        .eps = static_cast<T>(eps)};
    rule.set_step(expected_step(context));
    context.apply(rule, context.state(0));
  }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "Adagrad";
  // Lists the settings that a checkpoint stores.
  void fields(auto&& keep) {
    keep("lr", lr);
    keep("lr_decay", lr_decay);
    keep("weight_decay", weight_decay);
    keep("initial_accumulator_value", initial_accumulator_value);
    keep("eps", eps);
  }

  void validate() const {
    detail::check_not_negative(name, "lr", lr);
    detail::check_not_negative(name, "lr_decay", lr_decay);
    detail::check_not_negative(name, "weight_decay", weight_decay);
    detail::check_not_negative(name, "initial_accumulator_value", initial_accumulator_value);
    detail::check_not_negative(name, "eps", eps);
  }
};

}  // namespace lamina::inline LAMINA_ISA
