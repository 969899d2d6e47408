#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <numbers>
#include <optional>
#include <string_view>

#include "lamina/core/access.hpp"
#include "lamina/core/settings.hpp"
#include "lamina/data/transforms/geometric.hpp"
#include "lamina/data/transforms/interval.hpp"
#include "lamina/data/transforms/resample.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// One draw of RandomAffine. Angles are in degrees, and lengths in pixels.
struct AffineMove {
  double angle = 0;
  std::array<double, 2> shift{};
  double scale = 1;
  std::array<double, 2> shear{};
  std::array<double, 2> centre{};  // from the middle of the image

  // The move shears, turns and zooms about the centre, and then shifts. Pixels need its inverse.
  AffineMap inverse() const {
    constexpr double radian = std::numbers::pi / 180;
    const double turn = angle * radian;
    const double tilt = shear[1] * radian;
    const double slant = std::tan(shear[0] * radian);
    const double a = std::cos(turn - tilt) / std::cos(tilt);
    const double c = std::sin(turn - tilt) / std::cos(tilt);
    const double b = -a * slant - std::sin(turn);
    const double d = -c * slant + std::cos(turn);
    const double x = centre[0] + shift[0];
    const double y = centre[1] + shift[1];
    return {d / scale,  -b / scale, centre[0] - (d * x - b * y) / scale,
            -c / scale, a / scale,  centre[1] - (a * y - c * x) / scale};
  }
};

}  // namespace detail

/// Turns, shifts, zooms and shears an image by random amounts. A target that is an image moves too.
/// An angle's range is `{low, high}` in degrees, or one number for as far either way. `augment`
/// throws if a setting is out of range.
struct RandomAffine {
  /// Clockwise.
  detail::Interval degrees{};
  /// The longest shifts, as shares of the width and the height. Shifts are whole pixels.
  std::array<double, 2> translate{};
  /// The least and the greatest zoom.
  detail::Interval scale{1, 1};
  /// Along the width.
  detail::Interval shear{};
  /// Along the height.
  detail::Interval shear_y{};
  /// A target of integers always takes the nearest pixel.
  InterpolationMode interpolation = InterpolationMode::nearest;
  /// One number, or one for each channel.
  detail::ChannelValues fill{};
  /// The x and y of the point to turn about, from the top left corner. The default is the middle.
  std::optional<std::array<double, 2>> center{};
  /// The fill of a target that is an image.
  double target_fill = 0;

  /// Changes one sample, in training. Throws as `augment` does.
  void operator()(const auto& context) const {
    validate<detail::InputIn<decltype(context)>>();
    if (!context.training()) return;
    using R = detail::Raster<typename decltype(context.input())::Shape>;
    constexpr std::array<double, 2> size{R::width, R::height};
    detail::AffineMove move{.angle = degrees.draw(context), .scale = scale.draw(context)};
    for (std::size_t axis = 0; axis < 2; ++axis) {
      move.shift[axis] = std::nearbyint(context.uniform(-1, 1) * translate[axis] * size[axis]);
      move.shear[axis] = (axis == 0 ? shear : shear_y).draw(context);
      if (center) move.centre[axis] = (*center)[axis] - size[axis] / 2;
    }
    const detail::AffineMap map = move.inverse();
    const detail::ChannelValues blank = target_fill;
    detail::move_together(context, [&]<class X>(const X& image, bool is_input) {
      if (!is_input) detail::check_target_fill<typename X::Element>(name, target_fill);
      detail::resample(image, map, interpolation, is_input ? fill : blank);
    });
  }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "RandomAffine";

  template <class In, class Target>
  static constexpr auto requirements() {
    return detail::geometric_verdict<In>(detail::FieldsIn<Target>{});
  }

  template <detail::ImageInput In>
  void validate() const {
    degrees.check(name, "finite degrees");
    for (const double share : translate) detail::check_share(name, "translate", share);
    scale.check(name, "a scale of two positive numbers", scale.low > 0);
    for (const detail::Interval& each : {shear, shear_y}) {
      each.check(name, "a shear of less than 90 degrees", each.low > -90 && each.high < 90);
    }
    fill.check(name, "fill", detail::rows_of<detail::ShapeOf<In>>);
    if (center && !std::isfinite((*center)[0] + (*center)[1])) {
      detail::fail(name, " needs a finite center");
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA
