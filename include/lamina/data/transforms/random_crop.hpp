// Defines the `RandomCrop` transform, which shifts an image by a random number of pixels.
//
// `augment` calls a transform on each sample with a `context`, which gives views of the sample's
// input and target, and random numbers. Before that, it checks the transform's private
// `requirements` at compile time, and calls `validate` to check its settings.
#pragma once

#include <string_view>

#include "lamina/core/access.hpp"
#include "lamina/data/transforms/geometric.hpp"

namespace lamina::inline LAMINA_ISA {

/// Pads an image on every side, and crops it back to its original size at a random position. A
/// target that is an image is cropped in the same way. `augment` throws if the padding is negative,
/// or is not less than both the height and the width.
struct RandomCrop {
  /// This many pixels are added on each side.
  Index padding = 0;
  /// The padding has this value. Give one number, or one for each channel.
  detail::ChannelValues fill{};
  /// `padding_mode` sets how the padding is filled. Only `constant` uses `fill` and `target_fill`.
  PaddingMode padding_mode = PaddingMode::constant;
  /// `target_fill` takes the place of `fill` for a target that is an image. The loss's
  /// `ignore_index` is a usual choice.
  double target_fill = 0;

  /// Crops one sample in place, during training only. Throws if a setting is out of range.
  void operator()(const auto& context) const {
    validate<detail::InputIn<decltype(context)>>();
    if (!context.training()) return;
    const Index top = context.integer(-padding, padding);
    const Index left = context.integer(-padding, padding);
    const detail::ChannelValues target_fills = target_fill;
    detail::move_input_and_targets(context, [&]<class X>(const X& image, bool is_input) {
      if (!is_input) detail::check_target_fill<typename X::Element>(name, target_fill);
      detail::crop_at(image, top, left, padding_mode, is_input ? fill : target_fills);
    });
  }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "RandomCrop";

  template <class In, class Target>
  static constexpr auto requirements() {
    return detail::check_geometric<In>(detail::FieldsIn<Target>{});
  }

  template <detail::ImageInput In>
  void validate() const {
    detail::check_padding<detail::ShapeOf<In>>(name, padding);
    fill.check(name, "fill", detail::rows_of<detail::ShapeOf<In>>);
  }
};

}  // namespace lamina::inline LAMINA_ISA
