// Defines the `RandomAffine` transform, which follows torchvision's.
//
// `augment` calls a transform on each sample with a `context`, which gives views of the sample's
// input and target, and random numbers. Before that, it checks the transform's private
// `requirements` at compile time, and calls `validate` to check its settings.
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

// `AffineMove` holds the random parameters that `RandomAffine` draws for one sample. Angles are in
// degrees, lengths are in pixels, and pairs are (x, y).
struct AffineMove {
  double angle = 0;
  std::array<double, 2> shift{};
  double scale = 1;
  std::array<double, 2> shear{};
  // The centre of rotation is measured from the middle of the image.
  std::array<double, 2> centre{};

  // Returns the map from each output pixel to the input point that it shows. That is the inverse of
  // the transform, which shears, rotates and scales about the centre, and then translates.
  AffineMap inverse() const {
    constexpr double radian = std::numbers::pi / 180;
    const double rotation = angle * radian;
    const double shear_y = shear[1] * radian;
    const double tan_shear_x = std::tan(shear[0] * radian);
    const double a = std::cos(rotation - shear_y) / std::cos(shear_y);
    const double c = std::sin(rotation - shear_y) / std::cos(shear_y);
    const double b = -a * tan_shear_x - std::sin(rotation);
    const double d = -c * tan_shear_x + std::cos(rotation);
    const double x = centre[0] + shift[0];
    const double y = centre[1] + shift[1];
    return {d / scale,  -b / scale, centre[0] - (d * x - b * y) / scale,
            -c / scale, a / scale,  centre[1] - (a * y - c * x) / scale};
  }
};

}  // namespace detail

/// Rotates, translates, scales and shears an image by random amounts. A target that is an image is
/// transformed in the same way. Give a range of angles in degrees as `{low, high}`, or as one
/// number x for `{-x, x}`. `augment` throws if a setting is out of range.
struct RandomAffine {
  /// The angle of clockwise rotation is drawn from this range.
  detail::Interval degrees{};
  /// These are the largest translations, as fractions of the width and the height. A translation is
  /// rounded to whole pixels.
  std::array<double, 2> translate{};
  /// The scale factor is drawn from this range.
  detail::Interval scale{1, 1};
  /// The angle of the shear along the width is drawn from this range.
  detail::Interval shear{};
  /// The angle of the shear along the height is drawn from this range.
  detail::Interval shear_y{};
  /// `interpolation` sets how pixels are interpolated. A target of integers always uses `nearest`.
  InterpolationMode interpolation = InterpolationMode::nearest;
  /// Areas outside the original image get this value. Give one number, or one for each channel.
  detail::ChannelValues fill{};
  /// `center` is the (x, y) of the centre of rotation, measured from the top left corner. The
  /// default is the middle of the image.
  std::optional<std::array<double, 2>> center{};
  /// `target_fill` takes the place of `fill` for a target that is an image.
  double target_fill = 0;

  /// Transforms one sample in place, during training only. Throws if a setting is out of range.
  void operator()(const auto& context) const {
    validate<detail::InputIn<decltype(context)>>();
    if (!context.training()) return;
    using Size = detail::ImageSize<typename decltype(context.input())::Shape>;
    constexpr std::array<double, 2> size{Size::width, Size::height};
    detail::AffineMove move{.angle = degrees.draw(context), .scale = scale.draw(context)};
    for (std::size_t axis = 0; axis < 2; ++axis) {
      move.shift[axis] = std::nearbyint(context.uniform(-1, 1) * translate[axis] * size[axis]);
      move.shear[axis] = (axis == 0 ? shear : shear_y).draw(context);
      if (center) move.centre[axis] = (*center)[axis] - size[axis] / 2;
    }
    const detail::AffineMap map = move.inverse();
    const detail::ChannelValues target_fills = target_fill;
    detail::move_input_and_targets(context, [&]<class X>(const X& image, bool is_input) {
      if (!is_input) detail::check_target_fill<typename X::Element>(name, target_fill);
      detail::resample(image, map, interpolation, is_input ? fill : target_fills);
    });
  }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "RandomAffine";

  template <class In, class Target>
  static constexpr auto requirements() {
    return detail::check_geometric<In>(detail::FieldsIn<Target>{});
  }

  template <detail::ImageInput In>
  void validate() const {
    degrees.check(name, "finite degrees");
    for (const double fraction : translate) detail::check_fraction(name, "translate", fraction);
    scale.check(name, "a scale of two positive numbers", scale.low > 0);
    for (const detail::Interval& range : {shear, shear_y}) {
      range.check(name, "a shear of less than 90 degrees", range.low > -90 && range.high < 90);
    }
    fill.check(name, "fill", detail::rows_of<detail::ShapeOf<In>>);
    if (center && !std::isfinite((*center)[0] + (*center)[1])) {
      detail::fail(name, " needs a finite center");
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA
