// Defines `L1Loss` and `HuberLoss`, the regression losses that are less sensitive to outliers than
// a squared error is. Each is a generic function, which elementwise.hpp differentiates
// automatically. A trainer computes a built-in loss through its `Scorer` (loss.hpp), and the public
// `compute` is for a user's loss to call.
#pragma once

#include <string_view>

#include "lamina/losses/elementwise.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

struct AbsoluteError {
  LAMINA_HOST_DEVICE auto operator()(auto prediction, auto target) const {
    return abs(prediction - target);
  }
};

struct HuberError {
  double delta;

  LAMINA_HOST_DEVICE auto operator()(auto prediction, auto target) const {
    const auto error = abs(prediction - target);
    return where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta));
  }
};

}  // namespace detail

/// Computes the mean of |prediction - target| over all elements.
struct L1Loss {
  LossSum compute(const auto& context) const { return detail::score_once(*this, context); }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "L1Loss";

  template <concepts::Shape Prediction, detail::Field Target>
  static constexpr auto requirements() {
    constexpr bool same_shape = detail::may_equal<Prediction, Target>;
    return LAMINA_NEEDS(same_shape, "L1Loss needs a target with the prediction's shape and scalar");
  }
};

/// Computes the mean over all elements of e^2 / 2 where e < delta, and of delta (e - delta / 2)
/// elsewhere, with e = |prediction - target|. Throws unless `delta` is positive.
struct HuberLoss {
  double delta = 1;

  LossSum compute(const auto& context) const { return detail::score_once(*this, context); }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "HuberLoss";
  void fields(auto&& keep) { keep("delta", delta); }

  template <concepts::Shape Prediction, detail::Field Target>
  static constexpr auto requirements() {
    constexpr bool same_shape = detail::may_equal<Prediction, Target>;
    return LAMINA_NEEDS(same_shape,
                        "HuberLoss needs a target with the prediction's shape and scalar");
  }
};

template <concepts::Device D, concepts::Scalar T>
struct detail::Scorer<L1Loss, D, T> : FunctionScorer<AbsoluteError, D> {
  explicit Scorer(const L1Loss& /*loss*/)
      : FunctionScorer<AbsoluteError, D>("L1Loss", AbsoluteError{}) {}
};

template <concepts::Device D, concepts::Scalar T>
struct detail::Scorer<HuberLoss, D, T> : FunctionScorer<HuberError, D> {
  explicit Scorer(const HuberLoss& loss)
      : FunctionScorer<HuberError, D>("HuberLoss", HuberError{loss.delta}) {
    if (!(loss.delta > 0)) fail("HuberLoss needs a positive delta, not ", loss.delta);
  }
};

}  // namespace lamina::inline LAMINA_ISA
