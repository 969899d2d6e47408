// Defines the fixed set of activations that can be fused into another kernel, such as a GEMM, a
// convolution or a batch norm. Each function is written once for `V`, which is a scalar or a SIMD
// vector.
#pragma once

#include <cstdint>
#include <type_traits>

#include "lamina/core/math.hpp"

namespace lamina::inline LAMINA_ISA::detail {

enum class Activation : std::uint8_t {
  none,
  // These can be fused in training, because each one's derivative can be computed from its output,
  // so the value before the activation never has to be stored.
  relu,
  tanh,
  sigmoid,
  // These are fused only in inference, and only into the CPU's convolutions.
  relu6,
  hardswish,
  silu,
};

// An activation as a compile-time constant, so that a loop which is given one does not branch on
// it.
template <Activation Kind>
inline constexpr std::integral_constant<Activation, Kind> known_activation{};

// Computes tanh or sigmoid. It is not inlined, so that the loops that fuse an activation stay
// small.
template <Lanes V>
LAMINA_NOINLINE LAMINA_HOST_DEVICE V tanh_or_sigmoid(Activation kind, V x) {
  return kind == Activation::tanh ? tanh(x) : sigmoid(x);
}

// Computes any activation after `relu` in the list above.
template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V other_than_relu(Activation kind, V x) {
  if (kind == Activation::relu6) return minimum(maximum(x, V(0)), V(6));
  if (kind == Activation::hardswish) {
    return x * minimum(maximum(x * in_lanes<V>(1.0 / 6) + V(0.5F), V(0)), V(1));
  }
  return kind == Activation::silu ? x / (V(1) + exp(-x)) : tanh_or_sigmoid(kind, x);
}

// This is the same function, for the loops that should not contain its code.
template <Lanes V>
LAMINA_NOINLINE LAMINA_HOST_DEVICE V call_other_than_relu(Activation kind, V x) {
  return other_than_relu(kind, x);
}

template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V activate(Activation kind, V x) {
  if (kind == Activation::none) return x;
  if (kind == Activation::relu) return maximum(x, V(0));
  return call_other_than_relu(kind, x);
}

// Returns the gradient with respect to the activation's input, given its output y and the gradient
// dy with respect to that output.
template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V activation_gradient(Activation kind, V y, V dy) {
  if (kind == Activation::none) return dy;
  if (kind == Activation::relu) return where(y <= V(0), V(0), dy);
  return kind == Activation::tanh ? dy * (V(1) - y * y) : dy * y * (V(1) - y);
}

// `Activate` and `ActivationGradient` wrap `activate` and `activation_gradient` for `for_each`.
struct Activate {
  Activation kind;

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& y, V x) const {
    y = activate(kind, x);
  }
};

struct ActivationGradient {
  Activation kind;

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& dx, V y, V dy) const {
    dx = activation_gradient(kind, y, dy);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
