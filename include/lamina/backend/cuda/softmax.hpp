// Softmax and its logarithm. One reduction finds a line's largest logit and the sum of its
// exponentials together, and the same kernel then writes the line.
#pragma once

#include <cmath>
#include <limits>

#include "lamina/backend/cuda/reduce_slices.hpp"
#include "lamina/backend/scoring.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

template <concepts::Scalar T>
struct Exponentials {
  struct State {
    double sum;  // of exp(x - highest)
    Index best;  // the first position of the highest
    T highest;
  };

  LAMINA_DEVICE State start() const {
    return {0, (std::numeric_limits<Index>::max)(), -std::numeric_limits<T>::infinity()};
  }

  LAMINA_DEVICE State of(T x, Index position) const {
    const bool usable = x < std::numeric_limits<T>::infinity();
    return {usable ? 1 : std::numeric_limits<double>::quiet_NaN(), position, x};
  }

  LAMINA_DEVICE State merge(State a, State b) const {
    const bool swap = b.highest > a.highest || (b.highest == a.highest && b.best < a.best);
    State high = swap ? b : a;
    const State low = swap ? a : b;
    if (low.highest == high.highest) {
      high.sum += low.sum;
    } else if (low.sum <= 1) {
      high.sum += low.sum * double{exp(low.highest - high.highest)};
    } else {
      // A running sum is rescaled at each new maximum, so a float's errors would pile up in it.
      high.sum += low.sum * exp(double{low.highest} - double{high.highest});
    }
    return high;
  }

  LAMINA_DEVICE T share(T x, State state) const {
    return exp(x - state.highest) / static_cast<T>(state.sum);
  }
};

template <concepts::Scalar T, bool Log>
struct SoftmaxForward : Exponentials<T> {
  using typename Exponentials<T>::State;
  const T* x;
  T* y;

  LAMINA_DEVICE State take(Place place) const { return this->of(x[place.at], place.position); }
  LAMINA_DEVICE void finish(Index /*line*/, State /*state*/) const {}
  LAMINA_DEVICE void spread(Place place, State state) const {
    const T logit = x[place.at];
    y[place.at] =
        Log ? logit - state.highest - log(static_cast<T>(state.sum)) : this->share(logit, state);
  }
};

template <concepts::Scalar T, bool Log>
struct SoftmaxBackward : Summing<double> {
  const T* y;
  const T* dy;
  T* dx;

  LAMINA_DEVICE double take(Place place) const {
    return SoftmaxGradient<Log>::term(double{y[place.at]}, double{dy[place.at]});
  }
  LAMINA_DEVICE void finish(Index /*line*/, double /*sum*/) const {}
  LAMINA_DEVICE void spread(Place place, double sum) const {
    dx[place.at] = SoftmaxGradient<Log>::result(y[place.at], dy[place.at], static_cast<T>(sum));
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct Softmaxes<Cuda, T> {
  static void forward(Queue<Cuda> /*queue*/, Lines lines, const T* x, T* y) {
    cuda::reduce_lines(lines, cuda::SoftmaxForward<T, false>{{}, x, y});
  }
  static void log_forward(Queue<Cuda> /*queue*/, Lines lines, const T* x, T* y) {
    cuda::reduce_lines(lines, cuda::SoftmaxForward<T, true>{{}, x, y});
  }

  static void backward(Queue<Cuda> /*queue*/, Lines lines, const T* y, const T* dy, T* dx) {
    cuda::reduce_lines(lines, cuda::SoftmaxBackward<T, false>{{}, y, dy, dx});
  }
  static void log_backward(Queue<Cuda> /*queue*/, Lines lines, const T* y, const T* dy, T* dx) {
    cuda::reduce_lines(lines, cuda::SoftmaxBackward<T, true>{{}, y, dy, dx});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
