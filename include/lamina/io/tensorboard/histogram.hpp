// Computes the histogram of a tensor's values for TensorBoard.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

#include "lamina/core/element.hpp"
#include "lamina/io/plots/finite_range.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Summarises some finite numbers, and counts them in buckets of equal width.
struct Histogram {
  FiniteRange range;
  double count = 0;
  double sum = 0;
  double sum_of_squares = 0;
  std::vector<double> right_edges;
  std::vector<double> counts;
};

// Counts the finite values in 64 buckets, or in one if they are all equal.
template <concepts::Element T>
Histogram histogram_of(std::span<const T> values) {
  Histogram result;
  for (const T value : values) result.range.include(static_cast<double>(value));
  if (result.range.empty()) result.range = {.low = 0, .high = 0};
  const std::size_t buckets = result.range.low < result.range.high ? 64 : 1;
  const auto scale = static_cast<double>(buckets);
  result.counts.resize(buckets);
  for (std::size_t i = 1; i <= buckets; ++i) {
    result.right_edges.push_back(result.range.interpolate(static_cast<double>(i) / scale));
  }
  for (const T element : values) {
    const auto value = static_cast<double>(element);
    if (!std::isfinite(value)) continue;
    const auto bucket = static_cast<std::size_t>(result.range.fraction(value) * scale);
    ++result.counts[(std::min)(bucket, buckets - 1)];
    ++result.count;
    result.sum += value;
    result.sum_of_squares += value * value;
  }
  return result;
}

}  // namespace lamina::inline LAMINA_ISA::detail
