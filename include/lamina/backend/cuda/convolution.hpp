// Chooses how the GPU convolves.
#pragma once

#include "lamina/backend/cuda/direct_convolution.hpp"

#if defined(LAMINA_WITH_CUDNN)
#include "lamina/backend/cuda/cudnn_convolution.hpp"
#endif

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Scalar T, Geometry G>
struct Convolution<Cuda, T, G> : cuda::OwnConvolution<T, G> {};

#if defined(LAMINA_WITH_CUDNN)
// A depthwise convolution is bound by memory, and stays with the kernel that adds the bias and
// applies the activation in the same pass.
template <concepts::Scalar T, Geometry G>
  requires(cuda::fits_cudnn(G) && !G.depthwise())
struct Convolution<Cuda, T, G> : cuda::CudnnConvolution<T, G> {};
#endif

}  // namespace lamina::inline LAMINA_ISA::detail
