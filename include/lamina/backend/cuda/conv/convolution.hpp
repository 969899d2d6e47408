// Selects the GPU's convolution at compile time. cuDNN is used if it is enabled and can describe
// the geometry. Otherwise Lamina uses its own kernels: a direct convolution for narrow groups of
// channels, and im2col with a GEMM for the rest.
#pragma once

#include "lamina/backend/cuda/conv/direct_convolution.hpp"

#if defined(LAMINA_WITH_CUDNN)
#include "lamina/backend/cuda/conv/cudnn_convolution.hpp"
#endif

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Scalar T, Geometry G>
struct Convolution<Cuda, T, G> : cuda::BuiltInConvolution<T, G> {};

#if defined(LAMINA_WITH_CUDNN)
// A depthwise convolution is limited by memory bandwidth, so it keeps the direct kernel, which adds
// the bias and applies the activation in the same pass.
template <concepts::Scalar T, Geometry G>
  requires(cuda::fits_cudnn(G) && !G.depthwise())
struct Convolution<Cuda, T, G> : cuda::CudnnConvolution<T, G> {};
#endif

}  // namespace lamina::inline LAMINA_ISA::detail
