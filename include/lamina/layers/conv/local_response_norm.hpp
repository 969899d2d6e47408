// Defines `LocalResponseNorm`, which divides each element by a power of the sum of squares in a
// window around it. The window is either neighbouring channels or neighbouring pixels.
//
// The layout is channels-last. The kernels are functors that `for_each_cell` (backend/rowwise.hpp)
// calls with a pixel's index, and with an object that loads and stores some of that pixel's
// channels: a SIMD vector of them on the CPU, and one on a GPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>

#include "lamina/backend/rowwise_kernels.hpp"
#include "lamina/layers/coefficients.hpp"
#include "lamina/layers/conv/window.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// This is how many neighbours before an element a window's sum covers. The forward sum is over the
// element's own window, and the `Back` sum is over the elements whose windows contain it. The two
// differ for an even size, since such a window has more elements before its centre than after.
template <Index Size, bool Back>
inline constexpr Index neighbours_before = Back ? (Size - 1) / 2 : Size / 2;

// This is a window of `Size` channels of one pixel.
template <Index Channels, Index Size>
struct NeighbouringChannels {
  static constexpr Index channels = Channels;
  static constexpr Index count = Size;

  explicit NeighbouringChannels(InputSize /*size*/) {}

  // Returns the sum of the neighbours' squares or, for `Back`, of their values.
  template <bool Back, concepts::Scalar T, class Columns>
  LAMINA_INLINE LAMINA_HOST_DEVICE static auto sum(const T* array, Index pixel, Columns columns) {
    typename Columns::Value total{T(0)};
    LAMINA_UNROLL
    for (Index i = 0; i < Size; ++i) {
      const Index shift = i - neighbours_before<Size, Back>;
      const auto value = columns.load_beside(array + pixel * Channels, shift, Channels);
      total += Back ? value : value * value;
    }
    return total;
  }
};

// This is a window of `Size` by `Size` pixels in one channel.
template <Index Channels, Index Height, Index Width, Index Size>
struct NeighbouringPixels {
  static constexpr Index channels = Channels;
  static constexpr Index count = Size * Size;

  Divisor<Height> height;
  Divisor<Width> width;

  // Only an empty batch can have an extent of zero.
  explicit NeighbouringPixels(InputSize size)
      : height((std::max)(size.height, Index{1})), width((std::max)(size.width, Index{1})) {}

  // Returns the sum of the neighbours' squares or, for `Back`, of their values.
  template <bool Back, concepts::Scalar T, class Columns>
  LAMINA_INLINE LAMINA_HOST_DEVICE auto sum(const T* array, Index pixel, Columns columns) const {
    const Range down = shifts<Back>(height.remainder(width.quotient(pixel)), height.value());
    const Range across = shifts<Back>(width.remainder(pixel), width.value());
    typename Columns::Value total{T(0)};
    for (Index y = down.begin; y < down.end; ++y) {
      for (Index x = across.begin; x < across.end; ++x) {
        const auto value = columns.load(array + (pixel + y * width.value() + x) * Channels);
        total += Back ? value : value * value;
      }
    }
    return total;
  }

  // Returns the offsets from a position to those of its neighbours that are inside the image.
  template <bool Back>
  LAMINA_HOST_DEVICE static Range shifts(Index position, Index length) {
    constexpr Index before = neighbours_before<Size, Back>;
    return {.begin = -minimum(before, position), .end = minimum(Size - before, length - position)};
  }
};

// Computes the divisor in y = x / base^beta, where base = offset + gain * (the sum of the squares
// in x's window).
template <concepts::Scalar T>
struct ResponseDivisor {
  T offset;
  T gain;
  T beta;

  template <Lanes V>
  LAMINA_INLINE LAMINA_HOST_DEVICE V base(V squares) const {
    return squares * gain + offset;
  }

  // Returns value^beta. The usual exponents need only square roots, which are several times as fast
  // as a general power.
  template <Lanes V>
  LAMINA_INLINE LAMINA_HOST_DEVICE V power(V value) const {
    if (beta == T(1)) return value;
    if (beta != T(0.5) && beta != T(0.75)) return any_power(value, beta);
    const V root = sqrt(value);
    return beta == T(0.5) ? root : root * sqrt(root);
  }

  template <Lanes V>
  LAMINA_NOINLINE LAMINA_HOST_DEVICE static V any_power(V value, T exponent) {
    return exp(log(value) * exponent);
  }
};

// This is the forward kernel.
template <concepts::Scalar T, class Window>
struct ResponseNormForward {
  Window window;
  ResponseDivisor<T> divisor;
  T* y;
  const T* x;

  LAMINA_HOST_DEVICE void operator()(Index pixel, auto channels) const {
    const Index at = pixel * Window::channels;
    const auto base = divisor.base(window.template sum<false>(x, pixel, channels));
    channels.store(y + at, channels.load(x + at) / divisor.power(base));
  }
};

// This is the first backward kernel. It writes dx = dy / base^beta, the part of the gradient that
// comes through an element's own output. It also writes term = dy y / base for the second kernel.
// Recomputing the base is cheaper than saving it.
template <concepts::Scalar T, class Window>
struct ResponseNormDirectGradient {
  Window window;
  ResponseDivisor<T> divisor;
  T* dx;
  T* terms;
  const T* x;
  const T* dy;

  LAMINA_HOST_DEVICE void operator()(Index pixel, auto channels) const {
    const Index at = pixel * Window::channels;
    const auto base = divisor.base(window.template sum<false>(x, pixel, channels));
    const auto direct = channels.load(dy + at) / divisor.power(base);
    channels.store(dx + at, direct);
    channels.store(terms + at, direct * channels.load(x + at) / base);
  }
};

// This is the second backward kernel, for the part of the gradient that comes through the divisors.
// It computes dx -= 2 beta gain x * (the sum of the terms of the windows that contain x).
template <concepts::Scalar T, class Window>
struct ResponseNormWindowGradient {
  Window window;
  T factor;
  T* dx;
  const T* terms;
  const T* x;

  LAMINA_HOST_DEVICE void operator()(Index pixel, auto channels) const {
    const Index at = pixel * Window::channels;
    const auto window_sum = window.template sum<true>(terms, pixel, channels);
    channels.store(dx + at, channels.load(dx + at) - window_sum * channels.load(x + at) * factor);
  }
};

// Implements `LocalResponseNorm` for the input shape `In`. `Given` is the layer's OptionList.
template <concepts::Shape In, Index Size, class Given>
struct BoundResponseNorm {
  using Output = In;

  static constexpr Index channels = extent_of<In>(0);
  using Window =
      std::conditional_t<Given::has(OptionKind::within_map),
                         NeighbouringPixels<channels, extent_of<In>(1), extent_of<In>(2), Size>,
                         NeighbouringChannels<channels, Size>>;

  static constexpr double alpha = Given::template get<OptionKind::alpha>(Real{1e-4}).value;
  static constexpr double beta = Given::template get<OptionKind::beta>(Real{0.75}).value;
  static constexpr double offset = Given::template get<OptionKind::offset>(Real{1}).value;

  static constexpr Traits traits{.layout = Layout::channels_last,
                                 .keeps_output = false,
                                 .flops = (2 * Window::count + 4) * static_size<In>,
                                 .definition = {.computes = Given::has(OptionKind::within_map)
                                                                ? Computes::response_norm_within_map
                                                                : Computes::response_norm,
                                                .number = Size,
                                                .alpha = alpha,
                                                .beta = beta,
                                                .offset = offset}};

  template <class Context>
  static void forward(const Context& context) {
    using T = typename Context::Scalar;
    for_each_cell<T>(
        context.queue(), grid(context.input().size()),
        ResponseNormForward<T, Window>{Window(size_of_images(context.input())), make_divisor<T>(),
                                       context.output().data(), context.input().data()});
  }

  template <class Context>
  static void backward(const Context& context) {
    using T = typename Context::Scalar;
    T* dx = context.input_gradient().data();
    if (dx == nullptr) return;
    auto queue = context.queue();
    T* terms = queue.workspace.template take<T>(context.input().size());
    const T* x = context.input().data();
    const T* dy = context.output_gradient().data();
    const RowGrid pixels = grid(context.input().size());
    const Window window(size_of_images(context.input()));
    const ResponseDivisor<T> divisor = make_divisor<T>();
    for_each_cell<T>(queue, pixels,
                     ResponseNormDirectGradient<T, Window>{window, divisor, dx, terms, x, dy});
    for_each_cell<T>(queue, pixels,
                     ResponseNormWindowGradient<T, Window>{window, 2 * divisor.beta * divisor.gain,
                                                           dx, terms, x});
  }

  template <class Context>
  static std::size_t workspace(const Context& context) {
    Workspace scratch = context.queue().workspace;
    if (context.training()) scratch.take<typename Context::Scalar>(context.input().size());
    return scratch.used();
  }

  static RowGrid grid(Index elements) {
    return {.rows = elements / channels, .columns = channels, .reads = Window::count};
  }

  template <concepts::Scalar T>
  static ResponseDivisor<T> make_divisor() {
    return {.offset = T(offset), .gain = T(alpha / Window::count), .beta = T(beta)};
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Sets the constant that `LocalResponseNorm` adds before it takes the power. PyTorch calls it `k`.
template <detail::Real Value>
struct Offset : detail::Option<detail::OptionKind::offset, Value> {};

/// Makes the window of `LocalResponseNorm` a square of pixels in the element's own channel.
struct WithinMap : detail::Option<detail::OptionKind::within_map, true> {};

/// Computes y = x / (offset + alpha * mean(x^2))^beta. The mean is over `Size` neighbouring
/// channels, or with `WithinMap` over `Size` by `Size` pixels, and counts zeros beyond the edges.
/// The other options are `Alpha` (default 1e-4), `Beta` (default 0.75) and `Offset` (default 1).
template <Index Size, class... Options>
struct LocalResponseNorm {
  static constexpr std::string_view name = "LocalResponseNorm";

 private:
  friend detail::PartAccess;
  using Spelling = LocalResponseNorm;
  using enum detail::OptionKind;
  using Given = detail::OptionList<Options...>;

  template <detail::OptionKind Kind>
  static constexpr bool negative = Given::template get<Kind>(detail::Real{0}).value < 0;

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({alpha, beta, offset, within_map}),
                        "LocalResponseNorm takes no options but Alpha, Beta, Offset and WithinMap, "
                        "once each") &&
           LAMINA_NEEDS(Size > 0, "LocalResponseNorm needs a positive size") &&
           LAMINA_NEEDS(!negative<alpha> && !negative<offset>,
                        "LocalResponseNorm needs an Alpha and an Offset of zero or more") &&
           LAMINA_NEEDS(
               In::rank > 1,
               "LocalResponseNorm needs an input of (channels, length) or with more axes") &&
           LAMINA_NEEDS(detail::extent_of<In>(0) != dynamic,
                        "LocalResponseNorm needs a static number of channels") &&
           LAMINA_NEEDS(In::rank == 3 || !Given::has(within_map),
                        "LocalResponseNorm needs (channels, height, width) for WithinMap");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundResponseNorm<In, Size, Given>;
};

}  // namespace lamina
