// Declares the backend interface for locally connected layers, which are like convolutions but have
// separate weights for every output pixel. locally_connected_kernels.hpp includes the
// implementations, and operations.hpp gives the conventions that all operations follow.
#pragma once

#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The sizes and arrays of a locally connected layer. Images and biases are channels-last, and
// weights are [output pixel][kernel height][kernel width][input channel][output channel].
template <concepts::Scalar T>
struct LocallyConnectedOperands {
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

// Each device specialises this with `forward`, `input_gradient` and `weight_gradient`, which take
// (queue, operands). Its workspace(queue, geometry, batch) returns a size that suits all three.
template <concepts::Device D, concepts::Scalar T>
struct LocallyConnectedKernels;

// Says where one window lies along an axis of the input.
struct KernelSpan {
  // The window starts at this input index, which may be in the padding.
  Index origin;
  // These filter positions fall on the input, and the others fall on padding.
  Range filter_positions;

  LAMINA_HOST_DEVICE static KernelSpan at(const WindowAxis& axis, Index position) {
    const Index origin = axis.start(position);
    const Index begin = maximum(-origin, Index{0});
    return {origin, {begin, maximum(begin, minimum(axis.kernel, axis.in - origin))}};
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
