// Implements softmax and log-softmax on the GPU, as jobs for `reduce_slices`. A slice is the logits
// along the softmax's axis. One reduction finds both a slice's largest logit and the sum of its
// exponentials (the online softmax), and the same kernel then calls the job's `write` for each
// element.
#pragma once

#include <cmath>
#include <limits>

#include "lamina/backend/cuda/reduce_slices.hpp"
#include "lamina/backend/scoring.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// The reduction of the online softmax, which cross entropy and attention also use.
template <concepts::Scalar T>
struct OnlineSoftmax {
  struct State {
    // `sum` is the sum of exp(x - highest).
    double sum;
    // `argmax` is the first position at which the highest logit occurs.
    Index argmax;
    T highest;
  };

  LAMINA_DEVICE State start() const {
    return {0, (std::numeric_limits<Index>::max)(), -std::numeric_limits<T>::infinity()};
  }

  // Returns the state of one logit. A NaN or a positive infinity makes the sum NaN.
  LAMINA_DEVICE State of(T x, Index position) const {
    const bool usable = x < std::numeric_limits<T>::infinity();
    return {usable ? 1 : std::numeric_limits<double>::quiet_NaN(), position, x};
  }

  LAMINA_DEVICE State merge(State a, State b) const {
    const bool swap = b.highest > a.highest || (b.highest == a.highest && b.argmax < a.argmax);
    State high = swap ? b : a;
    const State low = swap ? a : b;
    if (low.highest == high.highest) {
      high.sum += low.sum;
    } else if (low.sum <= 1) {
      high.sum += low.sum * double{exp(low.highest - high.highest)};
    } else {
      // A running sum is rescaled at each new maximum, so the factor is computed in double to keep
      // its rounding errors from accumulating.
      high.sum += low.sum * exp(double{low.highest} - double{high.highest});
    }
    return high;
  }

  // Returns the softmax of a logit, given the final state of its slice.
  LAMINA_DEVICE T probability(T x, State state) const {
    return exp(x - state.highest) / static_cast<T>(state.sum);
  }
};

template <concepts::Scalar T, bool Log>
struct SoftmaxForward : OnlineSoftmax<T> {
  using typename OnlineSoftmax<T>::State;
  const T* x;
  T* y;

  LAMINA_DEVICE State take(ElementIndex element) const {
    return this->of(x[element.offset], element.position);
  }
  LAMINA_DEVICE void finish(Index /*slice*/, State /*state*/) const {}
  LAMINA_DEVICE void write(ElementIndex element, State state) const {
    const T logit = x[element.offset];
    y[element.offset] = Log ? logit - state.highest - log(static_cast<T>(state.sum))
                            : this->probability(logit, state);
  }
};

template <concepts::Scalar T, bool Log>
struct SoftmaxBackward : Summing<double> {
  const T* y;
  const T* dy;
  T* dx;

  LAMINA_DEVICE double take(ElementIndex element) const {
    return SoftmaxGradient<Log>::term(double{y[element.offset]}, double{dy[element.offset]});
  }
  LAMINA_DEVICE void finish(Index /*slice*/, double /*sum*/) const {}
  LAMINA_DEVICE void write(ElementIndex element, double sum) const {
    dx[element.offset] =
        SoftmaxGradient<Log>::result(y[element.offset], dy[element.offset], static_cast<T>(sum));
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct Softmaxes<Cuda, T> {
  static void forward(Queue<Cuda> /*queue*/, AxisSlices slices, const T* x, T* y) {
    cuda::reduce_slices(slices, cuda::SoftmaxForward<T, false>{{}, x, y});
  }
  static void log_forward(Queue<Cuda> /*queue*/, AxisSlices slices, const T* x, T* y) {
    cuda::reduce_slices(slices, cuda::SoftmaxForward<T, true>{{}, x, y});
  }

  static void backward(Queue<Cuda> /*queue*/, AxisSlices slices, const T* y, const T* dy, T* dx) {
    cuda::reduce_slices(slices, cuda::SoftmaxBackward<T, false>{{}, y, dy, dx});
  }
  static void log_backward(Queue<Cuda> /*queue*/, AxisSlices slices, const T* y, const T* dy,
                           T* dx) {
    cuda::reduce_slices(slices, cuda::SoftmaxBackward<T, true>{{}, y, dy, dx});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
