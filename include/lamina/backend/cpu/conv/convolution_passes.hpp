// Defines the entry points of the CPU's convolution algorithms, which convolution.hpp calls.
//
// Each algorithm has a class for its forward pass and one for its backward pass. Their constructors
// take scratch memory from the queue, so constructing a pass on a queue with no memory measures its
// workspace. Nothing here is a template on the layer's shape, which arrives as a run-time value. So
// an algorithm is compiled once, however many layers use it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "lamina/backend/cpu/conv/convolution_backward.hpp"
#include "lamina/backend/cpu/conv/convolution_forward.hpp"
#include "lamina/backend/cpu/conv/depthwise.hpp"
#include "lamina/backend/cpu/conv/gemm_convolution.hpp"
#include "lamina/backend/cpu/conv/winograd_backward.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Identifies the pair of classes that computes a convolution's two passes.
enum class Implementation : std::uint8_t { direct, depthwise, gemm, winograd3x3, winograd5x5 };

// A layer's shape, with the register tiles that suit its channels. Only the direct
// implementation has tiles.
template <concepts::Scalar T>
struct ConvolutionSetup {
  Geometry geometry;
  DirectTiles<T> tiles{};
};

// Constructs the forward pass. `prepared` says that the weights will come from `prepare`.
template <Implementation Which, concepts::Scalar T>
auto make_forward_pass(Queue<Cpu>& queue, const ConvolutionSetup<T>& setup, Index batch,
                       [[maybe_unused]] bool prepared) {
  const Geometry& g = setup.geometry;
  if constexpr (Which == Implementation::direct) {
    return ConvolutionForward<T>{queue, g, setup.tiles, batch, prepared};
  } else if constexpr (Which == Implementation::depthwise) {
    return DepthwiseForward<T>{queue, g, setup.tiles.depthwise_row, batch};
  } else if constexpr (Which == Implementation::gemm) {
    return GemmConvolution<T>{queue, g, batch, /*backward=*/false};
  } else {
    constexpr Index kernel = Which == Implementation::winograd3x3 ? 3 : 5;
    return winograd::Forward<T, kernel>{queue, g, batch, prepared};
  }
}

template <Implementation Which, concepts::Scalar T>
auto make_backward_pass(Queue<Cpu>& queue, const ConvolutionSetup<T>& setup, Index batch) {
  const Geometry& g = setup.geometry;
  if constexpr (Which == Implementation::direct) {
    return ConvolutionBackward<T>{queue, g, setup.tiles, batch};
  } else if constexpr (Which == Implementation::depthwise) {
    return DepthwiseBackward<T>{queue, g, batch};
  } else if constexpr (Which == Implementation::gemm) {
    return GemmConvolution<T>{queue, g, batch, /*backward=*/true};
  } else {
    constexpr Index kernel = Which == Implementation::winograd3x3 ? 3 : 5;
    return winograd::Backward<T, kernel>{queue, g, batch};
  }
}

// Returns the kernels that run in the place of this implementation, or null. The direct one has no
// bfloat16 tiles, so on a queue that allows bfloat16 it gives way to GEMMs where those gain.
template <concepts::Scalar T, Implementation Which>
const Bf16Kernels<T>* bf16_in_place_of(const Queue<Cpu>& queue, const Geometry& g, Index batch,
                                       bool prepared) {
  if (Which != Implementation::direct || prepared || queue.bf16 == nullptr) return nullptr;
  return bf16_kernels<T>(queue, convolution_suits_bf16(g, batch));
}

// Runs one implementation on any shape that it supports.
template <concepts::Scalar T, Implementation Which>
struct ConvolutionPasses {
  using Setup = ConvolutionSetup<T>;
  using Operands = ConvolutionOperands<T>;

  // Returns the bytes of scratch memory that the forward pass needs for exactly this batch size.
  // If `training` is set, they are enough for the backward pass too.
  LAMINA_ONE_COPY static std::size_t workspace(const Queue<Cpu>& queue, const Setup& setup,
                                               Index batch, bool prepared, bool training);

  // Rearranges the weights for prediction, and returns the number of scalars in the result. If
  // `to` is null, it only counts them.
  LAMINA_ONE_COPY static Index prepare(const Queue<Cpu>& queue, const Setup& setup, const T* weight,
                                       T* to);

  LAMINA_ONE_COPY static void forward(Queue<Cpu> queue, const Setup& setup, const Operands& op);
  LAMINA_ONE_COPY static void backward(Queue<Cpu> queue, const Setup& setup, const Operands& op);
};

// These entry points are defined outside their class, so that lamina::precompiled can supply them.

template <concepts::Scalar T, Implementation Which>
std::size_t ConvolutionPasses<T, Which>::workspace(const Queue<Cpu>& queue, const Setup& setup,
                                                   Index batch, bool prepared, bool training) {
  Queue<Cpu> after_forward = queue;
  Queue<Cpu> after_backward = queue;
  make_forward_pass<Which>(after_forward, setup, batch, prepared);
  if (training) make_backward_pass<Which>(after_backward, setup, batch);
  const auto* bf16 = bf16_in_place_of<T, Which>(queue, setup.geometry, batch, prepared);
  return (std::max)(
      {after_forward.workspace.used(), after_backward.workspace.used(),
       bf16 != nullptr ? bf16->convolution_workspace(queue, setup, batch, false, training) : 0});
}

template <concepts::Scalar T, Implementation Which>
Index ConvolutionPasses<T, Which>::prepare(const Queue<Cpu>& queue, const Setup& setup,
                                           const T* weight, T* to) {
  Queue<Cpu> without_memory{.threads = queue.threads};
  const auto pass = make_forward_pass<Which>(without_memory, setup, 1, /*prepared=*/true);
  if (to != nullptr) pass.prepare({.threads = queue.threads}, weight, to);
  return pass.prepared_size();
}

template <concepts::Scalar T, Implementation Which>
void ConvolutionPasses<T, Which>::forward(Queue<Cpu> queue, const Setup& setup,
                                          const Operands& op) {
  const bool prepared = op.prepared != nullptr;
  if (const auto* bf16 = bf16_in_place_of<T, Which>(queue, setup.geometry, op.batch, prepared)) {
    bf16->convolution_forward(queue, setup, op);
    return;
  }
  const auto pass = make_forward_pass<Which>(queue, setup, op.batch, prepared);
  pass.run(queue, op);
}

template <concepts::Scalar T, Implementation Which>
void ConvolutionPasses<T, Which>::backward(Queue<Cpu> queue, const Setup& setup,
                                           const Operands& op) {
  if (!op.wants_gradients()) return;
  if (const auto* bf16 = bf16_in_place_of<T, Which>(queue, setup.geometry, op.batch, false)) {
    bf16->convolution_backward(queue, setup, op);
    return;
  }
  const auto pass = make_backward_pass<Which>(queue, setup, op.batch);
  pass.run(queue, op);
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
