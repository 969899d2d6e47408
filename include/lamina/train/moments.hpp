// The mean and the standard deviation of each feature of a data set.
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

// Welford's method in double, which loses nothing to a large mean.
class FeatureMoments {
 public:
  // A feature has `run` consecutive elements.
  FeatureMoments(std::size_t features, std::size_t run)
      : run_(run), counts_(features), means_(features), squares_(features) {}

  // Takes whole samples. A value that is not finite, as masked padding may be, does not count.
  template <concepts::Scalar T>
  void add(std::span<const T> values) {
    for (std::size_t first = 0; first < values.size(); first += run_) {
      const std::size_t i = first / run_ % means_.size();
      for (const T value : values.subspan(first, run_)) {
        if (!std::isfinite(value)) continue;
        const double change = value - means_[i];
        means_[i] += change / ++counts_[i];
        squares_[i] += change * (value - means_[i]);
      }
    }
  }

  // Takes in the samples of all the other ranks. If any has an error, it throws on all.
  void merge(auto& ranks, const std::exception_ptr& error) {
    ranks.sum({}, error);
    if (ranks.size() == 1) return;
    const FeatureMoments mine = *this;
    ranks.sum(std::span<double>{counts_}, {});
    for (std::size_t i = 0; i < means_.size(); ++i) {
      means_[i] *= mine.counts_[i] / (std::max)(counts_[i], 1.0);
    }
    ranks.sum(std::span<double>{means_}, {});
    for (std::size_t i = 0; i < means_.size(); ++i) {
      const double offset = mine.means_[i] - means_[i];
      squares_[i] += mine.counts_[i] * offset * offset;
    }
    ranks.sum(std::span<double>{squares_}, {});
  }

  double mean(std::size_t feature) const { return means_[feature]; }

  // That of the whole population. A feature that is constant, but for rounding, gets 1.
  template <concepts::Scalar T>
  double deviation(std::size_t feature) const {
    const double spread = std::sqrt(squares_[feature] / (std::max)(counts_[feature], 1.0));
    const double rounding = 8 * std::numeric_limits<double>::epsilon() * std::abs(mean(feature));
    return spread <= rounding || spread < (std::numeric_limits<T>::min)() ? 1 : spread;
  }

 private:
  std::size_t run_;
  std::vector<double> counts_;
  std::vector<double> means_;
  std::vector<double> squares_;  // summed about the mean
};

}  // namespace lamina::inline LAMINA_ISA::detail
