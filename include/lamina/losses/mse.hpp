// Defines `MSELoss`, the simplest example of a built-in loss. The public struct checks the shapes,
// and its `Scorer` computes the loss and the gradient on the device (see loss.hpp).
#pragma once

#include <string_view>

#include "lamina/losses/element_sums.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// This kernel returns the squared error and writes its derivative. `V` is a number or a SIMD
// vector.
struct SquaredError {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V& gradient, V prediction, V target) const {
    const V error = prediction - target;
    gradient = error + error;
    return error * error;
  }
};

}  // namespace detail

/// Computes the mean of (prediction - target)^2 over all elements.
struct MSELoss {
  LossSum compute(const auto& context) const { return detail::score_once(*this, context); }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "MSELoss";

  template <concepts::Shape Prediction, detail::Field Target>
  static constexpr auto requirements() {
    constexpr bool same_shape = detail::may_equal<Prediction, Target>;
    return LAMINA_NEEDS(same_shape,
                        "MSELoss needs a target with the prediction's shape and scalar");
  }
};

template <concepts::Device D, concepts::Scalar T>
struct detail::Scorer<MSELoss, D, T> {
  explicit Scorer(const MSELoss& /*loss*/) {}

  static void score(Queue<D> queue, const auto& context, Score* result) {
    check_same_extents("MSELoss", context);
    sum_losses(queue, context, SquaredError{}, result);
  }
};

}  // namespace lamina::inline LAMINA_ISA
