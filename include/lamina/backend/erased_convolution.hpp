// Puts the kernels of one convolution behind function pointers. A convolution's kernels are chosen
// by its geometry, but traced code and its derivatives know shapes only at run time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A convolution y = conv(x, weight) is linear in both operands, so its derivatives of every order
// are made of these three products.
enum class ConvolutionProduct : std::uint8_t {
  // This computes y from x and the weight.
  output,
  // This computes dx from dy and the weight.
  input_gradient,
  // This computes the weight's gradient from x and dy, and adds it to the result.
  weight_gradient,
};

// The arrays are laid out as in `ConvolutionOperands`, and `queue` points to the device's Queue.
struct ErasedConvolution {
  Geometry geometry;
  void (*run)(const void* queue, ConvolutionProduct product, Index batch, InputSize size,
              const void* first, const void* second, void* result);
  std::size_t (*workspace)(const void* queue, Index batch, InputSize size);
};

template <concepts::Scalar T>
LAMINA_ONE_COPY ConvolutionOperands<T> product_operands(ConvolutionProduct product, Index batch,
                                                        InputSize size, const void* first,
                                                        const void* second, void* result) {
  const bool has_weight = product != ConvolutionProduct::weight_gradient;
  ConvolutionOperands<T> operands{.batch = batch, .size = size};
  (product == ConvolutionProduct::input_gradient ? operands.dy : operands.x) =
      static_cast<const T*>(first);
  (has_weight ? operands.weight : operands.dy) = static_cast<const T*>(second);
  T*& gradient = has_weight ? operands.dx : operands.dweight;
  (product == ConvolutionProduct::output ? operands.y : gradient) = static_cast<T*>(result);
  return operands;
}

template <concepts::Device D, concepts::Scalar T, Geometry G>
struct ConvolutionProducts {
  static void run(const void* queue, ConvolutionProduct product, Index batch, InputSize size,
                  const void* first, const void* second, void* result) {
    const auto operands = product_operands<T>(product, batch, size, first, second, result);
    if (product == ConvolutionProduct::output) {
      Convolution<D, T, G>::forward(*static_cast<const Queue<D>*>(queue), operands);
    } else {
      Convolution<D, T, G>::backward(*static_cast<const Queue<D>*>(queue), operands);
    }
  }

  static std::size_t workspace(const void* queue, Index batch, InputSize size) {
    return Convolution<D, T, G>::workspace(*static_cast<const Queue<D>*>(queue), batch, true, size);
  }

  static constexpr ErasedConvolution erased{G, run, workspace};
};

}  // namespace lamina::inline LAMINA_ISA::detail
