// Defines `pad` and `interpolate`, which change the sizes of a value's last axes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "lamina/trace/functions/axes.hpp"
#include "lamina/trace/graph/interpolation.hpp"
#include "lamina/trace/graph/joining.hpp"

namespace lamina::inline LAMINA_ISA {

/// `Interpolation` says how `interpolate` computes an element. `nearest` copies one, for any number
/// of spatial axes. The others interpolate along one, two or three axes.
enum class Interpolation : std::uint8_t { nearest = 0, linear = 1, bilinear = 2, trilinear = 3 };

/// These are the options of `interpolate`.
struct InterpolateOptions {
  /// The mode must suit the number of spatial axes.
  Interpolation mode = Interpolation::nearest;
  /// This lines up the centres of the corner elements, and not their outer edges. It does not go
  /// with `Interpolation::nearest`.
  bool align_corners = false;
};

namespace detail::trace {

template <Index... Counts>
struct PadAxes {
  static constexpr const char* name = "pad";
  static constexpr std::array<Index, sizeof...(Counts)> counts{Counts...};
  static constexpr int pairs = sizeof...(Counts) / 2;
  PadOptions options{};

  // Pair 0 belongs to the last axis.
  static constexpr Index before(int pair) { return counts[2 * to_size(pair)]; }
  static constexpr Index after(int pair) { return counts[2 * to_size(pair) + 1]; }

  static constexpr bool pads_batch(const Signature& x) {
    for (int pair = 0; pair < pairs; ++pair) {
      if (x.extent(-1 - pair) == dynamic && (before(pair) != 0 || after(pair) != 0)) return true;
    }
    return false;
  }

  static constexpr bool leaves_elements(const Signature& x) {
    for (int pair = 0; pair < pairs; ++pair) {
      const Index extent = x.extent(-1 - pair);
      if (extent != dynamic && extent + before(pair) + after(pair) <= 0) return false;
    }
    return true;
  }

  template <Operand X>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(pairs > 0 && counts.size() % 2 == 0 && pairs <= signature_of<X>.rank(),
                        "pad needs two counts for each axis that it pads, from the last axis on") &&
           LAMINA_NEEDS(!pads_batch(signature_of<X>),
                        "pad needs static axes, so it cannot pad the batch axis") &&
           LAMINA_NEEDS(leaves_elements(signature_of<X>),
                        "pad cannot remove all the elements of an axis");
  }

  static constexpr Signature result(Signature x) {
    for (int pair = 0; pair < pairs; ++pair) {
      x.shape[x.rank() - 1 - pair] += before(pair) + after(pair);
    }
    return x;
  }

  Term operator()(Term x) const {
    for (int pair = 0; pair < pairs; ++pair) {
      x = pad(x, x.rank() - 1 - pair, before(pair), after(pair), options);
    }
    return x;
  }
};

template <Index... Sizes>
struct ResizeAxes {
  static constexpr const char* name = "interpolate";
  static constexpr int count = sizeof...(Sizes);
  InterpolateOptions options{};

  template <Operand X>
  static constexpr auto requirements() {
    constexpr bool positive = ((Sizes > 0) && ...);
    return LAMINA_NEEDS(count > 0 && count <= 3 && count == signature_of<X>.rank() - 2,
                        "interpolate needs (batch, channels) and then one to three spatial axes, "
                        "with the new size of each") &&
           LAMINA_NEEDS(positive, "interpolate needs positive sizes") &&
           LAMINA_NEEDS(without_axes(signature_of<X>, all_axes(2)).dynamic_axes() == 0,
                        "interpolate needs static spatial axes") &&
           are_real<X>();
  }

  static constexpr Signature result(const Signature& x) {
    return {{x.shape[0], x.shape[1], Sizes...}, x.type};
  }

  Term operator()(Term x) const {
    const bool nearest = options.mode == Interpolation::nearest;
    if (nearest && options.align_corners) {
      fail("interpolate does not take align_corners with Interpolation::nearest");
    }
    if (!nearest && static_cast<int>(options.mode) != count) {
      constexpr std::array<const char*, 3> modes{"linear", "bilinear", "trilinear"};
      fail("interpolate needs Interpolation::nearest or Interpolation::", modes[to_size(count - 1)],
           " for the shape ", shape_text(x.extents()));
    }
    const AxisList<Index> sizes{Sizes...};
    for (int axis = x.rank(); axis-- > 2;) {
      x = nearest ? resize_nearest(x, axis, sizes[axis - 2])
                  : resize_linear(x, axis, sizes[axis - 2], options.align_corners);
    }
    return x;
  }
};

}  // namespace detail::trace

/// Adds elements before and after each of the last axes. The counts come in pairs that start with
/// the last axis, as in `pad<Left, Right, Top, Bottom>`, and a negative count removes elements.
/// Throws if an axis is too short to reflect or to wrap, or if `value` does not suit the mode or
/// the element type.
template <Index... Counts, detail::trace::Array X>
detail::trace::Result<detail::trace::PadAxes<Counts...>, X> pad(const X& x,
                                                                const PadOptions& options = {}) {
  return call(detail::trace::PadAxes<Counts...>{options}, x);
}

/// Resizes the axes after (batch, channels) to these sizes. Throws if the options do not suit each
/// other or the number of axes.
template <Index... Sizes, detail::trace::Array X>
detail::trace::Result<detail::trace::ResizeAxes<Sizes...>, X> interpolate(
    const X& x, const InterpolateOptions& options = {}) {
  return call(detail::trace::ResizeAxes<Sizes...>{options}, x);
}

}  // namespace lamina::inline LAMINA_ISA
