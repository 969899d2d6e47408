// Defines the `RandomErasing` transform, which follows torchvision's.
//
// `augment` calls a transform on each sample with a `context`, which gives views of the sample's
// input and target, and random numbers. Before that, it checks the transform's private
// `requirements` at compile time, and calls `validate` to check its settings.
#pragma once

#include <algorithm>
#include <cmath>
#include <string_view>

#include "lamina/core/access.hpp"
#include "lamina/core/requirement.hpp"
#include "lamina/core/settings.hpp"
#include "lamina/data/transforms/interval.hpp"
#include "lamina/data/transforms/pixels.hpp"

namespace lamina::inline LAMINA_ISA {

/// With probability `p`, `RandomErasing` overwrites a random rectangle of the input image.
/// `augment` throws if a setting is out of range.
struct RandomErasing {
  /// `p` is the probability of erasing, from 0 to 1.
  double p = 0.5;
  /// The rectangle's area, as a fraction of the image's, is drawn from this range.
  detail::Interval scale{0.02, 0.33};
  /// The rectangle's height divided by its width is drawn from this range.
  detail::Interval ratio{0.3, 3.3};
  /// The rectangle is filled with this value. Give one number, or one for each channel.
  detail::ChannelValues value{};
  /// If this is true, the rectangle is filled with standard normal noise instead of `value`.
  bool random = false;

  /// Changes one sample in place, during training only. Throws if a setting is out of range.
  void operator()(const auto& context) const {
    validate<detail::InputIn<decltype(context)>>();
    if (!context.training() || context.uniform() >= p) return;
    using Size = detail::ImageSize<typename decltype(context.input())::Shape>;
    // As in torchvision, the image is left unchanged if ten rectangles in a row do not fit in it.
    for (int attempt = 0; attempt < 10; ++attempt) {
      const double area = Size::area * scale.draw(context);
      const double aspect = std::exp(context.uniform(std::log(ratio.low), std::log(ratio.high)));
      const double height = std::nearbyint(std::sqrt(area * aspect));
      const double width = std::nearbyint(std::sqrt(area / aspect));
      if (height < Size::height && width < Size::width) {
        erase(context, static_cast<Index>(height), static_cast<Index>(width));
        return;
      }
    }
  }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "RandomErasing";

  template <class In, class Target>
  static constexpr auto requirements() {
    return detail::check_static<In>() &&
           LAMINA_NEEDS(
               detail::ImageInput<In>,
               "RandomErasing needs one input of float or double, with channels, height and width");
  }

  template <detail::ImageInput In>
  void validate() const {
    detail::check_fraction(name, "p", p);
    scale.check(name, "a scale of two numbers from 0 to 1", scale.low >= 0 && scale.high <= 1);
    ratio.check(name, "a ratio of two positive numbers", ratio.low > 0);
    value.check(name, "value", detail::rows_of<detail::ShapeOf<In>>);
  }

  void erase(const auto& context, Index height, Index width) const {
    using X = decltype(context.input());
    using Size = detail::ImageSize<typename X::Shape>;
    const Index top = context.integer(0, Size::height - height);
    const Index left = context.integer(0, Size::width - width);
    for (Index channel = 0; channel < Size::channels; ++channel) {
      for (Index y = top; y < top + height; ++y) {
        std::generate_n(
            context.input().data() + channel * Size::area + y * Size::width + left, width, [&] {
              return static_cast<typename X::Element>(random ? context.normal() : value[channel]);
            });
      }
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA
