// These are the options of a Model. They trade the precision of its matrix multiplications,
// attention and convolutions for speed.
#pragma once

#include <concepts>

#include "lamina/backend/backend.hpp"

namespace lamina {

/// This option lets a GPU use its tensor cores, by rounding the operands of matrix multiplications
/// and convolutions to TF32 (11 significant bits). Sums and parameters stay `float`. The CPU
/// ignores it.
struct Tf32 {};

/// This option lets matrix multiplications, attention and convolutions round their operands to
/// bfloat16 (8 significant bits). Sums, activations and parameters stay `float`. A CPU does so only
/// if `build_info().bf16` is true, and only in operations that are large enough to gain from it.
struct Bf16 {};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

// This option is for tests. It is `Bf16` on any CPU, however slow that is there.
struct ForcedBf16 : Bf16 {};

template <class T>
concept PrecisionOption =
    std::same_as<T, Tf32> || std::same_as<T, Bf16> || std::same_as<T, ForcedBf16>;

// Returns the run-time setting that a model's options stand for.
template <PrecisionOption... Options>
constexpr Precision precision_of() {
  if ((std::derived_from<Options, Bf16> || ...)) return Precision::bf16;
  return sizeof...(Options) > 0 ? Precision::tf32 : Precision::full;
}

// Returns the queue for a model with these options. Nothing else refers to the CPU's bfloat16
// kernels or to the GPU's convolutions for tensor cores, so they are compiled only if they may run.
template <concepts::Device D, class T, PrecisionOption... Options>
Queue<D> model_queue() {
  constexpr Precision precision = precision_of<Options...>();
  constexpr bool forced = (std::same_as<Options, ForcedBf16> || ...);
  Queue<D> queue = Queue<D>::current(precision);
  if constexpr (std::same_as<D, Cpu> && std::same_as<T, float> && precision == Precision::bf16 &&
                (forced || has_bf16_instructions)) {
    if (forced || bf16_is_faster()) queue.bf16 = &cpu::bf16_kernels_of<cpu::Bf16Product<T>>;
  }
#if defined(LAMINA_WITH_CUDA)
  if constexpr (std::same_as<D, Cuda> && std::same_as<T, float> && precision != Precision::full &&
                cuda::has_tensor_cores()) {
    queue.tensor_core_passes = cuda::tensor_core_passes<precision>;
  }
#endif
  return queue;
}

}  // namespace lamina::inline LAMINA_ISA::detail
