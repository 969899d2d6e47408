// Defines the transforms that mirror an image at random.
//
// `augment` calls a transform on each sample with a `context`, which gives views of the sample's
// input and target, and random numbers. Before that, it checks the transform's private
// `requirements` at compile time, and calls `validate` to check its settings.
#pragma once

#include "lamina/core/access.hpp"
#include "lamina/core/settings.hpp"
#include "lamina/data/transforms/geometric.hpp"

namespace lamina::inline LAMINA_ISA {

/// With probability `p`, `RandomHorizontalFlip` mirrors an image from left to right. A target that
/// is an image is mirrored too.
struct RandomHorizontalFlip {
  /// `p` is the probability of a flip. `augment` throws unless it is from 0 to 1.
  double p = 0.5;

  /// Changes one sample in place, during training only. Throws if `p` is out of range.
  void operator()(const auto& context) const {
    validate<detail::InputIn<decltype(context)>>();
    if (!context.training() || context.uniform() >= p) return;
    detail::move_input_and_targets(
        context, [](const auto& image, bool) { detail::flip_horizontally(image); });
  }

 private:
  friend detail::PartAccess;

  template <class In, class Target>
  static constexpr auto requirements() {
    return detail::check_geometric<In>(detail::FieldsIn<Target>{});
  }

  template <detail::ImageInput In>
  void validate() const {
    detail::check_fraction("RandomHorizontalFlip", "p", p);
  }
};

/// With probability `p`, `RandomVerticalFlip` mirrors an image from top to bottom. A target that is
/// an image is mirrored too.
struct RandomVerticalFlip {
  /// `p` is the probability of a flip. `augment` throws unless it is from 0 to 1.
  double p = 0.5;

  /// Changes one sample in place, during training only. Throws if `p` is out of range.
  void operator()(const auto& context) const {
    validate<detail::InputIn<decltype(context)>>();
    if (!context.training() || context.uniform() >= p) return;
    detail::move_input_and_targets(context,
                                   [](const auto& image, bool) { detail::flip_vertically(image); });
  }

 private:
  friend detail::PartAccess;

  template <class In, class Target>
  static constexpr auto requirements() {
    return detail::check_geometric<In>(detail::FieldsIn<Target>{});
  }

  template <detail::ImageInput In>
  void validate() const {
    detail::check_fraction("RandomVerticalFlip", "p", p);
  }
};

}  // namespace lamina::inline LAMINA_ISA
