// The part of the device seam for a convolution whose weights differ at every output pixel.
#pragma once

#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Images and biases are channels-last. Weights are
// [output pixel][kernel height][kernel width][input channel][output channel].
template <concepts::Scalar T>
struct LocalOperands {
  Geometry geometry;
  Index batch = 0;
  const T* x = nullptr;
  const T* weight = nullptr;
  const T* bias = nullptr;
  T* y = nullptr;
  const T* dy = nullptr;
  T* dx = nullptr;
  T* dweight = nullptr;
};

// forward, input_gradient and weight_gradient, each of (queue, operands), and
// workspace(queue, geometry, batch), which is enough for any of them.
template <concepts::Device D, concepts::Scalar T>
struct LocalProducts;

// Where one window lies along an axis.
struct KernelSpan {
  Index origin;  // the input under the start of the kernel, which may be padding
  Range taps;    // the part of the kernel that is over the input

  LAMINA_HOST_DEVICE static KernelSpan at(const WindowAxis& slide, Index position) {
    const Index origin = slide.start(position);
    const Index begin = maximum(-origin, Index{0});
    return {origin, {begin, maximum(begin, minimum(slide.kernel, slide.in - origin))}};
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
