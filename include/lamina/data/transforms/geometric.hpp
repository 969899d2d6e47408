// What the transforms that move pixels share: a target that is an image moves with the input.
#pragma once

#include <cmath>
#include <limits>
#include <string_view>
#include <type_traits>

#include "lamina/core/requirement.hpp"
#include "lamina/data/transforms/pixels.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Whether a target has a value for each pixel of the input.
template <concepts::StaticShape In, concepts::StaticShape Target>
constexpr bool covers() {
  if constexpr (Target::rank < 2) {
    return false;
  } else {
    return Raster<Target>::height == Raster<In>::height &&
           Raster<Target>::width == Raster<In>::width;
  }
}

// Whether a target either moves with the image, or is plainly not laid out like one.
template <concepts::StaticShape In, concepts::StaticShape Target>
constexpr bool can_follow() {
  if (Target::rank >= 2) return covers<In, Target>();
  return Target::size == 1 || (Target::size != Raster<In>::area && Target::size != In::size);
}

template <class In, Field... Targets>
constexpr auto geometric_verdict(List<Targets...> /*targets*/) {
  if constexpr (ImageInput<In>) {
    constexpr bool follows = (can_follow<ShapeOf<In>, ShapeOf<Targets>>() && ...);
    return LAMINA_NEEDS(follows,
                        "a transform that moves pixels needs a target that is an image to end in "
                        "the input's height and width, so that it can move too");
  } else {
    return LAMINA_NEEDS(ImageInput<In>,
                        "a transform that moves pixels needs one input of float or double, with "
                        "channels, height and width");
  }
}

// Calls move(view, is_input) for the input, and for each target that covers it.
void move_together(const auto& context, const auto& move) {
  using In = typename decltype(context.input())::Shape;
  move(context.input(), true);
  const auto follow = [&]<class Y>(const Y& target) {
    static_assert(can_follow<In, typename Y::Shape>(),
                  "a target that is an image must end in the input's height and width");
    if constexpr (covers<In, typename Y::Shape>()) move(target, false);
  };
  const auto targets = context.target();
  unpack(targets, [&](const auto&... each) { (follow(each), ...); });
}

// Throws unless a target's elements can hold the fill.
template <concepts::Element T>
void check_target_fill(std::string_view owner, double fill) {
  using Limits = std::numeric_limits<T>;
  const bool fits = fill >= static_cast<double>(Limits::lowest()) &&
                    fill < static_cast<double>((Limits::max)()) + 1 &&
                    (std::is_floating_point_v<T> || fill == std::trunc(fill));
  if (!fits) fail(owner, " has a target_fill of ", fill, ", which the target's type cannot hold");
}

}  // namespace lamina::inline LAMINA_ISA::detail
