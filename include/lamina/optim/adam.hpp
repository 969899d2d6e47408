#pragma once

#include <array>
#include <cmath>
#include <string_view>

#include "lamina/optim/optimizer.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

template <concepts::Scalar T>
struct AdamRule {
  using OnLanes = void;

  double lr;
  double beta1;
  double beta2;
  T mean_intake;
  T square_intake;
  T eps;
  T penalty;    // Adam's weight decay, which joins the gradient
  T shrinkage;  // AdamW's, which does not
  Index step = 0;
  T step_size = 0;   // the rate, corrected for the mean's start at zero
  T correction = 0;  // the same correction for the root of the squares

  LAMINA_HOST_DEVICE void set_step(Index number) {
    step = number;
    step_size = static_cast<T>(lr / (1 - std::pow(beta1, static_cast<double>(step))));
    correction = static_cast<T>(1 / std::sqrt(1 - std::pow(beta2, static_cast<double>(step))));
  }

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& parameter, V gradient, V& mean, V& square) const {
    gradient += V(penalty) * parameter;
    mean += V(mean_intake) * (gradient - mean);
    square = V(1 - square_intake) * square + V(square_intake) * gradient * gradient;
    parameter =
        parameter * V(shrinkage) - V(step_size) * mean / (sqrt(square) * V(correction) + V(eps));
  }
};

inline constexpr std::array<std::string_view, 2> adam_state{"exp_avg", "exp_avg_sq"};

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

template <class Context, concepts::Scalar T = typename Context::Scalar>
void update_adam(const Context& context, const auto& adam, bool decoupled) {
  const auto [beta1, beta2] = adam.betas;
  AdamRule<T> rule{.lr = adam.lr,
                   .beta1 = beta1,
                   .beta2 = beta2,
                   .mean_intake = static_cast<T>(1 - beta1),
                   .square_intake = static_cast<T>(1 - beta2),
                   .eps = static_cast<T>(adam.eps),
                   .penalty = static_cast<T>(decoupled ? 0 : adam.weight_decay),
                   .shrinkage = static_cast<T>(decoupled ? 1 - adam.lr * adam.weight_decay : 1)};
  rule.set_step(expected_step(context));
  context.apply(rule, context.state(0), context.state(1));
}

}  // namespace detail

/// Adam, as `torch.optim.Adam`. Weight decay is added to the gradient. A trainer throws if a
/// setting is negative, or if a beta is 1 or more.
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

/// Adam with decoupled weight decay, as `torch.optim.AdamW`. A trainer throws if a setting is
/// negative, or if a beta is 1 or more.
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
