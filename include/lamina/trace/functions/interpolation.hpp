// Defines `interpolate` and `interpolate_as`, which resize an image or a signal to given sizes, by
// a factor, or to the sizes of another value.
#pragma once

#include <array>
#include <cstdint>

#include "lamina/trace/functions/axes.hpp"
#include "lamina/trace/graph/interpolation.hpp"

namespace lamina::inline LAMINA_ISA {

/// `Interpolation` says how `interpolate` computes an element. `nearest` copies one, for any number
/// of spatial axes, and so does `nearest_exact`, which measures from the elements' centres. The
/// others interpolate along one, two or three axes, and `bicubic` along two.
enum class Interpolation : std::uint8_t {
  nearest = 0,
  linear = 1,
  bilinear = 2,
  trilinear = 3,
  nearest_exact = 4,
  bicubic = 5,
};

/// These are the options of `interpolate`.
struct InterpolateOptions {
  /// The mode must suit the number of spatial axes.
  Interpolation mode = Interpolation::nearest;
  /// This lines up the centres of the corner elements, and not their outer edges. It does not go
  /// with `Interpolation::nearest` or `Interpolation::nearest_exact`.
  bool align_corners = false;
};

/// Makes `interpolate` multiply the size of each spatial axis by `Numerator / Denominator`, and
/// round down. PyTorch calls this `scale_factor`.
template <Index Numerator, Index Denominator = 1>
struct ScaleFactor {};

namespace detail::trace {

// Resizes the spatial axes of x to those of `extents`. `step` is as in `output_spacing`.
LAMINA_LAZY Term resize(Term x, const Extents& extents, const InterpolateOptions& options,
                        double step = 0) {
  const char* function = x.graph->function;
  const int count = x.rank() - 2;
  const bool exact = options.mode == Interpolation::nearest_exact;
  const bool nearest = exact || options.mode == Interpolation::nearest;
  const bool cubic = options.mode == Interpolation::bicubic;
  if (nearest && options.align_corners) {
    fail(function, " does not take align_corners with Interpolation::nearest");
  }
  if (!nearest && (cubic ? 2 : static_cast<int>(options.mode)) != count) {
    constexpr std::array<const char*, 3> modes{"linear", "bilinear", "trilinear"};
    fail(function, " needs Interpolation::nearest or Interpolation::", modes[to_size(count - 1)],
         " for the shape ", shape_text(x.extents()));
  }
  for (int axis = x.rank(); axis-- > 2;) {
    const SymInt& size = extents[axis];
    if (size.has_batch() || x.extent(axis).has_batch()) {
      fail(function, " cannot resize the batch axis, or resize to it");
    }
    if (!require_at_least(x.extent(axis), 1, function, "an input size") ||
        !require_at_least(size, 1, function, "an output size")) {
      fail(function, " needs sizes of at least 1, but would resize ", shape_text(x.extents()),
           " to ", shape_text(extents));
    }
    if (nearest) {
      x = resize_nearest(x, axis, size, step, exact);
    } else {
      x = cubic ? resize_cubic(x, axis, size, options.align_corners, step)
                : resize_linear(x, axis, size, options.align_corners, step);
    }
  }
  return x;
}

constexpr bool has_spatial_axes(const Signature& x) { return x.rank() >= 3 && x.rank() <= 5; }

template <Index... Sizes>
struct ResizeAxes {
  static constexpr const char* name = "interpolate";
  static constexpr int count = sizeof...(Sizes);
  InterpolateOptions options{};

  template <Operand X>
  static constexpr auto requirements() {
    constexpr bool positive = ((Sizes > 0) && ...);
    return LAMINA_NEEDS(has_spatial_axes(signature_of<X>) && count == signature_of<X>.rank() - 2,
                        "interpolate needs (batch, channels) and then one to three spatial axes, "
                        "with the new size of each") &&
           LAMINA_NEEDS(positive, "interpolate needs positive sizes") && are_real<X>();
  }

  static constexpr Signature result(const Signature& x) {
    return {{x.shape[0], x.shape[1], Sizes...}, x.type};
  }

  Term operator()(Term x) const { return resize(x, {x.extent(0), x.extent(1), Sizes...}, options); }
};

template <class Factor>
struct ScaleAxes;

template <Index Numerator, Index Denominator>
struct ScaleAxes<ScaleFactor<Numerator, Denominator>> {
  static constexpr const char* name = "interpolate";
  InterpolateOptions options{};

  static constexpr bool leaves_elements(const Signature& x) {
    for (int axis = 2; axis < x.rank(); ++axis) {
      if (x.shape[axis] != dynamic && x.shape[axis] * Numerator < Denominator) return false;
    }
    return true;
  }

  template <Operand X>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(has_spatial_axes(signature_of<X>),
                        "interpolate needs (batch, channels) and then one to three spatial axes") &&
           LAMINA_NEEDS(Numerator > 0 && Denominator > 0 && leaves_elements(signature_of<X>),
                        "interpolate needs a positive ScaleFactor that leaves some elements") &&
           are_real<X>();
  }

  static constexpr Signature result(Signature x) {
    for (int axis = 2; axis < x.rank(); ++axis) {
      if (x.shape[axis] != dynamic) x.shape[axis] = x.shape[axis] * Numerator / Denominator;
    }
    return x;
  }

  Term operator()(Term x) const {
    Extents extents = x.extents();
    for (int axis = 2; axis < x.rank(); ++axis) {
      extents[axis] = floor_divide(extents[axis] * Numerator, Denominator);
    }
    return resize(x, extents, options, double{Denominator} / double{Numerator});
  }
};

struct ResizeAsOther {
  static constexpr const char* name = "interpolate_as";
  InterpolateOptions options{};

  template <Operand X, Operand Other>
  static constexpr auto requirements() {
    constexpr bool same_rank = signature_of<X>.rank() == signature_of<Other>.rank();
    return LAMINA_NEEDS(has_spatial_axes(signature_of<X>) && same_rank,
                        "interpolate_as needs two values with (batch, channels) and then the same "
                        "number of spatial axes, from one to three") &&
           are_real<X>();
  }

  static constexpr Signature result(Signature x, const Signature& other) {
    for (int axis = 2; axis < x.rank(); ++axis) x.shape[axis] = other.shape[axis];
    return x;
  }

  Term operator()(Term x, Term other) const { return resize(x, other.extents(), options); }
};

template <class Factor>
concept IsScaleFactor = requires { ScaleAxes<Factor>::name; };

}  // namespace detail::trace

/// Resizes the axes after (batch, channels) to these sizes. Throws if the options do not suit each
/// other or the number of axes.
template <Index... Sizes, detail::trace::Array X>
detail::trace::Result<detail::trace::ResizeAxes<Sizes...>, X> interpolate(
    const X& x, const InterpolateOptions& options = {}) {
  return call(detail::trace::ResizeAxes<Sizes...>{options}, x);
}

/// Resizes the axes after (batch, channels) by a `ScaleFactor`. It also throws if a dynamic axis
/// would have no elements left.
template <detail::trace::IsScaleFactor Factor, detail::trace::Array X>
detail::trace::Result<detail::trace::ScaleAxes<Factor>, X> interpolate(
    const X& x, const InterpolateOptions& options = {}) {
  return call(detail::trace::ScaleAxes<Factor>{options}, x);
}

/// Resizes the axes of x after (batch, channels) to the sizes that they have in `other`, whose
/// elements are not read. It throws as `interpolate` does.
template <detail::trace::Array X, detail::trace::Array Other>
detail::trace::Result<detail::trace::ResizeAsOther, X, Other> interpolate_as(
    const X& x, const Other& other, const InterpolateOptions& options = {}) {
  return call(detail::trace::ResizeAsOther{options}, x, other);
}

}  // namespace lamina::inline LAMINA_ISA
