#pragma once

#include "lamina/core/access.hpp"
#include "lamina/core/settings.hpp"
#include "lamina/data/transforms/geometric.hpp"

namespace lamina::inline LAMINA_ISA {

/// Swaps left and right with probability `p`, in a target that is an image too.
struct RandomHorizontalFlip {
  /// From 0 to 1, or `augment` throws.
  double p = 0.5;

  /// Changes one sample, in training. Throws as `augment` does.
  void operator()(const auto& context) const {
    validate<detail::InputIn<decltype(context)>>();
    if (!context.training() || context.uniform() >= p) return;
    detail::move_together(context,
                          [](const auto& image, bool) { detail::flip_horizontally(image); });
  }

 private:
  friend detail::PartAccess;

  template <class In, class Target>
  static constexpr auto requirements() {
    return detail::geometric_verdict<In>(detail::FieldsIn<Target>{});
  }

  template <detail::ImageInput In>
  void validate() const {
    detail::check_share("RandomHorizontalFlip", "p", p);
  }
};

/// Swaps top and bottom with probability `p`, in a target that is an image too.
struct RandomVerticalFlip {
  /// From 0 to 1, or `augment` throws.
  double p = 0.5;

  /// Changes one sample, in training. Throws as `augment` does.
  void operator()(const auto& context) const {
    validate<detail::InputIn<decltype(context)>>();
    if (!context.training() || context.uniform() >= p) return;
    detail::move_together(context, [](const auto& image, bool) { detail::flip_vertically(image); });
  }

 private:
  friend detail::PartAccess;

  template <class In, class Target>
  static constexpr auto requirements() {
    return detail::geometric_verdict<In>(detail::FieldsIn<Target>{});
  }

  template <detail::ImageInput In>
  void validate() const {
    detail::check_share("RandomVerticalFlip", "p", p);
  }
};

}  // namespace lamina::inline LAMINA_ISA
