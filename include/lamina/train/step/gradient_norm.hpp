// The joint L2 norm of the gradients, and the factor that clipping makes of it. Neither overflows
// nor underflows while every gradient is finite.
#pragma once

#include <cmath>
#include <concepts>
#include <limits>

#include "lamina/optim/optimizer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline constexpr double no_clipping = std::numeric_limits<double>::infinity();

// The norm is the product of the two, which a double may not hold. `value` is finite exactly if all
// the gradients are.
struct GradientNorm {
  double value = 0;
  double unit = 1;
};

inline void check_finite_gradients(const GradientNorm& norm, Index step) {
  if (!std::isfinite(norm.value)) {
    fail("a gradient is not finite at step ", step, ", so the model was left as it was");
  }
}

// A double holds the square of any float. Doubles are squared at three scales, of which at least
// one is in range.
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

// Without `clips` it only tells whether the gradients are finite. The CPU squares them in their own
// type first, which is several times as fast, and nearly always in range.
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

// What turns gradients that are sums over `weight` into their mean, clipped as by PyTorch's
// clip_grad_norm_.
template <concepts::Scalar T>
LAMINA_HOST_DEVICE GradientScale scale_to_mean(double weight, GradientNorm norm, double max_norm) {
  const double shrinkage = max_norm / (norm.value / std::abs(weight) + 1e-6 / norm.unit);
  const bool clipped = shrinkage < norm.unit;
  const double share = (clipped ? shrinkage : 1) / weight;
  const double unit = clipped ? norm.unit : 1;  // the factor is share / unit
  const double size = std::abs(share);
  if (unit == 1 && size >= (std::numeric_limits<T>::min)() &&
      size <= (std::numeric_limits<T>::max)()) {
    return GradientScale{1, share};
  }
  const double root = std::exp2(std::floor((std::log2(size) - std::log2(unit)) / 2));
  return root > 0 ? GradientScale{root, share / (root * unit)} : GradientScale{0, 0};
}

}  // namespace lamina::inline LAMINA_ISA::detail
