// Defines `RMSprop`. The public struct holds the settings, and at each step builds an update rule,
// which the trainer runs on every element of the parameters (see optimizer.hpp).
#pragma once

#include <array>
#include <concepts>
#include <string_view>

#include "lamina/optim/optimizer.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Updates one number or SIMD vector of parameters, and the running mean square of their gradients.
// `velocity` is the momentum buffer, which is passed only if there is momentum.
template <concepts::Scalar T>
struct RmspropRule {
  // This tag makes the trainer pass plain numbers and SIMD vectors, not dual numbers.
  using OnLanes = void;

  T lr;
  T alpha;
  T one_minus_alpha;
  T eps;
  T weight_decay;
  T momentum;

  template <Lanes V, std::same_as<V>... Velocity>
  LAMINA_HOST_DEVICE void operator()(V& parameter, V gradient, V& square,
                                     Velocity&... velocity) const {
    gradient += V(weight_decay) * parameter;
    square = average_square(square, gradient);
    descend(parameter, gradient / (sqrt(square) + V(eps)), velocity...);
  }

  // Returns the new running mean square. The gradient is scaled before it is squared, because its
  // square alone could overflow where the scaled square does not.
  template <Lanes V>
  LAMINA_HOST_DEVICE V average_square(V so_far, V gradient) const {
    return V(alpha) * so_far + (V(one_minus_alpha) * gradient) * gradient;
  }

  template <Lanes V>
  LAMINA_HOST_DEVICE void descend(V& parameter, V direction) const {
    parameter = parameter - V(lr) * direction;
  }

  template <Lanes V>
  LAMINA_HOST_DEVICE void descend(V& parameter, V direction, V& velocity) const {
    velocity = V(momentum) * velocity + direction;
    descend(parameter, velocity);
  }
};

// This rule also keeps the running mean of the gradient, and divides by its standard deviation.
template <concepts::Scalar T>
struct CenteredRmspropRule {
  using OnLanes = void;

  RmspropRule<T> plain;

  template <Lanes V, std::same_as<V>... Velocity>
  LAMINA_HOST_DEVICE void operator()(V& parameter, V gradient, V& square, V& mean,
                                     Velocity&... velocity) const {
    gradient += V(plain.weight_decay) * parameter;
    square = plain.average_square(square, gradient);
    mean = V(plain.alpha) * mean + V(plain.one_minus_alpha) * gradient;
    // If a gradient stays constant, rounding can make this difference negative.
    const V variance = maximum(square - mean * mean, V(0));
    plain.descend(parameter, gradient / (sqrt(variance) + V(plain.eps)), velocity...);
  }
};

}  // namespace detail

/// Divides each gradient by the square root of its running mean square, or of its running variance
/// if `centered` is set, as `torch.optim.RMSprop` does. A trainer throws if a setting is negative,
/// or if `alpha` is above 1.
struct RMSprop {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;

  static constexpr std::array<std::string_view, 3> state{"square_avg", "momentum_buffer",
                                                         "grad_avg"};

  template <class Context, concepts::Scalar T = typename Context::Scalar>
  void update(const Context& context) const {
    const detail::RmspropRule<T> rule{.lr = static_cast<T>(lr),
                                      .alpha = static_cast<T>(alpha),
                                      .one_minus_alpha = static_cast<T>(1 - alpha),
                                      .eps = static_cast<T>(eps),
                                      .weight_decay = static_cast<T>(weight_decay),
                                      .momentum = static_cast<T>(momentum)};
    const auto apply = [&](const auto& chosen, auto... averages) {
      if (momentum == 0) {
        context.apply(chosen, averages...);
      } else {
        context.apply(chosen, averages..., context.state(1));
      }
    };
    if (centered) {
      apply(detail::CenteredRmspropRule<T>{rule}, context.state(0), context.state(2));
    } else {
      apply(rule, context.state(0));
    }
  }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "RMSprop";
  // Lists the settings that a checkpoint stores.
  void fields(auto&& keep) {
    keep("lr", lr);
    keep("alpha", alpha);
    keep("eps", eps);
    keep("weight_decay", weight_decay);
    keep("momentum", momentum);
    keep("centered", centered);
  }

  void validate() const {
    detail::check_not_negative(name, "lr", lr);
    detail::check_not_negative(name, "eps", eps);
    detail::check_not_negative(name, "weight_decay", weight_decay);
    detail::check_not_negative(name, "momentum", momentum);
    detail::check_fraction(name, "alpha", alpha);
  }
};

}  // namespace lamina::inline LAMINA_ISA
