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

/// With probability `p`, overwrites a random rectangle of the input. `augment` throws if a setting
/// is out of range.
struct RandomErasing {
  /// From 0 to 1.
  double p = 0.5;
  /// The rectangle's share of the image's area.
  detail::Interval scale{0.02, 0.33};
  /// Its height over its width.
  detail::Interval ratio{0.3, 3.3};
  /// One number, or one for each channel.
  detail::ChannelValues value{};
  /// Writes standard normal noise in place of `value`.
  bool random = false;

  /// Changes one sample, in training. Throws as `augment` does.
  void operator()(const auto& context) const {
    validate<detail::InputIn<decltype(context)>>();
    if (!context.training() || context.uniform() >= p) return;
    using R = detail::Raster<typename decltype(context.input())::Shape>;
    // As in torchvision, the image stays whole if ten rectangles in a row are too large.
    for (int attempt = 0; attempt < 10; ++attempt) {
      const double area = R::area * scale.draw(context);
      const double aspect = std::exp(context.uniform(std::log(ratio.low), std::log(ratio.high)));
      const double height = std::nearbyint(std::sqrt(area * aspect));
      const double width = std::nearbyint(std::sqrt(area / aspect));
      if (height < R::height && width < R::width) {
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
    return LAMINA_NEEDS(
        detail::ImageInput<In>,
        "RandomErasing needs one input of float or double, with channels, height and width");
  }

  template <detail::ImageInput In>
  void validate() const {
    detail::check_share(name, "p", p);
    scale.check(name, "a scale of two numbers from 0 to 1", scale.low >= 0 && scale.high <= 1);
    ratio.check(name, "a ratio of two positive numbers", ratio.low > 0);
    value.check(name, "value", detail::rows_of<detail::ShapeOf<In>>);
  }

  void erase(const auto& context, Index height, Index width) const {
    using X = decltype(context.input());
    using R = detail::Raster<typename X::Shape>;
    const Index top = context.integer(0, R::height - height);
    const Index left = context.integer(0, R::width - width);
    for (Index channel = 0; channel < R::channels; ++channel) {
      for (Index y = top; y < top + height; ++y) {
        std::generate_n(
            context.input().data() + channel * R::area + y * R::width + left, width, [&] {
              return static_cast<typename X::Element>(random ? context.normal() : value[channel]);
            });
      }
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA
