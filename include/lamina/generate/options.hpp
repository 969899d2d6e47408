// Defines the options that a `Predictor` and a `Generator` are constructed with.
#pragma once

#include <cstdint>

#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA {

/// Says how a `Predictor` or a `Generator` stores its weights.
enum class Quantization : std::uint8_t {
  /// The weights keep the model's scalar type.
  none,
  /// The weights of matrix products and embeddings are rounded to 8-bit integers, with a scale for
  /// each block of 64. It needs no calibration data, and works for `float` on the CPU.
  int8,
};

/// Configures a `Predictor` or a `Generator`.
struct PredictorOptions {
  /// This is the largest that a dynamic extent may be, and memory for it is allocated in advance.
  /// If it is 0, there is no limit and the memory grows on demand.
  Index max_extent = 0;
  /// This many threads load the weights and run each call.
  int threads = 1;
  /// This says how the weights are stored.
  Quantization quantization = Quantization::none;
};

}  // namespace lamina::inline LAMINA_ISA
