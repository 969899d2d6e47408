// The options of a Model, which trade the precision of its products for speed.
#pragma once

#include <concepts>

#include "lamina/backend/queue.hpp"

namespace lamina {

/// Lets a GPU round the factors of products to TF32 (11 significant bits) and use its tensor cores.
/// Sums and parameters stay `float`. The CPU ignores it.
struct Tf32 {};

/// The same with bfloat16 (8 significant bits).
struct Bf16 {};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

template <class T>
concept PrecisionOption = std::same_as<T, Tf32> || std::same_as<T, Bf16>;

template <PrecisionOption... Options>
constexpr Precision precision_of() {
  if ((std::same_as<Options, Bf16> || ...)) return Precision::bf16;
  return sizeof...(Options) > 0 ? Precision::tf32 : Precision::full;
}

}  // namespace lamina::inline LAMINA_ISA::detail
