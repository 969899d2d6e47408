// Defines `Upsample`, which enlarges images by repeating or interpolating their pixels.
//
// The layout is channels-last. The kernels are functors that `for_each_cell` (backend/rowwise.hpp)
// calls with a pixel's index in the batch, and with an object that loads and stores some of that
// pixel's channels: a SIMD vector of them on the CPU, and one on a GPU. Each kernel states its
// number of calls per sample as `rows`, and about how many values one call touches as `reads`.
#pragma once

#include <type_traits>

#include "lamina/backend/rowwise_kernels.hpp"
#include "lamina/layers/layer.hpp"
#include "lamina/layers/options.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Maps between the input and output positions of one axis, which grows from `In` to `In * Scale`.
// Output o lies at the input coordinate (step * o + first) / unit. Holding that fraction in
// integers keeps the interpolation weights accurate at any size. `Aligned` is `AlignCorners`.
template <Index In, Index Scale, bool Aligned>
struct ScaledAxis {
  static constexpr Index in = In;
  static constexpr Index scale = Scale;
  static constexpr Index out = In * Scale;

  // An axis with a single input has no corners to align.
  static constexpr bool corners = Aligned && In > 1;
  static constexpr Index step = corners ? In - 1 : 2;
  static constexpr Index first = corners ? 0 : 1 - Scale;
  static constexpr Index unit = corners ? out - 1 : 2 * Scale;

  // Returns an output's input coordinate times `unit`, clamped to the first and last inputs.
  LAMINA_HOST_DEVICE static Index coordinate(Index output) {
    return minimum(maximum(step * output + first, Index{0}), (In - 1) * unit);
  }

  // Returns the interpolation weight of an input in an output that reads it.
  template <concepts::Scalar T>
  LAMINA_HOST_DEVICE static T weight(Index input, Index output) {
    const Index distance = coordinate(output) - input * unit;
    return static_cast<T>(unit - maximum(distance, -distance)) * (T(1) / T(unit));
  }

  // Returns the outputs that read this input, which are those less than one input away from it.
  LAMINA_HOST_DEVICE static Range readers(Index input) {
    return {.begin = input == 0 ? 0 : ((input - 1) * unit - first) / step + 1,
            .end = input == In - 1 ? out : ((input + 1) * unit - first + step - 1) / step};
  }
};

// This is nearest-neighbour upsampling along the axes `Y` and `X`. A call handles one input pixel
// and the block of outputs that repeat it. The forward pass copies the pixel to the block, and the
// `Back` pass sums the block's gradients.
template <concepts::Scalar T, Index Channels, class Y, class X, bool Back>
struct RepeatPixels {
  static constexpr Index rows = Y::in * X::in;
  static constexpr Index reads = Y::scale * X::scale;

  T* to;
  const T* from;

  template <class Columns>
  LAMINA_HOST_DEVICE void operator()(Index pixel, Columns channels) const {
    using V = typename Columns::Value;
    const Index corner = pixel / X::in * Y::scale * X::out + pixel % X::in * X::scale;
    V value = Back ? V(0) : channels.load(from + pixel * Channels);
    for (Index y = 0; y < Y::scale; ++y) {
      for (Index x = 0; x < X::scale; ++x) {
        const Index at = (corner + y * X::out + x) * Channels;
        if constexpr (Back) {
          value += channels.load(from + at);
        } else {
          channels.store(to + at, value);
        }
      }
    }
    if constexpr (Back) channels.store(to + pixel * Channels, value);
  }
};

// This is the forward pass of bilinear upsampling. A call interpolates one output pixel from the
// four inputs around it.
template <concepts::Scalar T, Index Channels, class Y, class X>
struct BilinearForward {
  static constexpr Index rows = Y::out * X::out;
  static constexpr Index reads = 4;

  T* y;
  const T* x;

  LAMINA_HOST_DEVICE void operator()(Index pixel, auto channels) const {
    const Index row = pixel / X::out % Y::out;
    const Index top = Y::coordinate(row) / Y::unit;
    const T* above = x + (pixel / rows * Y::in + top) * X::in * Channels;
    const T* below = above + (top + 1 < Y::in ? X::in * Channels : 0);
    const T fraction = Y::template weight<T>(top, row);
    channels.store(y + pixel * Channels,
                   interpolate_row(above, pixel % X::out, channels) * fraction +
                       interpolate_row(below, pixel % X::out, channels) * (1 - fraction));
  }

  // Interpolates within one row of the input, for this column of the output.
  template <class Columns>
  LAMINA_INLINE LAMINA_HOST_DEVICE static typename Columns::Value interpolate_row(
      const T* image_row, Index column, Columns channels) {
    const Index left = X::coordinate(column) / X::unit;
    const Index right = left + 1 < X::in ? left + 1 : left;
    const T fraction = X::template weight<T>(left, column);
    return channels.load(image_row + left * Channels) * fraction +
           channels.load(image_row + right * Channels) * (1 - fraction);
  }
};

// This is the backward pass of bilinear upsampling. A call gathers one input pixel's gradient from
// the outputs that read it. No two calls write to the same place, so it needs no atomics.
template <concepts::Scalar T, Index Channels, class Y, class X>
struct BilinearBackward {
  static constexpr Index rows = Y::in * X::in;
  static constexpr Index reads = 4 * Y::scale * X::scale;

  T* dx;
  const T* dy;

  template <class Columns>
  LAMINA_HOST_DEVICE void operator()(Index pixel, Columns channels) const {
    using V = typename Columns::Value;
    const Index row = pixel / X::in % Y::in;
    const Index column = pixel % X::in;
    const Range down = Y::readers(row);
    const Range across = X::readers(column);
    V total = T(0);
    for (Index y = down.begin; y < down.end; ++y) {
      const T* image_row = dy + (pixel / rows * Y::out + y) * X::out * Channels;
      V sum = T(0);
      for (Index x = across.begin; x < across.end; ++x) {
        sum += channels.load(image_row + x * Channels) * X::template weight<T>(column, x);
      }
      total += sum * Y::template weight<T>(row, y);
    }
    channels.store(dx + pixel * Channels, total);
  }
};

// Implements `Upsample` for the input shape `In`.
template <concepts::StaticShape In, Index HeightScale, Index WidthScale, bool Bilinear,
          bool Aligned>
struct BoundUpsample {
  // A (channels, length) input is treated as an image of one row.
  static constexpr bool image = In::rank == 3;
  using Y = ScaledAxis<image ? extent_of<In>(1) : 1, image ? HeightScale : 1, Aligned>;
  using X = ScaledAxis<extent_of<In>(In::rank - 1), WidthScale, Aligned>;
  static constexpr Index channels = extent_of<In>(0);

  using Output =
      std::conditional_t<image, Shape<channels, Y::out, X::out>, Shape<channels, X::out>>;

  static constexpr Computes interpolation =
      Aligned ? Computes::aligned_bilinear_upsample : Computes::bilinear_upsample;
  static constexpr Traits traits{
      .layout = Layout::channels_last,
      .keeps_input = false,
      .keeps_output = false,
      .flops = Bilinear ? 9 * Output::size : 0,
      .definition = {Bilinear ? interpolation : Computes::nearest_upsample}};

  template <class Context>
  static void forward(const Context& context) {
    using T = typename Context::Scalar;
    using Kernel = std::conditional_t<Bilinear, BilinearForward<T, channels, Y, X>,
                                      RepeatPixels<T, channels, Y, X, false>>;
    run(context, Kernel{context.output().data(), context.input().data()});
  }

  template <class Context>
  static void backward(const Context& context) {
    using T = typename Context::Scalar;
    using Kernel = std::conditional_t<Bilinear, BilinearBackward<T, channels, Y, X>,
                                      RepeatPixels<T, channels, Y, X, true>>;
    T* dx = context.input_gradient().data();
    if (dx != nullptr) run(context, Kernel{dx, context.output_gradient().data()});
  }

  template <class Context, class Kernel>
  static void run(const Context& context, const Kernel& kernel) {
    const RowGrid grid{context.batch_size() * Kernel::rows, channels, Kernel::reads};
    for_each_cell<typename Context::Scalar>(context.queue(), grid, kernel);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Makes `Upsample` interpolate between the four nearest pixels.
struct BilinearMode : detail::Option<detail::OptionKind::mode, true> {};

/// Makes `Upsample` line up the centres of the input's and the output's corner pixels, and not
/// their outer edges, as PyTorch's `align_corners=True` does.
struct AlignCorners : detail::Option<detail::OptionKind::align_corners, true> {};

/// Enlarges a (channels, height, width) or (channels, length) input by a whole factor, by repeating
/// each pixel. For an image, the options are `BilinearMode` and, together with that,
/// `AlignCorners`.
template <Extent Scale, class... Options>
struct Upsample {
  static constexpr std::string_view name = "Upsample";

 private:
  friend detail::PartAccess;
  using Spelling = Upsample;
  using enum detail::OptionKind;
  using Given = detail::OptionList<Options...>;

  static constexpr Index height_scale = Scale.height;
  static constexpr Index width_scale = Scale.width;
  static constexpr bool aligned = Given::has(align_corners);

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({mode, align_corners}),
                        "Upsample takes no options but BilinearMode and AlignCorners, once each") &&
           LAMINA_NEEDS(Given::has(mode) || !aligned,
                        "Upsample takes AlignCorners only with BilinearMode") &&
           LAMINA_NEEDS(height_scale > 0 && width_scale > 0, "Upsample needs a positive scale") &&
           LAMINA_NEEDS(
               In::rank == 2 || In::rank == 3,
               "Upsample needs an input of (channels, height, width) or (channels, length)") &&
           LAMINA_NEEDS(In::rank == 3 || (height_scale == width_scale && !Given::has(mode)),
                        "Upsample needs an image for BilinearMode, or for a scale of two numbers");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundUpsample<In, height_scale, width_scale, Given::has(mode), aligned>;
};

}  // namespace lamina
