// Defines `Adam` and `AdamW`, which differ only in their weight decay. The public structs hold the
// settings, and at each step build an update rule, which the trainer runs on every element of the
// parameters (see optimizer.hpp).
#pragma once

#include <array>
#include <cmath>
#include <string_view>

#include "lamina/optim/optimizer.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Updates one number or SIMD vector of parameters, and the running means of the gradient and of its
// square.
template <concepts::Scalar T>
struct AdamRule {
  // This tag makes the trainer pass plain numbers and SIMD vectors, not dual numbers.
  using OnLanes = void;

  double lr;
  double beta1;
  double beta2;
  T one_minus_beta1;
  T one_minus_beta2;
  T eps;
  // Adam's weight decay adds this multiple of the parameter to the gradient. It is 0 for AdamW.
  T l2_penalty;
  // AdamW's weight decay multiplies the parameter by this. It is 1 for Adam.
  T decay_factor;
  Index step = 0;
  // This is the learning rate divided by the bias correction of the mean, 1 - beta1^step.
  T step_size = 0;
  // This is the bias correction for the root of the mean square, 1 / sqrt(1 - beta2^step).
  T correction = 0;

  // Sets the values that depend on the step count. A GPU may call this again to correct the count.
  LAMINA_HOST_DEVICE void set_step(Index number) {
    step = number;
    step_size = static_cast<T>(lr / (1 - std::pow(beta1, static_cast<double>(step))));
    correction = static_cast<T>(1 / std::sqrt(1 - std::pow(beta2, static_cast<double>(step))));
  }

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& parameter, V gradient, V& mean, V& square) const {
    gradient += V(l2_penalty) * parameter;
    mean += V(one_minus_beta1) * (gradient - mean);
    square = V(1 - one_minus_beta2) * square + V(one_minus_beta2) * gradient * gradient;
    parameter =
        parameter * V(decay_factor) - V(step_size) * mean / (sqrt(square) * V(correction) + V(eps));
  }
};

// These are PyTorch's names for the two running means, which the trainer keeps for the optimiser.
inline constexpr std::array<std::string_view, 2> adam_state{"exp_avg", "exp_avg_sq"};

// Lists the settings that a checkpoint stores.
void adam_fields(auto& adam, auto& keep) {
  keep("lr", adam.lr);
  keep("betas", adam.betas);
  keep("eps", adam.eps);
  keep("weight_decay", adam.weight_decay);
}

void validate_adam(std::string_view name, const auto& adam) {
  check_not_negative(name, "lr", adam.lr);
  check_not_negative(name, "eps", adam.eps);
  check_not_negative(name, "weight_decay", adam.weight_decay);
  for (const double beta : adam.betas) {
    if (!(beta >= 0 && beta < 1)) fail(name, " needs betas of 0 or more and below 1, not ", beta);
  }
}

// Builds this step's rule and runs it on the parameters. `decoupled` selects AdamW's weight decay.
template <class Context, concepts::Scalar T = typename Context::Scalar>
void update_adam(const Context& context, const auto& adam, bool decoupled) {
  const auto [beta1, beta2] = adam.betas;
  AdamRule<T> rule{.lr = adam.lr,
                   .beta1 = beta1,
                   .beta2 = beta2,
                   .one_minus_beta1 = static_cast<T>(1 - beta1),
                   .one_minus_beta2 = static_cast<T>(1 - beta2),
                   .eps = static_cast<T>(adam.eps),
                   .l2_penalty = static_cast<T>(decoupled ? 0 : adam.weight_decay),
                   .decay_factor = static_cast<T>(decoupled ? 1 - adam.lr * adam.weight_decay : 1)};
  rule.set_step(expected_step(context));
  context.apply(rule, context.state(0), context.state(1));
}

}  // namespace detail

/// Performs the Adam update, as `torch.optim.Adam` does. Weight decay is added to the gradient. A
/// trainer throws if a setting is negative, or if a beta is 1 or more.
struct Adam {
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;

  static constexpr auto state = detail::adam_state;

  void update(const auto& context) const { detail::update_adam(context, *this, false); }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "Adam";
  void fields(auto&& keep) { detail::adam_fields(*this, keep); }

  void validate() const { detail::validate_adam(name, *this); }
};

/// Performs the Adam update with decoupled weight decay, as `torch.optim.AdamW` does. A trainer
/// throws if a setting is negative, or if a beta is 1 or more.
struct AdamW {
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;

  static constexpr auto state = detail::adam_state;

  void update(const auto& context) const { detail::update_adam(context, *this, true); }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "AdamW";
  void fields(auto&& keep) { detail::adam_fields(*this, keep); }

  void validate() const { detail::validate_adam(name, *this); }
};

}  // namespace lamina::inline LAMINA_ISA
