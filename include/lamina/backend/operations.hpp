// The device seam: the operations that a back end specialises, and the operands that they take.
// Those of most networks are here, and backend.hpp includes their code for each device. Any other
// family is declared in NAME.hpp, and NAME_kernels.hpp includes its code.
//
// Each function takes a Queue first. An operation that needs scratch memory says how many bytes in
// `workspace`. Outputs and input gradients are overwritten, parameter gradients are added to, and
// a null pointer means that there is no such operand or that nobody wants the result. The caller
// holds a FlushDenormals if it wants one, and other threads then follow it.
#pragma once

#include <concepts>
#include <cstdint>

#include "lamina/backend/activation.hpp"
#include "lamina/backend/geometry.hpp"
#include "lamina/backend/queue.hpp"
#include "lamina/core/element.hpp"
#include "lamina/core/random.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// apply(queue, count, functor, arrays...) calls the functor with element i of each array, for every
// i. What it assigns to the element of a non-const array is stored. Arrays may be the same one.
template <concepts::Device D>
struct Elementwise;

// A matrix somewhere in memory, whose rows or columns are contiguous.
template <concepts::ViewElement T>
struct Matrix {
  T* data;
  Index rows;
  Index columns;
  Index row_stride = columns;
  Index column_stride = 1;

  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
};

// What happens to a product on its way out: c = activation(product + bias + c if accumulating).
template <concepts::Scalar T>
struct Epilogue {
  const T* bias = nullptr;
  Activation activation = Activation::none;
  bool accumulate = false;
};

// gemm(queue, a, b, c, epilogue) computes c = a b, or nothing if c has no rows. The rows of c
// are contiguous.
// add_rows(queue, a, sums) adds every row of a to sums. Those rows are contiguous.
// undo_activation(queue, activation, y, dy, dz, sums) writes the gradient dz before an activation,
// and adds its rows to any sums. There are no gaps between the rows.
// transpose(queue, in, out, count, rows, columns) transposes `count` consecutive matrices.
template <concepts::Device D, concepts::Scalar T>
struct MatrixKernels;

// Weights are [kernel height][kernel width][input channel of the group][output channel]. Backward
// reads x only for dweight, and the weight only for dx.
template <concepts::Scalar T>
struct ConvolutionOperands {
  Index batch = 0;
  Activation activation = Activation::none;
  const T* x = nullptr;
  const T* weight = nullptr;
  const T* bias = nullptr;
  T* y = nullptr;
  const T* dy = nullptr;
  T* dx = nullptr;
  T* dweight = nullptr;
  T* dbias = nullptr;
  const T* dx_bias = nullptr;   // for each channel of dx, when that is a transposed layer's output
  const T* prepared = nullptr;  // on the CPU, the weight as `prepare` left it, for one sample

  bool wants_gradients() const { return dx != nullptr || dweight != nullptr || dbias != nullptr; }
};

// forward(queue, operands) and backward(queue, operands).
template <concepts::Device D, concepts::Scalar T, Geometry G>
struct Convolution;

// A winner is the position of a maximum in its window, or the window's size if it gets no gradient.
// It is a byte if that holds them all, and otherwise a scalar.
LAMINA_HOST_DEVICE constexpr bool has_byte_winners(const Geometry& g) {
  return (g.y.adaptive > 0 ? g.y.in : g.y.kernel) * (g.x.adaptive > 0 ? g.x.in : g.x.kernel) < 256;
}

// A sample's winners are followed by room for a packet, so that bytes never move by part of one.
inline constexpr Index spare_winners = 16;

LAMINA_HOST_DEVICE constexpr Index winners_of_a_sample(const Geometry& g) {
  return g.out_size() + spare_winners;
}

template <concepts::Scalar T>
struct PoolingOperands {
  Geometry geometry;
  Index batch = 0;
  const T* x = nullptr;
  T* y = nullptr;
  void* winners = nullptr;
  const T* dy = nullptr;
  T* dx = nullptr;
  bool rectified = false;  // x came from a ReLU, and dx is to be the gradient of its input
};

// max_forward, max_backward, average_forward and average_backward, each of (queue, operands).
template <concepts::Device D, concepts::Scalar T>
struct Pooling;

// An element is dropped if its random bits are below `threshold`, and the rest are scaled.
template <concepts::Scalar T>
struct Mask {
  Index batch = 0;
  Index size = 0;  // of a sample
  std::uint64_t threshold = 0;
  T scale = 1;
  std::uint8_t* kept = nullptr;
};

// A sample's bits start on a byte, and each byte's lowest bit is its first.
LAMINA_HOST_DEVICE constexpr Index packed_mask_bytes(Index size) { return (size + 7) / 8; }

// draw(queue, mask, source) fills mask.kept with a byte for each element, for another kernel's use.
// drop(queue, mask, source, in, out) multiplies by the same mask, and fills mask.kept with bits.
// drop_again(queue, mask, in, out) multiplies by those bits. `in` may be `out`.
template <concepts::Device D, concepts::Scalar T>
struct Masking;

// A tensor as [outer][length][inner], for work along the middle axis.
struct Lines {
  Index outer = 1;
  Index length = 1;
  Index inner = 1;
};

// The lines of a static shape along one axis.
template <concepts::StaticShape S>
constexpr Lines lines_along(int axis) {
  Lines lines;
  for (int other = 0; other < S::rank; ++other) {
    const Index extent = S::extents[to_size(other)];
    if (other < axis) lines.outer *= extent;
    if (other == axis) lines.length = extent;
    if (other > axis) lines.inner *= extent;
  }
  return lines;
}

template <concepts::Device D, class Functor, concepts::ViewElement... T>
void for_each(Queue<D> queue, Index count, const Functor& functor, T*... arrays) {
  Elementwise<D>::apply(queue, count, functor, arrays...);
}

template <concepts::Device D, concepts::Scalar T>
void fill_with_zeros([[maybe_unused]] Queue<D> queue, Index count, T* array) {
  if constexpr (std::same_as<D, Cpu>) {
    Elementwise<D>::zero(queue, count, array);
  } else {
    Memory<D>::zero(array, sizeof(T) * to_size(count));
  }
}

template <concepts::Device D, concepts::Scalar T>
void gemm(Queue<D> queue, const Matrix<const T>& a, const Matrix<const T>& b, const Matrix<T>& c,
          const Epilogue<T>& epilogue = {}) {
  MatrixKernels<D, T>::gemm(queue, a, b, c, epilogue);
}

// For a layer's `prepare`: writes b in the order in which products read it, unless `to` is null,
// and returns the number of scalars, which is whole packets.
template <concepts::Scalar T>
Index prepare_factor(const Matrix<const T>& b, T* to) {
  return MatrixKernels<Cpu, T>::prepare(b, to);
}

// As multiply, where `prepared` is what prepare_factor made of b, or null.
template <concepts::Device D, concepts::Scalar T>
void multiply_prepared(Queue<D> queue, const Matrix<const T>& a, const Matrix<const T>& b,
                       [[maybe_unused]] const T* prepared, const Matrix<T>& c,
                       const Epilogue<T>& epilogue = {}) {
  if constexpr (std::same_as<D, Cpu>) {
    MatrixKernels<D, T>::gemm(queue, a, b, c, epilogue, prepared);
  } else {
    MatrixKernels<D, T>::gemm(queue, a, b, c, epilogue);
  }
}

template <concepts::Device D, concepts::Scalar T>
void add_rows(Queue<D> queue, const Matrix<const T>& a, T* sums) {
  MatrixKernels<D, T>::add_rows(queue, a, sums);
}

}  // namespace lamina::inline LAMINA_ISA::detail
