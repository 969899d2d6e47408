// Implements the GPU's GEMM with its epilogue. cuBLAS or cuBLASLt multiplies, and a second kernel
// does what remains of the epilogue.
#pragma once

#include <concepts>
#include <cstddef>

#include "lamina/backend/cuda/gemm/bf16_operands.hpp"
#include "lamina/backend/cuda/gemm/blas_lt.hpp"
#include "lamina/backend/cuda/matrix_passes.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// Computes c = activation(c + bias). If `written` is false, c is taken to be zero and is not read.
template <concepts::Scalar T>
struct ApplyEpilogue {
  Matrix<T> c;
  Epilogue<T> epilogue;
  bool written;
  Divisor<dynamic> columns{c.columns};

  LAMINA_DEVICE void operator()(Index i) const {
    const Index row = columns.quotient(i);
    const Index column = i - row * c.columns;
    T& element = c.data[row * c.row_stride + column];
    const T bias = epilogue.bias != nullptr ? epilogue.bias[column] : T(0);
    element = activate(epilogue.activation, (written ? element : T(0)) + bias);
  }
};

// Adds the bias to a finished product, and applies the activation.
template <concepts::Scalar T>
void apply_epilogue(Queue<Cuda> queue, const Matrix<T>& c, const Epilogue<T>& epilogue) {
  if (epilogue.bias == nullptr && epilogue.activation == Activation::none) return;
  if (epilogue.bias == nullptr && c.row_stride == c.columns) {
    for_each(queue, c.rows * c.columns, Activate{epilogue.activation}, c.data,
             static_cast<const T*>(c.data));
  } else {
    for_each_index(c.rows * c.columns, ApplyEpilogue<T>{c, epilogue, true});
  }
}

template <concepts::Scalar T>
void multiply(Queue<Cuda> queue, const BlasOperand& a, const BlasOperand& b, const Matrix<T>& c,
              Epilogue<T> epilogue) {
  bool fused = false;
  if constexpr (std::same_as<T, float>) {
    fused = epilogue.bias != nullptr &&
            gemm_with_bias(queue.precision, a, b, c, epilogue.bias, epilogue.accumulate);
  }
  if (fused) {
    epilogue.bias = nullptr;
  } else {
    gemm(queue.precision, a, b, c, epilogue.accumulate);
  }
  apply_epilogue(queue, c, epilogue);
}

// Returns the first or the second half of a matrix's rows. The first is a multiple of 8 rows, if it
// can be, so that the second stays aligned.
template <concepts::ViewElement T>
Matrix<T> half_of(Matrix<T> m, bool second) {
  const Index middle = m.rows < 16 ? m.rows / 2 : m.rows / 16 * 8;
  if (second) m.data += middle * m.row_stride;
  m.rows = second ? m.rows - middle : middle;
  return m;
}

// Multiplies with operands that are rounded into `scratch`, which has this many `words`. If they do
// not fit, it halves the longest of the three extents.
template <std::same_as<float> T>
void multiply_in_bf16(Queue<Cuda> queue, const Matrix<const T>& a, const Matrix<const T>& b,
                      const Matrix<T>& c, const Epilogue<T>& epilogue, Word* scratch, Index words) {
  BlasOperand left = BlasOperand::of(a);
  BlasOperand right = BlasOperand::of(b);
  if (bf16_words_for(left, right) <= words) {
    round_to_bf16(left, right, scratch);
    multiply(queue, left, right, c, epilogue);
    return;
  }
  for (int half = 0; half < 2; ++half) {
    const bool second = half == 1;
    const auto columns = [second](const auto& m) {
      return half_of(m.transposed(), second).transposed();
    };
    Epilogue<T> part = epilogue;
    if (a.columns >= c.rows && a.columns >= c.columns) {
      if (second) part.accumulate = true;
      if (!second) part = Epilogue<T>{.accumulate = epilogue.accumulate};
      multiply_in_bf16(queue, columns(a), half_of(b, second), c, part, scratch, words);
    } else if (c.rows >= c.columns) {
      multiply_in_bf16(queue, half_of(a, second), b, half_of(c, second), part, scratch, words);
    } else {
      if (part.bias != nullptr) part.bias += columns(c).data - c.data;
      multiply_in_bf16(queue, a, columns(b), columns(c), part, scratch, words);
    }
  }
}

}  // namespace cuda

template <concepts::Scalar T>
struct MatrixKernels<Cuda, T> : cuda::MatrixPasses<T> {
  static std::size_t workspace(Queue<Cuda> queue) {
    take_bf16_scratch(queue);
    return queue.workspace.used();
  }

  static void gemm(Queue<Cuda> queue, const Matrix<const T>& a, const Matrix<const T>& b,
                   const Matrix<T>& c, const Epilogue<T>& epilogue) {
    if (c.rows == 0 || c.columns == 0) return;
    if (a.columns == 0) {
      cuda::for_each_index(c.rows * c.columns,
                           cuda::ApplyEpilogue<T>{c, epilogue, epilogue.accumulate});
      return;
    }
    if constexpr (std::same_as<T, float>) {
      cuda::Word* scratch = take_bf16_scratch(queue);
      if (scratch != nullptr && cuda::gains_from_bf16(c.rows, a.columns, c.columns)) {
        cuda::multiply_in_bf16(queue, a, b, c, epilogue, scratch, cuda::bf16_scratch_words);
        return;
      }
    }
    cuda::multiply(queue, cuda::BlasOperand::of(a), cuda::BlasOperand::of(b), c, epilogue);
  }

 private:
  static cuda::Word* take_bf16_scratch(Queue<Cuda>& queue) {
    if (!std::same_as<T, float> || queue.precision != Precision::bf16 || !cuda::has_tensor_cores())
      return nullptr;
    return queue.workspace.take<cuda::Word>(cuda::bf16_scratch_words);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
