// Declares the backend interface for group, layer and RMS norm, which normalise each sample by
// itself. group_norm_kernels.hpp includes the implementations, and operations.hpp gives the
// conventions that all operations follow.
#pragma once

#include <cmath>

#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The statistics that normalise one group, as z = (x - mean - remainder) * reciprocal, where
// `reciprocal` is 1 / sqrt(variance + eps). The mean is kept in two parts, because the error of
// rounding a large mean to T could be significant beside a small standard deviation.
template <concepts::Scalar T>
struct GroupStatistics {
  static constexpr Index scalars = 3;

  T mean;
  T remainder;
  T reciprocal;

  // Computes the statistics of `count` elements from the sums of x - origin and of its square.
  LAMINA_HOST_DEVICE static GroupStatistics of(T origin, double sum, double squares, Index count,
                                               double eps) {
    const double inverse_count = 1 / static_cast<double>(count);
    const double shift = sum * inverse_count;
    const double variance = maximum(squares * inverse_count - shift * shift, 0.0);
    const auto rounded = static_cast<T>(double{origin} + shift);
    return {rounded, static_cast<T>(double{origin} - double{rounded} + shift),
            static_cast<T>(1 / std::sqrt(variance + eps))};
  }

  // `read` and `write` access one group's entry in an array that has `scalars` values for each
  // group.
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

// The sizes and arrays of y = z * weight + bias. The data is [sample][pixel][channel], and z is x
// normalised over all the pixels of a group of consecutive channels. With g = dy * weight and means
// taken over the group, the input's gradient is dx = reciprocal * (g - mean(g) - z mean(g z)).
template <concepts::Scalar T>
struct GroupNormOperands {
  Index samples = 0;
  Index pixels = 1;
  Index channels = 0;
  Index groups = 1;
  double eps = 0;
  // An RMS norm is a layer norm that is not centred, so it takes mean(x) and mean(g) to be zero.
  bool centred = true;
  const T* x = nullptr;
  const T* weight = nullptr;
  const T* bias = nullptr;
  // The forward pass saves the `GroupStatistics` of each sample's groups here. It is never null.
  T* statistics = nullptr;
  T* y = nullptr;
  const T* dy = nullptr;
  T* dx = nullptr;
  T* dweight = nullptr;
  T* dbias = nullptr;

  LAMINA_HOST_DEVICE Index group_channels() const { return channels / groups; }
  LAMINA_HOST_DEVICE Index group_size() const { return pixels * group_channels(); }
  LAMINA_HOST_DEVICE T weight_of(Index c) const { return weight != nullptr ? weight[c] : T(1); }
  LAMINA_HOST_DEVICE T bias_of(Index c) const { return bias != nullptr ? bias[c] : T(0); }
  // Returns whether the gradient of either parameter is wanted.
  bool learns() const { return dweight != nullptr || dbias != nullptr; }
};

// Each device specialises this with forward(queue, operands), backward(queue, operands) and
// workspace(queue, operands).
template <concepts::Device D, concepts::Scalar T>
struct GroupNormalisation;

// This has the functions of `GroupNormalisation`, for the case of one pixel and one group, in which
// each sample is a contiguous row.
template <concepts::Device D, concepts::Scalar T>
struct LayerNormalisation;

}  // namespace lamina::inline LAMINA_ISA::detail
