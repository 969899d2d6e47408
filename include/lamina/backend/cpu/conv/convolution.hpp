// Implements the CPU's convolution, which chooses an algorithm from the layer's shape and the batch
// size by estimating arithmetic and memory traffic. A one-dimensional convolution is treated as a
// two-dimensional one with a single row.
//
// - Winograd (winograd_forward.hpp) is for 3x3 and 5x5 kernels of stride 1, where it saves at least
//   a fifth of the work.
// - GEMM (gemm_convolution.hpp) is for 1x1 kernels with many channels, and for filters that are too
//   large for the cache, unless the weights are prepared. It runs one GEMM for each filter
//   position.
// - Depthwise (depthwise.hpp) is for layers with one or a few filters for each input channel. Each
//   SIMD lane computes one channel.
// - Direct (convolution_forward.hpp) is for everything else. One micro-kernel (tile.hpp) computes
//   the output and both gradients, over blocks of rows.
//
// The direct algorithm's register tiles are chosen here from the channels, at compile time, so that
// a program compiles only those that it uses. dynamic_convolution.hpp chooses the algorithm for an
// image whose size is dynamic.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "lamina/backend/cpu/conv/convolution_passes.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cpu {

// The algorithms that a test or benchmark can ask for. `direct` includes the depthwise kernels.
enum class Algorithm : std::uint8_t { automatic, direct, gemm, winograd };

// Returns whether Winograd's algorithm supports this shape.
constexpr bool winograd_fits(const Geometry& g) {
  return g.y.stride == 1 && g.x.stride == 1 && g.groups == 1 && g.y.kernel == g.x.kernel &&
         (g.y.kernel == 3 || g.y.kernel == 5);
}

// Returns whether GEMMs beat the direct algorithm. The direct one packs all its filters first, and
// gives each thread a copy of their gradient. A 1x1 convolution is a GEMM already.
template <concepts::Scalar T>
constexpr bool suits_gemm(const Geometry& g) {
  // The GEMMs gather their inputs, which takes too long if there are few filters to use them.
  const bool large = g.depth() * g.out_channels * Index{sizeof(T)} > Index{512} << 10U &&
                     g.out_channels >= 12 * Packet<T>::size;
  return g.groups == 1 && g.in_channels >= 64 && g.out_channels > Packet<T>::size &&
         (large || g.depth() == g.in_channels);
}

inline constexpr Index never = (std::numeric_limits<Index>::max)();

// The passes that choose their algorithm. Prepared weights are those of a Predictor.
enum class Pass : std::uint8_t { prepared_forward, forward, backward };

// Returns the smallest batch for which Winograd's savings outweigh the cost of its larger,
// transformed filters, or `never`.
template <concepts::Scalar T>
constexpr Index least_batch_for_winograd(const Geometry& g, Pass pass) {
  if (!winograd_fits(g)) return never;
  const Index outputs = round_up(g.out_channels, Packet<T>::size);
  const Index direct = g.y.out() * g.x.out() * g.depth() * outputs;
  // Winograd has larger rounding errors, so only savings beyond a fifth of the work count.
  const Index saving = direct * 4 / 5 - winograd::Tiling{g}.per_sample * winograd::tile_cost<T>(g);
  if (saving <= 0) return never;
  const Index filters = winograd::positions * g.in_channels * outputs;
  if (pass != Pass::backward && winograd::has_large_filters<T>(g)) {
    return divide_up(filters * winograd::filter_transform_cost, saving);
  }
  // Prepared filters only need to be read, and not computed.
  const bool cached = filters * Index{sizeof(T)} <= Index{4} << 20U;
  return divide_up(filters * (cached ? 4 : 20) * (pass == Pass::prepared_forward ? 1 : 3), saving);
}

// A convolution can use two implementations. Winograd's has a fixed cost for its filters, so it may
// win only from some batch size on. If one implementation serves every batch, both members name it,
// so that no other is compiled.
struct ImplementationChoice {
  Implementation for_small_batches;
  Implementation for_large_batches;
  // These are the smallest batches that count as large.
  Index least_large_forward;
  Index least_large_backward;
  // Weights are prepared for one implementation, which then serves every batch.
  Implementation for_prepared_weights;
};

constexpr Implementation winograd_for(const Geometry& g) {
  return g.y.kernel == 3 ? Implementation::winograd3x3 : Implementation::winograd5x5;
}

// Returns the implementation to use where Winograd's is not. It does not depend on a dynamic
// extent.
template <concepts::Scalar T>
constexpr Implementation other_than_winograd(const Geometry& g, Algorithm asked, bool prepared) {
  if (suits_depthwise<T>(g)) return Implementation::depthwise;
  // The direct algorithm has no tile for a single pixel, as in a squeeze-and-excitation block.
  const bool suits = suits_gemm<T>(g) && (!prepared || (g.out_height() == 1 && g.out_width() == 1));
  const bool gemm = asked == Algorithm::gemm || (asked == Algorithm::automatic && suits);
  return gemm ? Implementation::gemm : Implementation::direct;
}

template <concepts::Scalar T>
constexpr ImplementationChoice choose_implementations(const Geometry& g, Algorithm asked) {
  const Implementation winograd = winograd_for(g);
  const auto least = [&](Pass pass) {
    return asked == Algorithm::automatic ? least_batch_for_winograd<T>(g, pass) : never;
  };
  const Index backward = least(Pass::backward);
  if (asked == Algorithm::winograd || backward == 1) return {winograd, winograd, 1, 1, winograd};

  const Implementation other = other_than_winograd<T>(g, asked, /*prepared=*/false);
  return {other, backward == never ? other : winograd, least(Pass::forward), backward,
          least(Pass::prepared_forward) == 1 ? winograd
                                             : other_than_winograd<T>(g, asked, /*prepared=*/true)};
}

// Chooses the direct convolution's register tiles for the implementations that a layer uses with
// plain and with prepared weights. They do not depend on the image's size.
template <concepts::Scalar T, Geometry G, Implementation Plain, Implementation Prepared>
constexpr DirectTiles<T> direct_tiles() {
  constexpr Index size = bundle_size<T>(G);
  constexpr Index outputs = size * G.group_outputs();
  DirectTiles<T> tiles{size};
  if constexpr (Plain == Implementation::direct || Prepared == Implementation::direct) {
    tiles.output = tile_of<T, best_tile_packets<T>(outputs), size>;
  }
  if constexpr (Plain == Implementation::direct) {
    constexpr Index inputs = folds_windows<T>(G) ? G.depth() : size * G.group_inputs();
    tiles.weight_gradient = tile_of<T, best_tile_packets<T>(outputs, G.depth()), size>;
    tiles.input_gradient = tile_of<T, best_tile_packets<T>(inputs), size>;
  }
  if constexpr (Plain == Implementation::depthwise && suits_depthwise_row<T>(G)) {
    tiles.depthwise_row = depthwise_row<T, G.x.kernel, G.x.stride>;
  }
  return tiles;
}

// Implements `ConvolutionBy::workspace`, once for all the shapes that use the same passes.
template <class Small, class Large, class Prepared, concepts::Scalar T>
LAMINA_ONE_COPY std::size_t workspace_of(const Queue<Cpu>& queue, const ConvolutionSetup<T>& setup,
                                         const ImplementationChoice& choice, Index batch,
                                         bool training) {
  std::size_t bytes =
      Prepared::workspace(queue, setup, batch, /*prepared=*/true, /*training=*/false);
  const auto cover = [&](Index least_large, bool backward) {
    const Index small_batch = (std::min)(batch, least_large - 1);
    bytes = (std::max)(bytes, Small::workspace(queue, setup, small_batch, false, backward));
    if (batch < least_large) return;
    bytes = (std::max)(bytes, Large::workspace(queue, setup, batch, false, backward));
  };
  cover(choice.least_large_forward, false);
  if (training) cover(choice.least_large_backward, true);
  return bytes;
}

// Runs the convolution of one static shape. Layers leave the algorithm automatic, and only tests
// and benchmarks ask for a particular one.
template <concepts::Scalar T, Geometry G, Algorithm Asked>
  requires((Asked != Algorithm::winograd || winograd_fits(G)) &&
           (Asked != Algorithm::gemm || G.groups == 1))
class ConvolutionBy {
 public:
  static constexpr Algorithm chosen(Queue<Cpu> /*queue*/, Index batch) {
    if (batch >= choice.least_large_backward) return Algorithm::winograd;
    return choice.for_small_batches == Implementation::gemm ? Algorithm::gemm : Algorithm::direct;
  }

  // Returns the bytes of scratch memory for this batch and for any smaller one, which may use the
  // other implementation or prepared weights.
  static std::size_t workspace(Queue<Cpu> queue, Index batch, bool training,
                               InputSize /*size*/ = {}) {
    return workspace_of<Small, Large, Prepared>(queue, setup, choice, batch, training);
  }

  // Writes the weights as `forward` takes them in `prepared`, and returns the number of scalars. If
  // `to` is null, it only counts them.
  static Index prepare(Queue<Cpu> queue, const T* weight, T* to) {
    return Prepared::prepare(queue, setup, weight, to);
  }

  // Returns whether `forward` reads the plain weight even if it has the prepared one. Winograd's
  // algorithm does so for a tile that has an outlier.
  static bool needs_plain_weight() {
    return choice.for_prepared_weights == winograd_for(G) || prepare({}, nullptr, nullptr) == 0;
  }

  static void forward(Queue<Cpu> queue, const ConvolutionOperands<T>& op) {
    const auto plain = op.batch >= choice.least_large_forward ? Large::forward : Small::forward;
    (op.prepared != nullptr ? Prepared::forward : plain)(queue, setup, op);
  }

  static void backward(Queue<Cpu> queue, const ConvolutionOperands<T>& op) {
    (op.batch >= choice.least_large_backward ? Large::backward : Small::backward)(queue, setup, op);
  }

 private:
  static constexpr ImplementationChoice choice = choose_implementations<T>(G, Asked);
  static constexpr ConvolutionSetup<T> setup{
      G, direct_tiles<T, G, choice.for_small_batches, choice.for_prepared_weights>()};

  using Small = ConvolutionPasses<T, choice.for_small_batches>;
  using Large = ConvolutionPasses<T, choice.for_large_batches>;
  using Prepared = ConvolutionPasses<T, choice.for_prepared_weights>;
};

}  // namespace cpu

template <concepts::Scalar T, Geometry G>
struct Convolution<Cpu, T, G> : cpu::ConvolutionBy<T, G, cpu::Algorithm::automatic> {};

}  // namespace lamina::inline LAMINA_ISA::detail
