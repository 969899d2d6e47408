// Applies a fused activation to results that a convolution has just stored, while they are still in
// the cache. The micro-kernels apply only a ReLU themselves, which keeps them small.
#pragma once

#include <concepts>
#include <type_traits>

#include "lamina/backend/activation.hpp"
#include "lamina/backend/cpu/simd/packet_group.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Returns whether the micro-kernels leave an activation to `activate_in_place`.
constexpr bool needs_activation_pass(Activation kind) { return kind > Activation::relu; }

// Applies the activation to as many whole groups of SIMD vectors as there are, and returns the
// number of elements in those.
template <Activation Kind, concepts::Scalar T>
LAMINA_INLINE Index activate_groups(T* x, Index count) {
  constexpr Index packets = 4;
  using Group = PacketGroup<T, packets>;
  Index done = 0;
  for (; done + packets * Packet<T>::size <= count; done += packets * Packet<T>::size) {
    Group group = Group::load(x + done);
    if constexpr (Kind == Activation::silu && std::same_as<T, float> && Packet<T>::size > 1) {
      group = group / (Group(1) + exp(-group));
    } else {
      LAMINA_UNROLL
      for (Index n = 0; n < packets; ++n) group[n] = other_than_relu(Kind, group[n]);
    }
    group.store(x + done);
  }
  return done;
}

template <concepts::Scalar T>
LAMINA_FLATTEN LAMINA_ONE_COPY void activate_in_place(Activation kind, T* x, Index count) {
  using P = Packet<T>;
  Index i = 0;
  if (kind == Activation::relu6) i = activate_groups<Activation::relu6>(x, count);
  if (kind == Activation::hardswish) i = activate_groups<Activation::hardswish>(x, count);
  if (kind == Activation::silu) i = activate_groups<Activation::silu>(x, count);
  for (; i + P::size <= count; i += P::size) other_than_relu(kind, P::load(x + i)).store(x + i);
  if (i < count) call_other_than_relu(kind, P::load(x + i, count - i)).store(x + i, count - i);
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
