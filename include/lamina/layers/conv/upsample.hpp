// Defines `Upsample`, which enlarges images by repeating or interpolating their pixels.
//
// The layout is channels-last. The kernels are functors that `for_each_cell` (backend/rowwise.hpp)
// calls with a pixel's index in the batch, and with an object that loads and stores some of that
// pixel's channels: a SIMD vector of them on the CPU, and one on a GPU. Each kernel states
// whether it is called for each output pixel or for each input pixel, and about how many values one
// call touches as `reads`.
#pragma once

#include <algorithm>
#include <type_traits>

#include "lamina/backend/rowwise_kernels.hpp"
#include "lamina/layers/conv/window.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Maps between the input and output positions of one axis, which grows from `In` to `In * Scale`.
// Output o lies at the input coordinate (step * o + first) / unit. Holding that fraction in
// integers keeps the interpolation weights accurate at any size. `Aligned` is `AlignCorners`.
template <Index In, Index Scale, bool Aligned>
struct ScaledAxis {
  static constexpr Index scale = Scale;
  static constexpr Index static_out = In == dynamic ? dynamic : In * Scale;
  static constexpr bool has_dynamic_unit = Aligned && In == dynamic;

  // An axis with a single input has no corners to align.
  LAMINA_HOST_DEVICE static constexpr bool aligns(Index extent) { return Aligned && extent > 1; }
  static constexpr Index step_for(Index extent) { return aligns(extent) ? extent - 1 : 2; }
  static constexpr Index unit_for(Index extent) {
    return aligns(extent) ? extent * Scale - 1 : 2 * Scale;
  }

  // `extent` is the actual number of inputs, which only an empty batch can have as zero.
  explicit ScaledAxis(Index extent)
      : in((std::max)(extent, Index{1})),
        out(in.value() * Scale),
        step(step_for(extent)),
        unit(unit_for(extent)),
        float_inverse(1 / static_cast<float>(unit.value())),
        double_inverse(1 / static_cast<double>(unit.value())) {}

  LAMINA_HOST_DEVICE Index first() const { return aligns(in.value()) ? 0 : 1 - Scale; }

  // Returns an output's input coordinate times `unit`, clamped to the first and last inputs.
  LAMINA_HOST_DEVICE Index coordinate(Index output) const {
    const Index last = (in.value() - 1) * unit.value();
    return minimum(maximum(step.value() * output + first(), Index{0}), last);
  }

  // Returns the last input that is at or before an output.
  LAMINA_HOST_DEVICE Index input_before(Index output) const {
    return unit.quotient(coordinate(output));
  }

  // Returns the interpolation weight of an input in an output that reads it.
  template <concepts::Scalar T>
  LAMINA_HOST_DEVICE T weight(Index input, Index output) const {
    const Index distance = coordinate(output) - input * unit.value();
    return static_cast<T>(unit.value() - maximum(distance, -distance)) * inverse_unit<T>();
  }

  template <concepts::Scalar T>
  LAMINA_HOST_DEVICE T inverse_unit() const {
    if constexpr (!has_dynamic_unit) {
      return T(1) / static_cast<T>(unit.value());
    } else if constexpr (std::is_same_v<T, float>) {
      return float_inverse;
    } else {
      return double_inverse;
    }
  }

  // Returns the outputs that read this input, which are those less than one input away from it.
  LAMINA_HOST_DEVICE Range readers(Index input) const {
    const Index centre = input * unit.value() - first();
    return {.begin = input == 0 ? 0 : step.quotient(centre - unit.value()) + 1,
            .end = input == in.value() - 1
                       ? out.value()
                       : step.quotient(centre + unit.value() + step.value() - 1)};
  }

  Divisor<In> in;
  Divisor<static_out> out;
  Divisor<has_dynamic_unit ? dynamic : step_for(In)> step;
  Divisor<has_dynamic_unit ? dynamic : unit_for(In)> unit;
  // These are 1 / unit, so that a kernel need not divide for each weight.
  float float_inverse;
  double double_inverse;
};

// This is nearest-neighbour upsampling along the axes `Y` and `X`. A call handles one input pixel
// and the block of outputs that repeat it. The forward pass copies the pixel to the block, and the
// `Back` pass sums the block's gradients.
template <concepts::Scalar T, Index Channels, class Y, class X, bool Back>
struct RepeatPixels {
  static constexpr bool for_each_output = false;
  static constexpr Index reads = Y::scale * X::scale;

  Y down;
  X across;
  T* to;
  const T* from;

  template <class Columns>
  LAMINA_INLINE LAMINA_HOST_DEVICE void operator()(Index pixel, Columns channels) const {
    using V = typename Columns::Value;
    const Index width = across.out.value();
    const Index corner = across.in.quotient(pixel) * (Y::scale - 1) * width + pixel * X::scale;
    V value = Back ? V(0) : channels.load(from + pixel * Channels);
    for (Index y = 0; y < Y::scale; ++y) {
      for (Index x = 0; x < X::scale; ++x) {
        const Index at = (corner + y * width + x) * Channels;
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
  static constexpr bool for_each_output = true;
  static constexpr Index reads = 4;

  Y down;
  X across;
  T* y;
  const T* x;

  LAMINA_INLINE LAMINA_HOST_DEVICE void operator()(Index pixel, auto channels) const {
    const Index rows = across.out.quotient(pixel);
    const Index row = down.out.remainder(rows);
    const Index column = across.out.remainder(pixel);
    const Index top = down.input_before(row);
    const Index row_size = across.in.value() * Channels;
    const T* above = x + (down.out.quotient(rows) * down.in.value() + top) * row_size;
    const T* below = above + (top + 1 < down.in.value() ? row_size : 0);
    const T fraction = down.template weight<T>(top, row);
    channels.store(y + pixel * Channels,
                   interpolate_row(above, column, channels) * fraction +
                       interpolate_row(below, column, channels) * (1 - fraction));
  }

  // Interpolates within one row of the input, for this column of the output.
  template <class Columns>
  LAMINA_INLINE LAMINA_HOST_DEVICE typename Columns::Value interpolate_row(const T* image_row,
                                                                           Index column,
                                                                           Columns channels) const {
    const Index left = across.input_before(column);
    const Index right = left + 1 < across.in.value() ? left + 1 : left;
    const T fraction = across.template weight<T>(left, column);
    return channels.load(image_row + left * Channels) * fraction +
           channels.load(image_row + right * Channels) * (1 - fraction);
  }
};

// This is the backward pass of bilinear upsampling. A call gathers one input pixel's gradient from
// the outputs that read it. No two calls write to the same place, so it needs no atomics.
template <concepts::Scalar T, Index Channels, class Y, class X>
struct BilinearBackward {
  static constexpr bool for_each_output = false;
  static constexpr Index reads = 4 * Y::scale * X::scale;

  Y down;
  X across;
  T* dx;
  const T* dy;

  template <class Columns>
  LAMINA_INLINE LAMINA_HOST_DEVICE void operator()(Index pixel, Columns channels) const {
    using V = typename Columns::Value;
    const Index rows_before = across.in.quotient(pixel);
    const Index row = down.in.remainder(rows_before);
    const Index column = across.in.remainder(pixel);
    const Index first_row = down.in.quotient(rows_before) * down.out.value();
    const Range rows = down.readers(row);
    const Range columns = across.readers(column);
    V total = T(0);
    for (Index y = rows.begin; y < rows.end; ++y) {
      const T* image_row = dy + (first_row + y) * across.out.value() * Channels;
      V sum = T(0);
      for (Index x = columns.begin; x < columns.end; ++x) {
        sum += channels.load(image_row + x * Channels) * across.template weight<T>(column, x);
      }
      total += sum * down.template weight<T>(row, y);
    }
    channels.store(dx + pixel * Channels, total);
  }
};

// Implements `Upsample` for the input shape `In`.
template <concepts::Shape In, Index HeightScale, Index WidthScale, bool Bilinear, bool Aligned>
struct BoundUpsample {
  // A (channels, length) input is treated as an image of one row.
  static constexpr bool image = In::rank == 3;
  using Y = ScaledAxis<image ? extent_of<In>(1) : 1, image ? HeightScale : 1, Aligned>;
  using X = ScaledAxis<extent_of<In>(In::rank - 1), WidthScale, Aligned>;
  static constexpr Index channels = extent_of<In>(0);

  using Output = ImageShape<In::rank - 1, channels, Y::static_out, X::static_out>;

  static constexpr Computes interpolation =
      Aligned ? Computes::aligned_bilinear_upsample : Computes::bilinear_upsample;
  static constexpr Traits traits{
      .layout = Layout::channels_last,
      .keeps_input = false,
      .keeps_output = false,
      .flops = Bilinear ? 9 * static_size<In> * Y::scale * X::scale : 0,
      .definition = {Bilinear ? interpolation : Computes::nearest_upsample}};

  static void sizes(LayerSizes& sizes) {
    if (image) sizes.output[1] = sizes.input(0, 1) * Y::scale;
    sizes.output.back() = sizes.inputs[0].back() * X::scale;
  }

  template <class Context>
  static void forward(const Context& context) {
    using T = typename Context::Scalar;
    using Kernel = std::conditional_t<Bilinear, BilinearForward<T, channels, Y, X>,
                                      RepeatPixels<T, channels, Y, X, false>>;
    run<Kernel>(context, context.output().data(), context.input().data());
  }

  template <class Context>
  static void backward(const Context& context) {
    using T = typename Context::Scalar;
    using Kernel = std::conditional_t<Bilinear, BilinearBackward<T, channels, Y, X>,
                                      RepeatPixels<T, channels, Y, X, true>>;
    T* dx = context.input_gradient().data();
    if (dx != nullptr) run<Kernel>(context, dx, context.output_gradient().data());
  }

  template <class Kernel, class Context, concepts::Scalar T>
  static void run(const Context& context, T* to, const T* from) {
    const auto [height, width] = size_of_images(context.input());
    const Index calls = height * width * (Kernel::for_each_output ? Y::scale * X::scale : 1);
    const RowGrid grid{context.batch_size() * calls, channels, Kernel::reads};
    for_each_cell<T>(context.queue(), grid, Kernel{Y(height), X(width), to, from});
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

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({mode, align_corners}),
                        "Upsample takes no options but BilinearMode and AlignCorners, once each") &&
           LAMINA_NEEDS(Given::has(mode) || !aligned,
                        "Upsample takes AlignCorners only with BilinearMode") &&
           LAMINA_NEEDS(height_scale > 0 && width_scale > 0, "Upsample needs a positive scale") &&
           LAMINA_NEEDS(
               In::rank == 2 || In::rank == 3,
               "Upsample needs an input of (channels, height, width) or (channels, length)") &&
           LAMINA_NEEDS(detail::extent_of<In>(0) != dynamic,
                        "Upsample needs a static number of channels") &&
           LAMINA_NEEDS(In::rank == 3 || (height_scale == width_scale && !Given::has(mode)),
                        "Upsample needs an image for BilinearMode, or for a scale of two numbers");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundUpsample<In, height_scale, width_scale, Given::has(mode), aligned>;
};

}  // namespace lamina
