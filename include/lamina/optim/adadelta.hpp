// Defines `Adadelta`. The public struct holds the settings, and at each step builds an update rule,
// which the trainer runs on every element of the parameters (see optimizer.hpp).
#pragma once

#include <array>
#include <string_view>

#include "lamina/optim/optimizer.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Updates one number or SIMD vector of parameters, and the running mean squares of their gradients
// and of their changes.
template <concepts::Scalar T>
struct AdadeltaRule {
  // This tag makes the trainer pass plain numbers and SIMD vectors, not dual numbers.
  using OnLanes = void;

  T lr;
  T rho;
  T one_minus_rho;
  T eps;
  T weight_decay;

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& parameter, V gradient, V& square, V& change_square) const {
    gradient += V(weight_decay) * parameter;
    square = V(rho) * square + V(one_minus_rho) * gradient * gradient;
    const V change = sqrt((change_square + V(eps)) / (square + V(eps))) * gradient;
    change_square = V(rho) * change_square + V(one_minus_rho) * change * change;
    parameter = parameter - V(lr) * change;
  }
};

}  // namespace detail

/// Scales each gradient by the root mean square of the recent updates, divided by that of the
/// recent gradients, as `torch.optim.Adadelta` does. A trainer throws if a setting is negative, or
/// if `rho` is above 1.
struct Adadelta {
  double lr = 1;
  double rho = 0.9;
  double eps = 1e-6;
  double weight_decay = 0;

  static constexpr std::array<std::string_view, 2> state{"square_avg", "acc_delta"};

  template <class Context, concepts::Scalar T = typename Context::Scalar>
  void update(const Context& context) const {
    context.apply(detail::AdadeltaRule<T>{.lr = static_cast<T>(lr),
                                          .rho = static_cast<T>(rho),
                                          .one_minus_rho = static_cast<T>(1 - rho),
                                          .eps = static_cast<T>(eps),
                                          .weight_decay = static_cast<T>(weight_decay)},
                  context.state(0), context.state(1));
  }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "Adadelta";
  // Lists the settings that a checkpoint stores.
  void fields(auto&& keep) {
    keep("lr", lr);
    keep("rho", rho);
    keep("eps", eps);
    keep("weight_decay", weight_decay);
  }

  void validate() const {
    detail::check_not_negative(name, "lr", lr);
    detail::check_fraction(name, "rho", rho);
    detail::check_not_negative(name, "eps", eps);
    detail::check_not_negative(name, "weight_decay", weight_decay);
  }
};

}  // namespace lamina::inline LAMINA_ISA
