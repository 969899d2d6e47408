// Local response normalisation. It is channels-last, so a row is a pixel.
#pragma once

#include <cstddef>
#include <type_traits>

#include "lamina/backend/rowwise_kernels.hpp"
#include "lamina/layers/coefficients.hpp"
#include "lamina/layers/layer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A neighbourhood's sum<Back> adds up the squares in an element's window or, going back, the values
// of the elements whose windows it is in. The two differ for an even size, which has more before
// the element than after it.
template <Index Size, bool Back>
inline constexpr Index neighbours_before = Back ? (Size - 1) / 2 : Size / 2;

template <Index Channels, Index Size>
struct NeighbouringChannels {
  static constexpr Index channels = Channels;
  static constexpr Index count = Size;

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

template <Index Channels, Index Height, Index Width, Index Size>
struct NeighbouringPixels {
  static constexpr Index channels = Channels;
  static constexpr Index count = Size * Size;

  template <bool Back, concepts::Scalar T, class Columns>
  LAMINA_INLINE LAMINA_HOST_DEVICE static auto sum(const T* array, Index pixel, Columns columns) {
    const Range down = shifts<Back>(pixel / Width % Height, Height);
    const Range across = shifts<Back>(pixel % Width, Width);
    typename Columns::Value total{T(0)};
    for (Index y = down.begin; y < down.end; ++y) {
      for (Index x = across.begin; x < across.end; ++x) {
        const auto value = columns.load(array + (pixel + y * Width + x) * Channels);
        total += Back ? value : value * value;
      }
    }
    return total;
  }

  // From a position to those of its neighbours that are in the image.
  template <bool Back>
  LAMINA_HOST_DEVICE static Range shifts(Index position, Index length) {
    constexpr Index before = neighbours_before<Size, Back>;
    return {.begin = -minimum(before, position), .end = minimum(Size - before, length - position)};
  }
};

// y = x / base^beta, where base = offset + gain * (the sum of the squares in x's window).
template <concepts::Scalar T>
struct Damping {
  T offset;
  T gain;
  T beta;

  template <Lanes V>
  LAMINA_INLINE LAMINA_HOST_DEVICE V base(V squares) const {
    return squares * gain + offset;
  }

  // base^beta. The usual exponents need only roots, which are several times as fast.
  template <Lanes V>
  LAMINA_INLINE LAMINA_HOST_DEVICE V power(V of) const {
    if (beta == T(1)) return of;
    if (beta != T(0.5) && beta != T(0.75)) return any_power(of, beta);
    const V root = sqrt(of);
    return beta == T(0.5) ? root : root * sqrt(root);
  }

  template <Lanes V>
  LAMINA_NOINLINE LAMINA_HOST_DEVICE static V any_power(V of, T exponent) {
    return exp(log(of) * exponent);
  }
};

template <concepts::Scalar T, class Window>
struct DampResponses {
  Damping<T> damping;
  T* y;
  const T* x;

  LAMINA_HOST_DEVICE void operator()(Index pixel, auto channels) const {
    const Index at = pixel * Window::channels;
    const auto base = damping.base(Window::template sum<false>(x, pixel, channels));
    channels.store(y + at, channels.load(x + at) / damping.power(base));
  }
};

// The first half of the backward pass: dx = dy / base^beta, and pull = dy y / base. Finding the
// base again is cheaper than saving it.
template <concepts::Scalar T, class Window>
struct OwnResponseGradient {
  Damping<T> damping;
  T* dx;
  T* pull;
  const T* x;
  const T* dy;

  LAMINA_HOST_DEVICE void operator()(Index pixel, auto channels) const {
    const Index at = pixel * Window::channels;
    const auto base = damping.base(Window::template sum<false>(x, pixel, channels));
    const auto direct = channels.load(dy + at) / damping.power(base);
    channels.store(dx + at, direct);
    channels.store(pull + at, direct * channels.load(x + at) / base);
  }
};

// The second half: dx -= 2 beta gain x (the sum of the pulls of the windows that x is in).
template <concepts::Scalar T, class Window>
struct SharedResponseGradient {
  T factor;
  T* dx;
  const T* pull;
  const T* x;

  LAMINA_HOST_DEVICE void operator()(Index pixel, auto channels) const {
    const Index at = pixel * Window::channels;
    const auto pulls = Window::template sum<true>(pull, pixel, channels);
    channels.store(dx + at, channels.load(dx + at) - pulls * channels.load(x + at) * factor);
  }
};

// Given is the layer's OptionList.
template <concepts::StaticShape In, Index Size, class Given>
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
                                 .flops = (2 * Window::count + 4) * In::size};

  template <class Context>
  static void forward(const Context& context) {
    using T = typename Context::Scalar;
    for_each_cell<T>(
        context.queue(), grid(context.batch_size()),
        DampResponses<T, Window>{damping<T>(), context.output().data(), context.input().data()});
  }

  template <class Context>
  static void backward(const Context& context) {
    using T = typename Context::Scalar;
    T* dx = context.input_gradient().data();
    if (dx == nullptr) return;
    auto queue = context.queue();
    T* pull = queue.workspace.template take<T>(context.batch_size() * In::size);
    const T* x = context.input().data();
    const T* dy = context.output_gradient().data();
    const RowGrid pixels = grid(context.batch_size());
    const Damping<T> by = damping<T>();
    for_each_cell<T>(queue, pixels, OwnResponseGradient<T, Window>{by, dx, pull, x, dy});
    for_each_cell<T>(queue, pixels,
                     SharedResponseGradient<T, Window>{2 * by.beta * by.gain, dx, pull, x});
  }

  template <class Context>
  static std::size_t workspace(const Context& context) {
    Workspace scratch = context.queue().workspace;
    if (context.training()) scratch.take<typename Context::Scalar>(context.batch_size() * In::size);
    return scratch.used();
  }

  static RowGrid grid(Index batch) {
    return {.rows = batch * In::size / channels, .columns = channels, .reads = Window::count};
  }

  template <concepts::Scalar T>
  static Damping<T> damping() {
    return {.offset = T(offset), .gain = T(alpha / Window::count), .beta = T(beta)};
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// What `LocalResponseNorm` adds before it takes the power, which PyTorch calls `k`.
template <detail::Real Value>
struct Offset : detail::Option<detail::OptionKind::offset, Value> {};

/// Makes the window of `LocalResponseNorm` a square of pixels in the element's own channel.
struct WithinMap : detail::Option<detail::OptionKind::within_map, true> {};

/// y = x / (offset + alpha * mean(x^2))^beta, where the mean is over `Size` neighbouring channels,
/// or `Size` by `Size` pixels, with zeros beyond the edges. Options: `Alpha` (1e-4), `Beta` (0.75),
/// `Offset` (1) and `WithinMap`.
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

  template <concepts::StaticShape In>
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
           LAMINA_NEEDS(In::rank == 3 || !Given::has(within_map),
                        "LocalResponseNorm needs (channels, height, width) for WithinMap");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundResponseNorm<In, Size, Given>;
};

}  // namespace lamina
