// Chooses how the GPU convolves.
#pragma once

#include "lamina/backend/cuda/unfolded_convolution.hpp"

namespace lamina::detail {

template <concepts::Scalar T, Geometry G>
struct Convolution<Cuda, T, G> : cuda::UnfoldedConvolution<T, G> {};

}  // namespace lamina::detail
