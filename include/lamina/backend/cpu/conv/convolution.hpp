// Chooses a convolution's algorithm, and the tiles of a direct one, from its shape.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "lamina/backend/cpu/conv/convolution_backward.hpp"
#include "lamina/backend/cpu/conv/convolution_forward.hpp"
#include "lamina/backend/cpu/conv/depthwise.hpp"
#include "lamina/backend/cpu/conv/gemm_convolution.hpp"
#include "lamina/backend/cpu/conv/winograd_backward.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cpu {

enum class Algorithm : std::uint8_t { automatic, direct, tapwise, winograd };

constexpr bool winograd_fits(const Geometry& g) {
  return g.y.stride == 1 && g.x.stride == 1 && g.groups == 1 && g.y.kernel == g.x.kernel &&
         (g.y.kernel == 3 || g.y.kernel == 5);
}

// A direct convolution reads all its filters for every few pixels, so they have to stay in the
// cache.
template <concepts::Scalar T>
constexpr bool suits_products(const Geometry& g) {
  const bool large = g.depth() * g.out_channels * Index{sizeof(T)} > Index{512} << 10U;
  return g.groups == 1 && g.in_channels >= 64 && g.out_channels > Packet<T>::size &&
         (large || g.depth() == g.in_channels);
}

inline constexpr Index never = (std::numeric_limits<Index>::max)();

// The smallest batch whose savings repay Winograd's larger filters. A Predictor has them
// `prepared`, and only reads them.
template <concepts::Scalar T>
constexpr Index least_batch_for_winograd(const Geometry& g, bool prepared) {
  if (!winograd_fits(g)) return never;
  const Index outputs = round_up(g.out_channels, Packet<T>::size);
  const Index direct = g.y.out() * g.x.out() * g.depth() * outputs;
  // It rounds more, so it has to win clearly.
  const Index saving = direct * 4 / 5 - winograd::Tiling{g}.per_sample * winograd::tile_cost<T>(g);
  if (saving <= 0) return never;
  const Index filters = winograd::positions * g.in_channels * outputs;
  const bool cached = filters * Index{sizeof(T)} <= Index{4} << 20U;
  return divide_up(filters * (cached ? 4 : 20) * (prepared ? 1 : 3), saving);
}

template <concepts::Scalar T, Geometry G, Algorithm Asked>
  requires((Asked != Algorithm::winograd || winograd_fits(G)) &&
           (Asked != Algorithm::tapwise || G.groups == 1))
class ConvolutionBy {
 public:
  static constexpr Algorithm chosen(Queue<Cpu> /*queue*/, Index batch) {
    if (batch >= least) return Algorithm::winograd;
    return tapwise ? Algorithm::tapwise : Algorithm::direct;
  }

  // It also serves any smaller batch, which may take the other algorithm.
  static std::size_t workspace(Queue<Cpu> queue, Index batch, bool training) {
    std::size_t bytes = 0;
    const auto allow_for = [&](Index samples, bool prepared) {
      const auto measure = [&](const auto& /*pass*/, Queue<Cpu> rest) {
        bytes = (std::max)(bytes, rest.workspace.used());
      };
      with_forward(queue, samples, prepared, measure);
      if (training && !prepared) with_backward(queue, samples, measure);
    };
    allow_for(batch, false);
    allow_for(std::clamp(least_batch(false) - 1, Index{0}, batch), false);
    allow_for(1, true);
    return bytes;
  }

  // Writes what forward takes as `prepared` for one sample, and returns its size. Null only counts.
  static Index prepare(Queue<Cpu> queue, const T* weight, T* to) {
    Index size = 0;
    queue.workspace = {};
    with_forward(queue, 1, true, [&](const auto& pass, Queue<Cpu> /*rest*/) {
      size = pass.prepared_size();
      if (to != nullptr) pass.prepare(queue, weight, to);
    });
    return size;
  }

  static void forward(Queue<Cpu> queue, const ConvolutionOperands<T>& op) {
    with_forward(queue, op.batch, op.prepared != nullptr,
                 [&](const auto& pass, Queue<Cpu> rest) { pass.run(rest, op); });
  }

  static void backward(Queue<Cpu> queue, const ConvolutionOperands<T>& op) {
    if (!op.wants_gradients()) return;
    with_backward(queue, op.batch, [&](const auto& pass, Queue<Cpu> rest) { pass.run(rest, op); });
  }

 private:
  static constexpr Index least_batch(bool prepared) {
    if (Asked == Algorithm::automatic) return least_batch_for_winograd<T>(G, prepared);
    return Asked == Algorithm::winograd ? 1 : never;
  }

  // Only the algorithms that some batch takes are compiled.
  static constexpr Index least = least_batch(false);
  static constexpr Index least_prepared = least_batch(true);
  static constexpr bool tapwise =
      Asked == Algorithm::tapwise || (Asked == Algorithm::automatic && suits_products<T>(G));

  // These call visit(pass, queue) with a pass that has taken its scratch memory from the queue.
  static void with_forward(Queue<Cpu> queue, Index batch, bool prepared, const auto& visit) {
    if constexpr (least != never) {
      if (least == 1 || batch >= (prepared ? least_prepared : least)) {
        const winograd::Forward<T, G.y.kernel> pass{queue, G, batch, prepared};
        return visit(pass, queue);
      }
    }
    if constexpr (by_lanes<T>(G)) {
      const DepthwiseForward<T> pass{queue, G, batch};
      visit(pass, queue);
    } else if constexpr (least > 1 && tapwise) {
      const GemmConvolution<T> pass{queue, G, batch, false};
      visit(pass, queue);
    } else if constexpr (least > 1) {
      constexpr auto shape = best_tile<T>(G.y.out(), G.x.out(), G.group_outputs());
      const ConvolutionForward<T> pass{
          queue, G, tile_of<T, shape, G.y.stride * input_row(G), G.x.stride * input_pixel(G)>,
          batch, prepared};
      visit(pass, queue);
    }
  }

  static void with_backward(Queue<Cpu> queue, Index batch, const auto& visit) {
    if constexpr (least != never) {
      if (least == 1 || batch >= least) {
        const winograd::Backward<T, G.y.kernel> pass{queue, G, batch};
        return visit(pass, queue);
      }
    }
    if constexpr (by_lanes<T>(G)) {
      const DepthwiseBackward<T> pass{queue, G, batch};
      visit(pass, queue);
    } else if constexpr (least > 1 && tapwise) {
      const GemmConvolution<T> pass{queue, G, batch, true};
      visit(pass, queue);
    } else if constexpr (least > 1) {
      constexpr auto weight = best_tile<T>(G.y.kernel, KernelRow{G}.run, G.group_outputs());
      constexpr Index pixel = dz_pixel<T>(G, weight.packets * Packet<T>::size);
      constexpr auto input = input_gradient_tile<T>(G);
      const ConvolutionBackward<T> pass{queue, G,
                                        tile_of<T, weight, G.y.dilation * input_row(G), 1>,
                                        tile_of<T, input, with_border(G.x) * pixel, pixel>, batch};
      visit(pass, queue);
    }
  }
};

}  // namespace cpu

template <concepts::Scalar T, Geometry G>
struct Convolution<Cpu, T, G> : cpu::ConvolutionBy<T, G, cpu::Algorithm::automatic> {};

}  // namespace lamina::inline LAMINA_ISA::detail
