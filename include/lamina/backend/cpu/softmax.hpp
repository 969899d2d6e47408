// Implements softmax and log-softmax on the CPU. The largest logit is subtracted first, so that no
// exponential overflows.
//
// The tensor is viewed as [outer][length][inner], and the softmax is along the middle axis. If
// `inner` is 1, each slice is a contiguous row, and a SIMD vector holds several of its elements.
// Otherwise the slices are columns, and a SIMD vector holds one element from each of several.
#pragma once

#include <cmath>

#include "lamina/backend/cpu/parallel.hpp"
#include "lamina/backend/cpu/simd/packet.hpp"
#include "lamina/backend/operations.hpp"
#include "lamina/backend/scoring.hpp"

namespace lamina::inline LAMINA_ISA::detail {

namespace cpu {

// Returns the largest of `count` elements, of which there must be at least one. It may miss a NaN,
// but the exponentials that follow still propagate it.
template <concepts::Scalar T>
T largest_in_row(const T* x, Index count) {
  using P = Packet<T>;
  if (count < P::size) {
    T highest = x[0];
    for (Index i = 1; i < count; ++i) highest = maximum(highest, x[i]);
    return highest;
  }
  // Starting with the last SIMD vector covers the elements that the loop's whole vectors leave out.
  P highest = P::load(x + count - P::size);
  for (Index i = 0; i + P::size < count; i += P::size) highest = maximum(highest, P::load(x + i));
  return highest.largest();
}

// Returns the sum of exp(x - highest), and stores its terms in y unless y is null.
template <concepts::Scalar T>
double sum_exponentials(const T* x, Index count, T highest, T* y) {
  return sum_packets<T>(count, [&](Index i, auto lanes) {
    const Packet<T> exponential = exp(Packet<T>::load(x + i, lanes) - highest);
    if (y != nullptr) exponential.store(y + i, lanes);
    return exponential;
  });
}

}  // namespace cpu

template <concepts::Scalar T>
struct Softmaxes<Cpu, T> {
  LAMINA_ONE_COPY static void forward(Queue<Cpu> queue, AxisSlices slices, const T* x, T* y);
  LAMINA_ONE_COPY static void log_forward(Queue<Cpu> queue, AxisSlices slices, const T* x, T* y);
  LAMINA_ONE_COPY static void backward(Queue<Cpu> queue, AxisSlices slices, const T* y, const T* dy,
                                       T* dx);
  LAMINA_ONE_COPY static void log_backward(Queue<Cpu> queue, AxisSlices slices, const T* y,
                                           const T* dy, T* dx);

 private:
  using P = cpu::Packet<T>;
  static constexpr Index cost = 4 * cpu::streaming_cost;

  template <bool Log>
  static void normalise(Queue<Cpu> queue, AxisSlices slices, const T* x, T* y) {
    const Index size = slices.length * slices.inner;
    cpu::parallel_for(queue, slices.outer, size * cost, [&](Range mine, Index /*part*/) {
      for (Index at = mine.begin * size; at < mine.end * size; at += size) {
        if (slices.inner == 1) {
          softmax_of_row<Log>(x + at, size, y + at);
        } else {
          softmax_of_columns<Log>(x + at, slices, y + at);
        }
      }
    });
  }

  template <bool Log>
  static void softmax_of_row(const T* x, Index count, T* y) {
    const T highest = cpu::largest_in_row(x, count);
    const double total = cpu::sum_exponentials(x, count, highest, Log ? nullptr : y);
    const P norm = static_cast<T>(Log ? std::log(total) : total);
    cpu::for_each_packet<T>(count, [&](Index i, auto lanes) {
      const P kept = P::load((Log ? x : y) + i, lanes);
      (Log ? kept - highest - norm : kept / norm).store(y + i, lanes);
    });
  }

  template <bool Log>
  static void softmax_of_columns(const T* x, AxisSlices slices, T* y) {
    const Index end = slices.length * slices.inner;
    cpu::for_each_packet<T>(slices.inner, [&](Index first, auto lanes) {
      P highest = P::load(x + first, lanes);
      for (Index i = first; i < end; i += slices.inner) {
        highest = maximum(highest, P::load(x + i, lanes));
      }
      P norm = T(0);
      for (Index i = first; i < end; i += slices.inner) {
        const P shifted = P::load(x + i, lanes) - highest;
        const P exponential = exp(shifted);
        (Log ? shifted : exponential).store(y + i, lanes);
        norm += exponential;
      }
      if constexpr (Log) norm = log(norm);
      for (Index i = first; i < end; i += slices.inner) {
        const P kept = P::load(y + i, lanes);
        (Log ? kept - norm : kept / norm).store(y + i, lanes);
      }
    });
  }

  template <bool Log>
  static void differentiate(Queue<Cpu> queue, AxisSlices slices, const T* y, const T* dy, T* dx) {
    const Index size = slices.length * slices.inner;
    cpu::parallel_for(queue, slices.outer, size * cost, [&](Range mine, Index /*part*/) {
      for (Index at = mine.begin * size; at < mine.end * size; at += size) {
        if (slices.inner == 1) {
          gradient_of_row<SoftmaxGradient<Log>>(y + at, dy + at, size, dx + at);
        } else {
          gradient_of_columns<SoftmaxGradient<Log>>(y + at, dy + at, slices, dx + at);
        }
      }
    });
  }

  // Computes dx in two passes. The first sums `Rule::term` over the slice, and the second passes
  // that sum to `Rule::result`.
  template <class Rule>
  static void gradient_of_row(const T* y, const T* dy, Index count, T* dx) {
    P terms = T(0);
    cpu::for_each_packet<T>(count, [&](Index i, auto lanes) {
      terms += Rule::term(P::load(y + i, lanes), P::load(dy + i, lanes));
    });
    const P total = terms.sum();
    cpu::for_each_packet<T>(count, [&](Index i, auto lanes) {
      Rule::result(P::load(y + i, lanes), P::load(dy + i, lanes), total).store(dx + i, lanes);
    });
  }

  template <class Rule>
  static void gradient_of_columns(const T* y, const T* dy, AxisSlices slices, T* dx) {
    const Index end = slices.length * slices.inner;
    cpu::for_each_packet<T>(slices.inner, [&](Index first, auto lanes) {
      P total = T(0);
      for (Index i = first; i < end; i += slices.inner) {
        total += Rule::term(P::load(y + i, lanes), P::load(dy + i, lanes));
      }
      for (Index i = first; i < end; i += slices.inner) {
        Rule::result(P::load(y + i, lanes), P::load(dy + i, lanes), total).store(dx + i, lanes);
      }
    });
  }
};

// These entry points are defined outside their class, so that lamina::precompiled can supply them.

template <concepts::Scalar T>
void Softmaxes<Cpu, T>::forward(Queue<Cpu> queue, AxisSlices slices, const T* x, T* y) {
  normalise<false>(queue, slices, x, y);
}

template <concepts::Scalar T>
void Softmaxes<Cpu, T>::log_forward(Queue<Cpu> queue, AxisSlices slices, const T* x, T* y) {
  normalise<true>(queue, slices, x, y);
}

template <concepts::Scalar T>
void Softmaxes<Cpu, T>::backward(Queue<Cpu> queue, AxisSlices slices, const T* y, const T* dy,
                                 T* dx) {
  differentiate<false>(queue, slices, y, dy, dx);
}

template <concepts::Scalar T>
void Softmaxes<Cpu, T>::log_backward(Queue<Cpu> queue, AxisSlices slices, const T* y, const T* dy,
                                     T* dx) {
  differentiate<true>(queue, slices, y, dy, dx);
}

}  // namespace lamina::inline LAMINA_ISA::detail
