// Finds the tiles that Winograd's convolution would get wrong, and computes them directly.
//
// The transforms mix all the pixels of a tile. A NaN or an infinity would therefore reach results
// whose receptive field does not hold it, and so would the rounding error of a huge value. Sizes
// are compared here as energies, which are sums of squares over the channels.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "lamina/backend/cpu/conv/winograd_transforms.hpp"
#include "lamina/backend/geometry.hpp"
#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu::winograd {

// A tile has an outlier if its energy is this many times that of some 3x3 pixels in or around it.
inline constexpr double outlier_ratio = 0x1p11;
// The quick test compares with one pixel and not with nine, so its ratio is larger.
inline constexpr double suspect_ratio = 0x1p14;

// Whether `energy` is finite and less than `ratio` times `reference`. Zeros have no scale of their
// own, so a reference of zero is replaced by `ones`, the energy that it would have if it held ones.
template <concepts::Scalar T>
LAMINA_INLINE bool is_comparable(T energy, double ratio, T reference, Index ones) {
  return energy * static_cast<T>(1 / ratio) < (reference > 0 ? reference : static_cast<T>(ones));
}

// The quick test, which every tile takes while it is transformed. It compares the tile with four of
// its pixels, the anchors, which are chosen so that every receptive field holds one of them.
template <concepts::Scalar T>
struct QuickTest {
  using P = Packet<T>;

  P tile = T(0);
  Line<T, 4> anchors{T(0), T(0), T(0), T(0)};

  LAMINA_INLINE void add(P value) { tile = multiply_add(value, value, tile); }
  LAMINA_INLINE void add_anchor(std::size_t i, P pixel) {
    anchors[i] = multiply_add(pixel, pixel, anchors[i]);
  }

  LAMINA_INLINE bool is_suspect(Index channels) const {
    const T energy = tile.sum();
    // The lanes' minima add up to no more than the least anchor, so one sum clears most tiles.
    const P least = minimum(minimum(anchors[0], anchors[1]), minimum(anchors[2], anchors[3]));
    if (is_comparable(energy, suspect_ratio, least.sum(), 0)) return false;
    return !std::all_of(anchors.begin(), anchors.end(), [&](const P& each) {
      return is_comparable(energy, suspect_ratio, each.sum(), channels);
    });
  }
};

// The pixels of one sample, numbered from a tile's first pixel in steps of the dilation.
struct Window {
  Index sample;
  Index top;
  Index left;
  Index row_gap;
  Index column_gap;
  Index height;
  Index width;
  Index channels;

  bool has(Index row, Index column) const {
    return to_size(top + row * row_gap) < to_size(height) &&
           to_size(left + column * column_gap) < to_size(width);
  }

  // The position of a pixel's first channel in the batch.
  Index at(Index row, Index column) const {
    return ((sample * height + top + row * row_gap) * width + left + column * column_gap) *
           channels;
  }

  // The full test of a tile of `side` pixels. It is compared with each square of 3x3 pixels that
  // starts from `first` to `last` along both axes and overlaps the image. Every receptive field
  // holds such a square.
  template <concepts::Scalar T>
  LAMINA_ONE_COPY bool has_outlier(const T* images, Index side, Index first, Index last) const {
    constexpr Index most = points + 2;
    const Index count = last + 3 - first;
    std::array<T, most * most> energies{};
    T tile = 0;
    for (Index i = first; i < first + count; ++i) {
      for (Index j = first; j < first + count; ++j) {
        if (!has(i, j)) continue;
        const T pixel = energy(images + at(i, j));
        energies[to_size((i - first) * most + j - first)] = pixel;
        if (i >= 0 && i < side && j >= 0 && j < side) tile += pixel;
      }
    }
    for (Index i = (std::max)(first, -2 - before(top, row_gap)); i <= last; ++i) {
      for (Index j = (std::max)(first, -2 - before(left, column_gap)); j <= last; ++j) {
        if (top + i * row_gap >= height || left + j * column_gap >= width) continue;
        T square = 0;
        for (Index k = 0; k < 9; ++k) {
          square += energies[to_size((i - first + k / 3) * most + j - first + k % 3)];
        }
        if (!is_comparable(tile, outlier_ratio, square, 9 * channels)) return true;
      }
    }
    return false;
  }

  // How many steps back from `start` are still in the image. It is negative in the padding.
  static Index before(Index start, Index gap) {
    return start >= 0 ? start / gap : -divide_up(-start, gap);
  }

  template <concepts::Scalar T>
  T energy(const T* pixel) const {
    Packet<T> total = T(0);
    for_each_packet<T>(channels, [&](Index channel, auto lanes) {
      const auto value = Packet<T>::load(pixel + channel, lanes);
      total = multiply_add(value, value, total);
    });
    return total.sum();
  }
};

// One tile, for the full test and for direct computation.
struct DirectTile {
  Window in;
  Window out;
  Index kernel;

  Index side() const { return points + 1 - kernel; }

  template <concepts::Scalar T>
  bool has_outlier_in_x(const T* x) const {
    return in.has_outlier(x, points, 0, points - 3);
  }

  template <concepts::Scalar T>
  bool has_outlier_in_dy(const T* dy) const {
    return out.has_outlier(dy, side(), -2, side() - 1);
  }

  // Writes max(convolution + bias, least). `zeros` stands in for a pixel of the padding.
  template <concepts::Scalar T>
  LAMINA_NOINLINE void forward(const ConvolutionOperands<T>& op, T least, const T* zeros) const {
    using P = Packet<T>;
    constexpr Index most = points - 2;  // the outputs in a row of a tile
    for (Index row = 0; row < side() && out.has(row, 0); ++row) {
      for (Index first = 0; first < out.channels; first += P::size) {
        const Index lanes = (std::min)(P::size, out.channels - first);
        Line<T, most> sums;
        sums.fill(load_or(0, op.bias, first, lanes));
        for (Index tap = 0; tap < kernel * kernel; ++tap) {
          std::array<const T*, most> pixels{};
          for (Index j = 0; j < most; ++j) {
            const Index y = row + tap / kernel;
            const Index x = j + tap % kernel;
            pixels[to_size(j)] = in.has(y, x) ? op.x + in.at(y, x) : zeros;
          }
          const T* weights = op.weight + tap * in.channels * out.channels + first;
          for (Index channel = 0; channel < in.channels; ++channel, weights += out.channels) {
            const P weight = P::load(weights, lanes);
            LAMINA_UNROLL
            for (std::size_t j = 0; j < sums.size(); ++j) {
              sums[j] = multiply_add(P(pixels[j][channel]), weight, sums[j]);
            }
          }
        }
        for (Index j = 0; j < side() && out.has(row, j); ++j) {
          maximum(sums[to_size(j)], P(least)).store(op.y + out.at(row, j) + first, lanes);
        }
      }
    }
  }

  // Adds this tile's terms to some input channels of dx and of dweight, where those are not null.
  template <concepts::Scalar T>
  LAMINA_NOINLINE void backward(const ConvolutionOperands<T>& op, Range channels) const {
    using P = Packet<T>;
    const T* y = op.activation == Activation::none ? op.dy : op.y;
    for (Index pixel = 0; pixel < side() * side(); ++pixel) {
      const Index row = pixel / side();
      const Index column = pixel % side();
      for (Index first = 0; out.has(row, column) && first < out.channels; first += P::size) {
        const Index lanes = (std::min)(P::size, out.channels - first);
        const Index output = out.at(row, column) + first;
        const P dz = activation_gradient(op.activation, P::load(y + output, lanes),
                                         P::load(op.dy + output, lanes));
        for (Index tap = 0; tap < kernel * kernel; ++tap) {
          if (!in.has(row + tap / kernel, column + tap % kernel)) continue;
          const Index input = in.at(row + tap / kernel, column + tap % kernel);
          for (Index channel = channels.begin; channel < channels.end; ++channel) {
            const Index weight = (tap * in.channels + channel) * out.channels + first;
            if (op.dx != nullptr) {
              op.dx[input + channel] += (dz * P::load(op.weight + weight, lanes)).sum();
            }
            if (op.dweight == nullptr) continue;
            T* sums = op.dweight + weight;
            multiply_add(dz, P(op.x[input + channel]), P::load(sums, lanes)).store(sums, lanes);
          }
        }
      }
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu::winograd
