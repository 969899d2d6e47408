// Chooses how the GPU convolves.
#pragma once

#include "lamina/backend/cuda/unfolded_convolution.hpp"

#if defined(LAMINA_WITH_CUDNN)
#include "lamina/backend/cuda/cudnn_convolution.hpp"
#endif

namespace lamina::detail {

template <concepts::Scalar T, Geometry G>
struct Convolution<Cuda, T, G> : cuda::UnfoldedConvolution<T, G> {};

#if defined(LAMINA_WITH_CUDNN)
template <concepts::Scalar T, Geometry G>
  requires(cuda::fits_cudnn(G))
struct Convolution<Cuda, T, G> : cuda::CudnnConvolution<T, G> {};
#endif

}  // namespace lamina::detail
