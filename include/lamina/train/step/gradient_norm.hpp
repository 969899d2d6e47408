// Computes the joint L2 norm of a model's gradients, and from it the factor for gradient clipping.
// Every update computes the norm, since it also shows whether all the gradients are finite. As long
// as they are, neither the norm nor the factor overflows or underflows.
#pragma once

#include <cmath>
#include <concepts>
#include <limits>

#include "lamina/optim/optimizer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline constexpr double no_clipping = std::numeric_limits<double>::infinity();

// The norm is `value * unit`, which may be outside the range of a double. `value` is finite exactly
// if all the gradients are.
struct GradientNorm {
  double value = 0;
  double unit = 1;
};

inline void check_finite_gradients(const GradientNorm& norm, Index step) {
  if (!std::isfinite(norm.value)) {
    fail("a gradient is not finite at step ", step, ", so the model was left as it was");
  }
}

// The reduction that sums the squares of the gradients. A double holds the square of any float.
// Gradients that are doubles are squared at three scales, of which at least one is in range.
template <concepts::Scalar T>
struct NormReducer {
  struct State {
    double plain;
    double shrunk;
    double enlarged;
  };
  using Result = GradientNorm;

  static constexpr bool rescales = std::same_as<T, double>;
  static constexpr double down = 0x1p-600;
  static constexpr double up = 0x1p600;

  LAMINA_HOST_DEVICE State start() const { return State{0, 0, 0}; }
  LAMINA_HOST_DEVICE State take(Index /*position*/, double x) const {
    if constexpr (rescales) {
      return State{x * x, (x * down) * (x * down), (x * up) * (x * up)};
    } else {
      return State{x * x, 0, 0};
    }
  }
  LAMINA_HOST_DEVICE State merge(State a, State b) const {
    if constexpr (rescales) {
      return State{a.plain + b.plain, a.shrunk + b.shrunk, a.enlarged + b.enlarged};
    } else {
      return State{a.plain + b.plain, 0, 0};
    }
  }
  LAMINA_HOST_DEVICE Result finish(State squares, Index /*length*/) const {
    if (rescales && squares.plain > up) return Result{std::sqrt(squares.shrunk), up};
    if (rescales && squares.plain < down) return Result{std::sqrt(squares.enlarged), down};
    return Result{std::sqrt(squares.plain), 1};
  }
};

struct SquaredGradient {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    return x * x;
  }
};

// Returns the norm of the gradients. If `clips` is false, the caller only needs to know whether it
// is finite, so it may underflow. The CPU first tries squaring the gradients in their own type,
// which is several times as fast and nearly always in range.
template <concepts::Device D, concepts::Scalar T>
GradientNorm norm_of(FlatView<D, const T> gradients, [[maybe_unused]] bool clips) {
  const auto queue = Queue<D>::current();
  if constexpr (!Asynchronous<D>) {
    Score squares;
    Summation<D>::sum_of(queue, gradients.size(), SquaredGradient{}, &squares, gradients.data());
    const bool underflows = clips && squares.loss < std::sqrt((std::numeric_limits<T>::min)());
    if (std::isfinite(squares.loss) && !underflows) return {.value = std::sqrt(squares.loss)};
  }
  return Reduction<D>::whole(queue, gradients.size(), NormReducer<T>{}, gradients.data());
}

// Returns the scale that divides summed gradients by the loss's `weight`, and clips the resulting
// mean as PyTorch's clip_grad_norm_ does. A scale that T cannot hold is split into two factors.
template <concepts::Scalar T>
LAMINA_HOST_DEVICE GradientScale scale_to_mean(double weight, GradientNorm norm, double max_norm) {
  const double shrinkage = max_norm / (norm.value / std::abs(weight) + 1e-6 / norm.unit);
  const bool clipped = shrinkage < norm.unit;
  const double numerator = (clipped ? shrinkage : 1) / weight;
  // The whole factor is numerator / unit.
  const double unit = clipped ? norm.unit : 1;
  const double size = std::abs(numerator);
  if (unit == 1 && size >= (std::numeric_limits<T>::min)() &&
      size <= (std::numeric_limits<T>::max)()) {
    return GradientScale{1, numerator};
  }
  const double root = std::exp2(std::floor((std::log2(size) - std::log2(unit)) / 2));
  return root > 0 ? GradientScale{root, numerator / (root * unit)} : GradientScale{0, 0};
}

}  // namespace lamina::inline LAMINA_ISA::detail
