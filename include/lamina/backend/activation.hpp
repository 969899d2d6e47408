// The closed list of activations that kernels can fuse.
#pragma once

#include <cstdint>
#include <type_traits>

#include "lamina/core/math.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Each one's derivative follows from its output, so its input need not be kept.
enum class Activation : std::uint8_t { none, relu, tanh, sigmoid };

// An activation that the compiler knows, so that the loop around it has no branch for it.
template <Activation Kind>
inline constexpr std::integral_constant<Activation, Kind> known_activation{};

// Out of line, so that the loops which fuse an activation stay small.
template <Lanes V>
LAMINA_NOINLINE LAMINA_HOST_DEVICE V saturate(Activation kind, V x) {
  return kind == Activation::tanh ? tanh(x) : sigmoid(x);
}

template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V activate(Activation kind, V x) {
  if (kind == Activation::none) return x;
  if (kind == Activation::relu) return maximum(x, V(0));
  return saturate(kind, x);
}

// The gradient of the activation's input, from its output y and that output's gradient dy.
template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V activation_gradient(Activation kind, V y, V dy) {
  if (kind == Activation::none) return dy;
  if (kind == Activation::relu) return where(y <= V(0), V(0), dy);
  return kind == Activation::tanh ? dy * (V(1) - y * y) : dy * y * (V(1) - y);
}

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
