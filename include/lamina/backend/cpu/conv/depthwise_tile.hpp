// The register tile of a depthwise convolution. No sum crosses channels, so each lane of a packet
// is one channel in both factors, and nothing is broadcast.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/conv/tile.hpp"
#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// c[position][channel] = addend[position][channel] + the sum over the rows and the columns of
// a[position][channel] * b[channel]. Each step is from one position to the next.
template <concepts::Scalar T>
struct LaneProducts {
  Index positions;
  Index channels;
  const T* a;
  Index a_step;
  const T* b;
  Loop rows;
  Loop columns;
  T* c;
  Index c_step;
  const T* addend;  // or null
  Index addend_step;
};

// `Run` positions by `Packets` packets of channels, starting at those given. The last packet has
// `lanes`.
template <Index Run, Index Packets, concepts::Scalar T, class Count>
LAMINA_INLINE void multiply_lane_tile(const LaneProducts<T>& job, Index position, Index channel,
                                      Count lanes) {
  using P = Packet<T>;
  const auto load = [lanes](const T* from, Index n) {
    return n / Run + 1 < Packets ? P::load(from + n / Run * P::size)
                                 : P::load(from + n / Run * P::size, lanes);
  };
  P totals[to_size(Run * Packets)];  // NOLINT(modernize-avoid-c-arrays): these are registers
  LAMINA_UNROLL
  for (P& total : totals) total = T(0);

  for (Index i = 0; i < job.rows.count; ++i) {
    const T* a = job.a + (position * job.a_step + i * job.rows.a_step + channel);
    const T* b = job.b + (i * job.rows.b_step + channel);
    for (Index j = job.columns.count; j > 0; --j) {
      LAMINA_UNROLL
      for (Index n = 0; n < Run * Packets; ++n) {
        totals[n] = multiply_add(load(a + n % Run * job.a_step, n), load(b, n), totals[n]);
      }
      a += job.columns.a_step;
      b += job.columns.b_step;
    }
  }

  if (job.addend != nullptr) {
    const T* addend = job.addend + position * job.addend_step + channel;
    LAMINA_UNROLL
    for (Index n = 0; n < Run * Packets; ++n) {
      totals[n] += load(addend + n % Run * job.addend_step, n);
    }
  }
  T* c = job.c + position * job.c_step + channel;
  LAMINA_UNROLL
  for (Index n = 0; n < Run * Packets; ++n) {
    T* to = c + n % Run * job.c_step + n / Run * P::size;
    n / Run + 1 < Packets ? totals[n].store(to) : totals[n].store(to, lanes);
  }
}

// Covers as many of the positions from `position` on as make whole runs. The job is a copy, since a
// packet store may alias anything else.
template <Index Run, concepts::Scalar T>
LAMINA_FLATTEN LAMINA_NOINLINE void multiply_lane_runs(const LaneProducts<T> job, Index position) {
  constexpr Index size = Packet<T>::size;
  constexpr Index packets = Run == 1 ? 4 : 2;
  for (; position + Run <= job.positions; position += Run) {
    Index channel = 0;
    for (; channel + packets * size <= job.channels; channel += packets * size) {
      multiply_lane_tile<Run, packets>(job, position, channel, Whole{});
    }
    for (; channel + size < job.channels; channel += 2 * size) {
      multiply_lane_tile<Run, 2>(job, position, channel,
                                 (std::min)(size, job.channels - channel - size));
    }
    if (channel < job.channels) {
      multiply_lane_tile<Run, 1>(job, position, channel, job.channels - channel);
    }
  }
}

template <concepts::Scalar T>
void multiply_lanes(const LaneProducts<T>& job) {
  const Index rest = job.positions % 4;
  const Index done = job.positions - rest;
  if (done > 0) multiply_lane_runs<4>(job, 0);
  if (rest == 3) multiply_lane_runs<3>(job, done);
  if (rest == 2) multiply_lane_runs<2>(job, done);
  if (rest == 1) multiply_lane_runs<1>(job, done);
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
