#pragma once

#include <string_view>

#include "lamina/core/access.hpp"
#include "lamina/data/transforms/geometric.hpp"

namespace lamina::inline LAMINA_ISA {

/// Pads an image on every side, and crops it back to its size at a random place. A target that is
/// an image moves too. `augment` throws if the padding is negative, or as long as a side.
struct RandomCrop {
  /// In pixels.
  Index padding = 0;
  /// One number, or one for each channel.
  detail::ChannelValues fill{};
  /// Only `constant` uses the fills.
  PaddingMode padding_mode = PaddingMode::constant;
  /// The fill of a target that is an image, such as the loss's `ignore_index`.
  double target_fill = 0;

  /// Changes one sample, in training. Throws as `augment` does.
  void operator()(const auto& context) const {
    validate<detail::InputIn<decltype(context)>>();
    if (!context.training()) return;
    const Index top = context.integer(-padding, padding);
    const Index left = context.integer(-padding, padding);
    const detail::ChannelValues blank = target_fill;
    detail::move_together(context, [&]<class X>(const X& image, bool is_input) {
      if (!is_input) detail::check_target_fill<typename X::Element>(name, target_fill);
      detail::crop_at(image, top, left, padding_mode, is_input ? fill : blank);
    });
  }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "RandomCrop";

  template <class In, class Target>
  static constexpr auto requirements() {
    return detail::geometric_verdict<In>(detail::FieldsIn<Target>{});
  }

  template <detail::ImageInput In>
  void validate() const {
    detail::check_padding<detail::ShapeOf<In>>(name, padding);
    fill.check(name, "fill", detail::rows_of<detail::ShapeOf<In>>);
  }
};

}  // namespace lamina::inline LAMINA_ISA
