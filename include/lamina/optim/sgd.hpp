// Defines `SGD`. The public struct holds the settings, and at each step builds an update rule,
// which the trainer runs on every element of the parameters (see optimizer.hpp).
#pragma once

#include <array>
#include <string_view>

#include "lamina/optim/optimizer.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Updates one number or SIMD vector of parameters, with or without a momentum buffer.
template <concepts::Scalar T>
struct SgdRule {
  // This tag makes the trainer pass plain numbers and SIMD vectors, not dual numbers.
  using OnLanes = void;

  T lr;
  T weight_decay;
  T momentum;
  // This fraction of the gradient is added to the velocity. It is 1 - dampening, or 1 at first.
  T gradient_weight;
  bool nesterov;

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& parameter, V gradient) const {
    parameter = parameter - V(lr) * (gradient + V(weight_decay) * parameter);
  }

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& parameter, V gradient, V& velocity) const {
    gradient += V(weight_decay) * parameter;
    velocity = V(momentum) * velocity + V(gradient_weight) * gradient;
    parameter = parameter - V(lr) * (nesterov ? gradient + V(momentum) * velocity : velocity);
  }
};

}  // namespace detail

/// Performs stochastic gradient descent, as `torch.optim.SGD` does. A trainer throws if a setting
/// is negative, or if `nesterov` is set without momentum or with dampening.
struct SGD {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;

  static constexpr std::array<std::string_view, 1> state{"momentum_buffer"};

  template <class Context, concepts::Scalar T = typename Context::Scalar>
  void update(const Context& context) const {
    // As in PyTorch, the first update with momentum sets the velocity to the whole gradient,
    // without dampening.
    const bool dampened = momentum != 0 && dampening != 0 && !starts_state(context);
    const detail::SgdRule<T> rule{.lr = static_cast<T>(lr),
                                  .weight_decay = static_cast<T>(weight_decay),
                                  .momentum = static_cast<T>(momentum),
                                  .gradient_weight = static_cast<T>(dampened ? 1 - dampening : 1),
                                  .nesterov = nesterov};
    if (momentum == 0) {
      context.apply(rule);
    } else {
      context.apply(rule, context.state(0));
    }
  }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "SGD";
  // Lists the settings that a checkpoint stores.
  void fields(auto&& keep) {
    keep("lr", lr);
    keep("momentum", momentum);
    keep("dampening", dampening);
    keep("weight_decay", weight_decay);
    keep("nesterov", nesterov);
  }

  void validate() const {
    detail::check_not_negative(name, "lr", lr);
    detail::check_not_negative(name, "momentum", momentum);
    detail::check_not_negative(name, "dampening", dampening);
    detail::check_not_negative(name, "weight_decay", weight_decay);
    if (nesterov && (momentum == 0 || dampening != 0)) {
      detail::fail("SGD with nesterov needs a positive momentum and no dampening");
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA
