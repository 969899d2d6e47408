// Defines `softmax` and `log_softmax` along an axis of a tensor, as in `softmax<1>(logits)`. A
// negative axis counts from the back.
#pragma once

#include "lamina/backend/backend.hpp"
#include "lamina/ops/operands.hpp"
#include "lamina/ops/reductions.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::ops {

template <bool Log, int Axis, concepts::Tensor X>
Like<X> softmax_along(const X& x) {
  using D = DeviceOf<X>;
  constexpr bool axis_exists = has_axis(Axis, X::Shape::rank);
  static_assert(axis_exists, "a softmax needs an axis that the tensor has");
  auto y = allocate_like<Like<X>>(x);
  if constexpr (axis_exists && check_real<ElementOf<X>>()) {
    using Kernel = Softmaxes<D, ElementOf<X>>;
    if (y.size() == 0) return y;
    const AxisSlices slices = slices_of(x, from_front(Axis, X::Shape::rank));
    if constexpr (Log) {
      Kernel::log_forward(Queue<D>::current(), slices, x.data(), y.data());
    } else {
      Kernel::forward(Queue<D>::current(), slices, x.data(), y.data());
    }
  }
  return y;
}

}  // namespace detail::ops

/// Returns exp(x) / sum(exp(x)) along an axis, which turns logits into probabilities. No finite
/// input overflows, and minus infinity gives 0. As in PyTorch, a whole slice along the axis becomes
/// NaN if it contains NaN or plus infinity, or if it holds only minus infinity.
template <int Axis, concepts::Tensor X>
detail::ops::Like<X> softmax(const X& x) {
  return detail::ops::softmax_along<false, Axis>(x);
}

/// Returns the logarithm of `softmax`. It stays finite where the softmax itself would round to
/// zero.
template <int Axis, concepts::Tensor X>
detail::ops::Like<X> log_softmax(const X& x) {
  return detail::ops::softmax_along<true, Axis>(x);
}

}  // namespace lamina::inline LAMINA_ISA
