// These are the options of a Model. They trade the precision of a GPU's matrix multiplications and
// convolutions for speed.
#pragma once

#include <concepts>

#include "lamina/backend/queue.hpp"

namespace lamina {

/// This option lets a GPU use its tensor cores, by rounding the operands of matrix multiplications
/// and convolutions to TF32 (11 significant bits). Sums and parameters stay `float`. The CPU
/// ignores it.
struct Tf32 {};

/// This option is like `Tf32`, but rounds the operands to bfloat16 (8 significant bits).
struct Bf16 {};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

template <class T>
concept PrecisionOption = std::same_as<T, Tf32> || std::same_as<T, Bf16>;

// Returns the run-time setting that a model's options stand for.
template <PrecisionOption... Options>
constexpr Precision precision_of() {
  if ((std::same_as<Options, Bf16> || ...)) return Precision::bf16;
  return sizeof...(Options) > 0 ? Precision::tf32 : Precision::full;
}

}  // namespace lamina::inline LAMINA_ISA::detail
