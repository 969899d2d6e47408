// Provides what the GPU's memory-bound kernels share. Each is written once for two widths of
// access: four floats at a time where the sizes and the addresses allow it, and otherwise one
// element.
#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <type_traits>

#include "lamina/backend/activation.hpp"
#include "lamina/backend/cuda/indexing.hpp"
#include "lamina/backend/geometry.hpp"
#include "lamina/core/element.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Returns the least n for which 2^n reaches `count`.
constexpr int bits_for(Index count) { return std::countr_zero(std::bit_ceil(to_size(count))); }

// A thread issues this many loads before it waits for the first.
inline constexpr int loads_in_flight = 4;

// Returns a divisor for an extent. An extent of zero has no indices to divide, so it counts as 1.
constexpr Divisor<dynamic> divisor_of(Index extent) {
  return Divisor<dynamic>{extent > 0 ? extent : 1};
}

inline constexpr int wide_pack = 4;

// A wide kernel has 32-bit indices, which take half the instructions or fewer. The narrow one also
// serves the arrays that are too large for those.
template <int N>
using IndexFor = std::conditional_t<N == 1, Index, int>;

// Calls launch(width), where `width` is a compile-time constant: `wide_pack` if `wide` is set, and
// otherwise 1. Doubles always have a width of 1, which halves the kernels to compile.
template <concepts::Scalar T, std::invocable<std::integral_constant<int, 1>> Launch>
void with_pack_width([[maybe_unused]] bool wide, const Launch& launch) {
  if constexpr (std::same_as<T, float>) {
    if (wide) {
      launch(std::integral_constant<int, wide_pack>{});
      return;
    }
  }
  launch(std::integral_constant<int, 1>{});
}

// Returns whether rows that are `stride` elements apart in these arrays consist of whole, aligned
// wide packs.
template <class... T>
bool has_wide_rows(Index stride, const T*... arrays) {
  return stride % wide_pack == 0 && are_aligned(arrays...);
}

// Returns whether a wide kernel can index this many elements, and a little beyond them.
constexpr bool fits_wide_kernel(Index count) { return count < max_int - (Index{1} << 20); }

// Returns the pack at `offset` if it is wanted, and otherwise copies of `otherwise`. This compiles
// to a predicated load, so several of them can be in flight together.
template <int N, class T>
LAMINA_DEVICE Pack<T, N> load_if(bool wanted, const T* array, Index offset, T otherwise = 0) {
  Pack<T, N> pack;
  LAMINA_DEVICE_UNROLL
  for (int n = 0; n < N; ++n) pack[n] = otherwise;
  if (wanted) pack = Pack<T, N>::load(array + offset);
  return pack;
}

// Works like `load_if` for an array that may be misaligned, such as a layer's parameter.
template <int N, class T>
LAMINA_DEVICE Pack<T, N> gather_if(bool wanted, const T* array, Index offset) {
  Pack<T, N> pack;
  LAMINA_DEVICE_UNROLL
  for (int n = 0; n < N; ++n) pack[n] = wanted ? array[offset + n] : T(0);
  return pack;
}

// Applies an activation to some packs. It branches once for all of them, which keeps the code
// short.
template <concepts::Scalar T, int N, std::size_t Count>
LAMINA_DEVICE void activate_all(Activation kind, Pack<T, N> (&x)[Count]) {
  constexpr int size = N * static_cast<int>(Count);
  if (kind == Activation::relu) {
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < size; ++i) x[i / N][i % N] = activate(Activation::relu, x[i / N][i % N]);
  } else if (kind != Activation::none) {
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < size; ++i) x[i / N][i % N] = call_other_than_relu(kind, x[i / N][i % N]);
  }
}

// Turns the gradients of an activation's outputs y into those of its inputs.
template <concepts::Scalar T, int N, std::size_t Count>
LAMINA_DEVICE void undo_activation_of(Activation kind, const Pack<T, N> (&y)[Count],
                                      Pack<T, N> (&gradients)[Count]) {
  const auto undo = [&](Activation known) {
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < N * static_cast<int>(Count); ++i) {
      T& gradient = gradients[i / N][i % N];
      gradient = activation_gradient(known, y[i / N][i % N], gradient);
    }
  };
  if (kind == Activation::relu) undo(Activation::relu);
  if (kind == Activation::tanh) undo(Activation::tanh);
  if (kind == Activation::sigmoid) undo(Activation::sigmoid);
}

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
