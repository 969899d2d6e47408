// The part of the device seam for the normalisations that look at one sample at a time.
#pragma once

#include <cmath>

#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// What normalises one group: z = (x - mean - remainder) * reciprocal. The mean is in two parts,
// because rounding a large one would cost more than a small deviation can bear.
template <concepts::Scalar T>
struct GroupStatistics {
  static constexpr Index scalars = 3;

  T mean;
  T remainder;
  T reciprocal;

  // From the sums of x - origin and of its square, over `count` elements.
  LAMINA_HOST_DEVICE static GroupStatistics of(T origin, double sum, double squares, Index count,
                                               double eps) {
    const double share = 1 / static_cast<double>(count);
    const double shift = sum * share;
    const double variance = maximum(squares * share - shift * shift, 0.0);
    const auto rounded = static_cast<T>(double{origin} + shift);
    return {rounded, static_cast<T>(double{origin} - double{rounded} + shift),
            static_cast<T>(1 / std::sqrt(variance + eps))};
  }

  LAMINA_HOST_DEVICE static GroupStatistics read(const T* all, Index group) {
    const T* own = all + scalars * group;
    return {own[0], own[1], own[2]};
  }

  LAMINA_HOST_DEVICE void write(T* all, Index group) const {
    T* own = all + scalars * group;
    own[0] = mean;
    own[1] = remainder;
    own[2] = reciprocal;
  }

  template <Lanes V>
  LAMINA_INLINE LAMINA_HOST_DEVICE V normalise(V x) const {
    return (x - V(mean) - V(remainder)) * V(reciprocal);
  }
};

// y = z * weight + bias for [sample][pixel][channel], where z is x normalised over all the pixels
// of a group of consecutive channels. With g = dy * weight and means over the group,
// dx = reciprocal * (g - mean(g) - z mean(g z)).
template <concepts::Scalar T>
struct GroupNormOperands {
  Index samples = 0;
  Index pixels = 1;
  Index channels = 0;
  Index groups = 1;
  double eps = 0;
  const T* x = nullptr;
  const T* weight = nullptr;
  const T* bias = nullptr;
  T* statistics = nullptr;  // of each group of each sample; never null
  T* y = nullptr;
  const T* dy = nullptr;
  T* dx = nullptr;
  T* dweight = nullptr;
  T* dbias = nullptr;

  LAMINA_HOST_DEVICE Index group_channels() const { return channels / groups; }
  LAMINA_HOST_DEVICE Index group_size() const { return pixels * group_channels(); }
  LAMINA_HOST_DEVICE T weight_of(Index c) const { return weight != nullptr ? weight[c] : T(1); }
  LAMINA_HOST_DEVICE T bias_of(Index c) const { return bias != nullptr ? bias[c] : T(0); }
  bool learns() const { return dweight != nullptr || dbias != nullptr; }
};

// forward, backward and workspace, each of (queue, operands).
template <concepts::Device D, concepts::Scalar T>
struct GroupNormalisation;

// The same for one pixel and one group, so that a sample is a contiguous row.
template <concepts::Device D, concepts::Scalar T>
struct LayerNormalisation;

}  // namespace lamina::inline LAMINA_ISA::detail
