// Selects the GPU's convolution. Narrow groups of channels get a direct kernel, and the rest an
// implicit GEMM. If cuDNN is enabled, it takes the wide layers that use the tensor cores.
#pragma once

#include <concepts>
#include <cstddef>

#include "lamina/backend/cuda/conv/direct_convolution.hpp"

#if defined(LAMINA_WITH_CUDNN)
#include "lamina/backend/cuda/conv/cudnn_convolution.hpp"
#endif

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Scalar T, Geometry G>
struct Convolution<Cuda, T, G> : cuda::BuiltInConvolution<T, G> {};

#if defined(LAMINA_WITH_CUDNN)
// cuDNN has each GPU's own instructions for the tensor cores, whose tiles need many channels. Each
// of its passes begins or ends by transposing the weights, which takes enough pixels to repay.
template <Geometry G>
  requires(cuda::fits_cudnn(G) && G.group_inputs() >= 128 && G.group_outputs() >= 128)
struct Convolution<Cuda, float, G> {
  using Library = cuda::CudnnConvolution<float, G>;
  using BuiltIn = cuda::BuiltInConvolution<float, G>;
  using Operands = ConvolutionOperands<float>;

  // cuDNN's workspace includes that of the built-in kernels, on which it falls back.
  static std::size_t workspace(Queue<Cuda> queue, Index batch, bool training, InputSize size = {}) {
    return queue.precision != Precision::full ? Library::workspace(queue, batch, training, size)
                                              : BuiltIn::workspace(queue, batch, training, size);
  }
  static void forward(Queue<Cuda> queue, const Operands& op) {
    uses_cudnn(queue, op) ? Library::forward(queue, op) : BuiltIn::forward(queue, op);
  }
  static void backward(Queue<Cuda> queue, const Operands& op) {
    uses_cudnn(queue, op) ? Library::backward(queue, op) : BuiltIn::backward(queue, op);
  }

 private:
  static bool uses_cudnn(const Queue<Cuda>& queue, const Operands& op) {
    constexpr Index least_pixels = 512;
    const Geometry g = G.at(op.size);
    return queue.precision != Precision::full && op.batch * g.y.out() * g.x.out() >= least_pixels;
  }
};
#endif

}  // namespace lamina::inline LAMINA_ISA::detail
