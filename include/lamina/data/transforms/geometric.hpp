// Provides code shared by the geometric transforms, which move pixels: crops, flips and affine
// maps. If a target is itself an image, such as a segmentation mask, it must be moved in the same
// way as the input.
#pragma once

#include <cmath>
#include <limits>
#include <string_view>
#include <type_traits>

#include "lamina/core/requirement.hpp"
#include "lamina/data/transforms/pixels.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns whether a target has a value for each pixel of the input, which means that its last two
// axes are the input's height and width.
template <concepts::StaticShape In, concepts::StaticShape Target>
constexpr bool is_per_pixel() {
  if constexpr (Target::rank < 2) {
    return false;
  } else {
    return ImageSize<Target>::height == ImageSize<In>::height &&
           ImageSize<Target>::width == ImageSize<In>::width;
  }
}

// Returns whether it is clear what to do with a target: either it is an image of the input's size,
// which moves too, or it is plainly not an image. A vector with as many elements as the input has
// pixels or values may be a flattened image, so it is rejected.
template <concepts::StaticShape In, concepts::StaticShape Target>
constexpr bool is_supported_target() {
  if (Target::rank >= 2) return is_per_pixel<In, Target>();
  return Target::size == 1 || (Target::size != ImageSize<In>::area && Target::size != In::size);
}

// Checks at compile time that a geometric transform can handle this input and these targets.
template <class In, Field... Targets>
constexpr auto check_geometric(List<Targets...> /*targets*/) {
  if constexpr (is_unmet<decltype(check_static<In, Targets...>())>) {
    return check_static<In, Targets...>();
  } else if constexpr (ImageInput<In>) {
    constexpr bool supported = (is_supported_target<ShapeOf<In>, ShapeOf<Targets>>() && ...);
    return LAMINA_NEEDS(supported,
                        "a transform that moves pixels needs a target that is an image to end in "
                        "the input's height and width, so that it can move too");
  } else {
    return LAMINA_NEEDS(ImageInput<In>,
                        "a transform that moves pixels needs one input of float or double, with "
                        "channels, height and width");
  }
}

// Calls `move(view, is_input)` for the sample's input, and for each target that is an image of the
// same height and width.
void move_input_and_targets(const auto& context, const auto& move) {
  using In = typename decltype(context.input())::Shape;
  move(context.input(), true);
  [[maybe_unused]] const auto move_target = [&]<class Y>(const Y& target) {
    static_assert(is_supported_target<In, typename Y::Shape>(),
                  "a target that is an image must end in the input's height and width");
    if constexpr (is_per_pixel<In, typename Y::Shape>()) move(target, false);
  };
  const auto targets = context.target();
  unpack(targets, [&](const auto&... all) { (move_target(all), ...); });
}

// Throws unless the target's element type `T` can represent `fill`.
template <concepts::Element T>
void check_target_fill(std::string_view owner, double fill) {
  using Limits = std::numeric_limits<T>;
  const bool fits = fill >= static_cast<double>(Limits::lowest()) &&
                    fill < static_cast<double>((Limits::max)()) + 1 &&
                    (std::is_floating_point_v<T> || fill == std::trunc(fill));
  if (!fits) fail(owner, " has a target_fill of ", fill, ", which the target's type cannot hold");
}

}  // namespace lamina::inline LAMINA_ISA::detail
