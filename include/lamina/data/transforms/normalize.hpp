// Defines the `Normalize` transform, and `channel_statistics`, which computes its settings from a
// data set.
//
// `augment` calls a transform on each sample with a `context`, which gives views of the sample's
// input and target, and random numbers. Before that, it checks the transform's private
// `requirements` at compile time, and calls `validate` to check its settings.
#pragma once

#include <array>
#include <cmath>
#include <string_view>
#include <vector>

#include "lamina/core/access.hpp"
#include "lamina/core/requirement.hpp"
#include "lamina/core/settings.hpp"
#include "lamina/data/transforms/augment.hpp"
#include "lamina/data/transforms/pixels.hpp"

namespace lamina::inline LAMINA_ISA {

/// `Normalize` is a transform that computes (x - mean) / std for each channel, in both training and
/// evaluation. `mean` and `std` each hold one number for all channels, or one for each channel. The
/// channels are the input's first axis, so they may also be the columns of a table. `augment`
/// throws unless all the numbers are finite and `std` is positive.
struct Normalize {
  std::vector<double> mean{0};  ///< This is subtracted from the input.
  std::vector<double> std{1};   ///< The difference is divided by this.

  /// Normalises one sample in place. Throws if `mean` or `std` has the wrong length.
  void operator()(const auto& context) const {
    using X = decltype(context.input());
    using T = typename X::Element;
    constexpr Index area = detail::RowOf<typename X::Shape>::size;
    constexpr Index channels = detail::rows_of<typename X::Shape>;
    // The lengths are checked here too, because a user's transform may call this one directly, in
    // which case `augment` has not validated it.
    for (const Index length : {std::ssize(mean), std::ssize(std)}) {
      if (length != 1 && length != channels) validate<detail::InputIn<decltype(context)>>();
    }
    for (Index channel = 0; channel < channels; ++channel) {
      const auto centre = static_cast<T>(mean[mean.size() == 1 ? 0 : detail::to_size(channel)]);
      const auto deviation = static_cast<T>(std[std.size() == 1 ? 0 : detail::to_size(channel)]);
      T* plane = context.input().data() + channel * area;
      for (Index i = 0; i < area; ++i) plane[i] = (plane[i] - centre) / deviation;
    }
  }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "Normalize";

  template <class In, class Target>
  static constexpr auto requirements() {
    return detail::check_static<In>() &&
           LAMINA_NEEDS(detail::RealInput<In>, "Normalize needs one input, of float or double");
  }

  template <detail::RealInput In>
  void validate() const {
    constexpr Index channels = detail::rows_of<detail::ShapeOf<In>>;
    if (mean.empty() || std.empty()) detail::fail(name, " needs a mean and a std");
    detail::ChannelValues{mean}.check(name, "mean", channels);
    detail::ChannelValues{std}.check(name, "std", channels);
    for (std::size_t channel = 0; channel < std.size(); ++channel) {
      detail::check_above_zero(name, detail::text("the std of channel ", channel), std[channel]);
    }
  }
};

/// Returns the `Normalize` that gives each channel of a data set a mean of 0 and a standard
/// deviation of 1. It reads each sample once, as evaluation would. Throws if the data set is empty.
template <concepts::Dataset Data>
  requires detail::RealInput<detail::PlainInput<Data>>
Normalize channel_statistics(const Data& data) {
  using S = detail::ShapeOf<detail::PlainInput<Data>>;
  constexpr Index area = detail::RowOf<S>::size;
  const auto samples = static_cast<Index>(data.size());
  if (samples <= 0) detail::fail("channel_statistics needs a data set with at least one sample");

  // Each sample's mean and squared deviations are merged into the totals by Chan's parallel
  // variance formula, which avoids cancellation when the mean is large.
  std::vector<double> means(detail::to_size(detail::rows_of<S>));
  std::vector<double> squares(means.size());
  detail::BatcherFor<Data, float> batch{1};
  for (Index index = 0; index < samples; ++index) {
    batch.gather(data, std::array{index});
    const auto* plane = batch.inputs().data();
    const double weight = 1 / static_cast<double>(index + 1);
    for (std::size_t channel = 0; channel < means.size(); ++channel, plane += area) {
      double sum = 0;
      for (Index i = 0; i < area; ++i) sum += plane[i];
      const double mean = sum / area;
      double own_squares = 0;
      for (Index i = 0; i < area; ++i) own_squares += (plane[i] - mean) * (plane[i] - mean);
      const double delta = mean - means[channel];
      means[channel] += delta * weight;
      squares[channel] += own_squares / area + delta * delta * (1 - weight);
    }
  }
  for (double& value : squares) value = std::sqrt(value / static_cast<double>(samples));
  return {.mean = means, .std = squares};
}

}  // namespace lamina::inline LAMINA_ISA
