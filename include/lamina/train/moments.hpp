// Measures the mean and the standard deviation of each feature, for a `Standardize` layer.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <exception>
#include <limits>
#include <span>
#include <vector>

#include "lamina/core/element.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Accumulates the statistics by Welford's method in double, so a large mean costs no accuracy.
class FeatureMoments {
 public:
  explicit FeatureMoments(std::size_t features)
      : counts_(features), means_(features), squares_(features) {}

  // Adds whole samples, in which each feature has `run` consecutive elements, such as the pixels of
  // a channel. Values that are not finite are skipped, since masked padding may hold them.
  template <concepts::Scalar T>
  void add(std::span<const T> values, std::size_t run) {
    for (std::size_t first = 0; first < values.size(); first += run) {
      const std::size_t i = first / run % means_.size();
      for (const T value : values.subspan(first, run)) {
        if (!std::isfinite(value)) continue;
        const double change = value - means_[i];
        means_[i] += change / ++counts_[i];
        squares_[i] += change * (value - means_[i]);
      }
    }
  }

  // Combines the statistics of all ranks. If any rank passes an error, it throws on all of them.
  void merge(auto& link, const std::exception_ptr& error) {
    link.sum({}, error);
    if (link.size() == 1) return;
    const FeatureMoments mine = *this;
    link.sum(std::span<double>{counts_}, {});
    for (std::size_t i = 0; i < means_.size(); ++i) {
      means_[i] *= mine.counts_[i] / (std::max)(counts_[i], 1.0);
    }
    link.sum(std::span<double>{means_}, {});
    for (std::size_t i = 0; i < means_.size(); ++i) {
      const double offset = mine.means_[i] - means_[i];
      squares_[i] += mine.counts_[i] * offset * offset;
    }
    link.sum(std::span<double>{squares_}, {});
  }

  double mean(std::size_t feature) const { return means_[feature]; }

  // Returns the population standard deviation. A feature that is constant, apart from rounding
  // errors, gets 1, so that dividing by the result is safe.
  template <concepts::Scalar T>
  double deviation(std::size_t feature) const {
    const double spread = std::sqrt(squares_[feature] / (std::max)(counts_[feature], 1.0));
    const double rounding = 8 * std::numeric_limits<double>::epsilon() * std::abs(mean(feature));
    return spread <= rounding || spread < (std::numeric_limits<T>::min)() ? 1 : spread;
  }

 private:
  std::vector<double> counts_;
  std::vector<double> means_;
  // These are the sums of squared differences from the mean.
  std::vector<double> squares_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
