// Implements the functions of traced code on the GPU. strided.hpp describes them. None allocates
// memory or waits for the GPU, so a CUDA graph can capture them all, and none uses atomics.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "lamina/backend/cuda/matrix_kernels.hpp"
#include "lamina/backend/cuda/strided_formulas.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// Computes cumulative sums. Either a thread does a whole slice, or the threads of a block each do
// a part of one, after they have shared the totals of their parts.
template <SlotValue V>
struct CumulativeSums {
  using Total = std::conditional_t<std::integral<V>, std::uint64_t, double>;

  AxisSlices slices;
  const V* in;
  V* out;

  LAMINA_DEVICE void operator()(Index slice) const { write(slice, {0, slices.length}, 0); }

  LAMINA_DEVICE void operator()(Index slice, int thread, void* shared) const {
    auto* totals = static_cast<Total*>(shared);
    const Range mine = share_of(slices.length, thread, block_threads);
    Total total = 0;
    for (Index i = mine.begin; i < mine.end; ++i) total += static_cast<Total>(in[offset(slice, i)]);
    totals[thread] = total;
    __syncthreads();
    Total before = 0;
    for (int other = 0; other < thread; ++other) before += totals[other];
    write(slice, mine, before);
  }

  LAMINA_DEVICE Index offset(Index slice, Index i) const {
    return (slice / slices.inner * slices.length + i) * slices.inner + slice % slices.inner;
  }

  LAMINA_DEVICE void write(Index slice, Range range, Total total) const {
    Index at = offset(slice, range.begin);
    for (Index i = range.begin; i < range.end; ++i, at += slices.inner) {
      total += static_cast<Total>(in[at]);
      out[at] = static_cast<V>(total);
    }
  }

  void launch() const {
    const Index count = slices.outer * slices.inner;
    if (slices.length >= 4 * block_threads) {
      for_each_block(count, block_threads * sizeof(Total), *this);
    } else if (slices.length > 0) {
      for_each_index(count, *this);
    }
  }
};

// Gathers with one thread for each element, or scatters. In a scatter, each element of the table
// belongs to one thread, which adds its terms in order. That thread visits every position along the
// axes that can lead to the same element, and takes the indices that have its own remainder when
// they are divided by `classes`.
template <concepts::Element V>
struct IndexedCopy {
  IndexedOperands operands;
  Index index_stride;
  // Each axis has its extent in one of these two, and an extent of 1 in the other.
  LoopNest parallel;
  LoopNest serial;
  // This is zero for a gather.
  Index classes = 0;

  IndexedCopy(const IndexedOperands& given, bool adds)
      : operands(given),
        index_stride(std::exchange(operands.table.strides[to_size(given.axis)], 0)),
        parallel(given.loop),
        serial(given.loop) {
    for (std::size_t axis = 0; axis < to_size(given.loop.rank); ++axis) {
      (adds && operands.table.strides[axis] == 0 ? parallel : serial).extents[axis] = 1;
    }
    constexpr Index enough_threads = Index{1} << 16;
    const Index most = (std::min)(given.length, count_positions(serial));
    if (adds) classes = (std::min)(most, divide_up(enough_threads, count_positions(parallel)));
  }

  LAMINA_DEVICE void operator()(Index thread) const {
    const Index positions = count_positions(parallel);
    const LoopPosition mine{parallel, thread % positions};
    auto* table = static_cast<V*>(operands.table.data) + mine.offset_in(operands.table);
    const auto* indices =
        static_cast<const std::int64_t*>(operands.indices.data) + mine.offset_in(operands.indices);
    auto* listed = static_cast<V*>(operands.listed.data) + mine.offset_in(operands.listed);
    if (classes == 0) {
      *listed = is_valid(*indices) ? table[*indices * index_stride] : V{0};
      return;
    }
    const Index count = count_positions(serial);
    for (Index i = 0; i < count; ++i) {
      const std::int64_t index = indices[offset_at(serial, i, operands.indices.strides)];
      if (!is_valid(index) || index % classes != thread / positions) continue;
      add_wrapping(table[index * index_stride],
                   listed[offset_at(serial, i, operands.listed.strides)]);
    }
  }

  LAMINA_DEVICE bool is_valid(std::int64_t index) const {
    return index >= 0 && index < operands.length;
  }

  static void launch(const IndexedOperands& given, bool adds) {
    if (count_positions(given.loop) == 0) return;
    const IndexedCopy kernel{given, adds};
    for_each_index(count_positions(kernel.parallel) * (adds ? kernel.classes : 1), kernel);
  }
};

template <concepts::Scalar T>
void copy_by_index(const IndexedOperands& operands, bool adds) {
  auto launch = IndexedCopy<T>::launch;
  if (operands.table.type == DType::i64) launch = IndexedCopy<std::int64_t>::launch;
  if (operands.table.type == DType::i32) launch = IndexedCopy<std::int32_t>::launch;
  if (operands.table.type == DType::u8) launch = IndexedCopy<std::uint8_t>::launch;
  launch(operands, adds);
}

// Computes a stack of GEMMs with one thread for each element of the results. It is for the cases
// that cuBLAS cannot do, or would need many tiny calls for.
template <concepts::Scalar T>
struct DirectGemms {
  StackedGemm<T> p;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index column = i % p.c.columns;
    const Index row = i / p.c.columns % p.c.rows;
    const Index position = i / p.c.columns / p.c.rows;
    const Index a = offset_at(p.stack, position, p.a_strides) + row * p.a.row_stride;
    const Index b = offset_at(p.stack, position, p.b_strides) + column * p.b.column_stride;
    T sum = 0;
    for (Index k = 0; k < p.a.columns; ++k) {
      sum += p.a.data[a + k * p.a.column_stride] * p.b.data[b + k * p.b.row_stride];
    }
    T& result = p.c.data[offset_at(p.stack, position, p.c_strides) + row * p.c.row_stride + column];
    result = p.accumulate ? result + sum : sum;
  }
};

// Returns whether cuBLAS can read a matrix, which it cannot if its rows or its columns overlap.
template <concepts::ViewElement T>
bool suits_blas(const Matrix<T>& given) {
  const Matrix<T> m = with_usual_strides(given);
  return (m.column_stride == 1 && m.row_stride >= m.columns) ||
         (m.row_stride == 1 && m.column_stride >= m.rows);
}

// Runs a stack of GEMMs. cuBLAS does the longest axis of the stack along which all three matrices
// move forwards, and is called once for each position along the other axes.
template <concepts::Scalar T>
void stacked_gemm(Precision precision, const StackedGemm<T>& p) {
  const Index size = p.c.rows * p.c.columns;
  if (size * count_positions(p.stack) == 0) return;
  GemmBatch batch;
  LoopNest calls = p.stack;
  for (std::size_t axis = 0; axis < to_size(p.stack.rank); ++axis) {
    const GemmBatch along{p.stack.extents[axis], p.a_strides[axis], p.b_strides[axis],
                          p.c_strides[axis]};
    if (along.count <= batch.count) continue;
    if ((std::min)({along.a_stride, along.b_stride, along.c_stride}) <= 0) continue;
    batch = along;
    calls = p.stack;
    calls.extents[axis] = 1;
  }
  // A call with fewer multiply-adds than this would take less time than it takes to launch it.
  constexpr Index least_for_a_call = Index{1} << 22;
  const Index count = count_positions(calls);
  const bool tiny_calls = count > 4 && batch.count * size * p.a.columns < least_for_a_call;
  if (p.a.columns == 0 || tiny_calls || !suits_blas(p.a) || !suits_blas(p.b) || !suits_blas(p.c)) {
    for_each_index(size * count_positions(p.stack), DirectGemms<T>{p});
    return;
  }
  for (Index i = 0; i < count; ++i) {
    Matrix<const T> a = with_usual_strides(p.a);
    Matrix<const T> b = with_usual_strides(p.b);
    Matrix<T> c = with_usual_strides(p.c);
    a.data += offset_at(calls, i, p.a_strides);
    b.data += offset_at(calls, i, p.b_strides);
    c.data += offset_at(calls, i, p.c_strides);
    if (batch.count == 1) {
      gemm(precision, a, b, c, p.accumulate);
    } else {
      batched_gemm(precision, batch, T(1), a, b, c, p.accumulate);
    }
  }
}

// Each thread draws one block of the generator, which gives four adjacent numbers of a row.
template <concepts::Scalar T>
struct DrawNumbers {
  RandomLaw law;
  RandomSource source;
  Index size;
  T* out;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index row = i / divide_up(size, 4);
    const Index block = i % divide_up(size, 4);
    const RandomBlock bits = source.stream().block(block, source.first_sample + row);
    for (Index n = 0; n < 4 && 4 * block + n < size; n += 2) {
      T u = uniform_number<T>(bits[to_size(n)]);
      T v = uniform_number<T>(bits[to_size(n + 1)]);
      if (law == RandomLaw::normal) make_normal(u, v);
      out[row * size + 4 * block + n] = u;
      if (4 * block + n + 1 < size) out[row * size + 4 * block + n + 1] = v;
    }
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct StridedKernels<Cuda, T> {
  static std::size_t workspace(Queue<Cuda> queue) { return queue.workspace.used(); }

  static void map(Queue<Cuda> /*queue*/, const Expression& expression, const StridedArray& out) {
    cuda::for_each_index(count_positions(expression.loop),
                         cuda::MapExpression<T>{cuda::DeviceExpression<T>{expression}, out});
  }

  static void reduce(Queue<Cuda> /*queue*/, const Expression& expression, ReductionOp op,
                     const AxisSlices& slices, void* out) {
    const cuda::DeviceExpression<T> copy{expression};
    if (is_held_as_real(expression.program->type)) {
      cuda::reduce_slices(slices, cuda::ReduceExpression<T, double>{copy, op, out});
    } else {
      cuda::reduce_slices(slices, cuda::ReduceExpression<T, std::int64_t>{copy, op, out});
    }
  }

  static void cumsum(Queue<Cuda> /*queue*/, const AxisSlices& slices, DType type, const void* in,
                     void* out) {
    using Integer = std::int64_t;
    if (type == DType::i64) {
      cuda::CumulativeSums<Integer>{slices, static_cast<const Integer*>(in),
                                    static_cast<Integer*>(out)}
          .launch();
    } else {
      cuda::CumulativeSums<T>{slices, static_cast<const T*>(in), static_cast<T*>(out)}.launch();
    }
  }

  static void gather(Queue<Cuda> /*queue*/, const IndexedOperands& operands) {
    cuda::copy_by_index<T>(operands, false);
  }
  static void scatter_add(Queue<Cuda> /*queue*/, const IndexedOperands& operands) {
    cuda::copy_by_index<T>(operands, true);
  }

  static void gemm(Queue<Cuda> queue, const StackedGemm<T>& operands) {
    cuda::stacked_gemm(queue.precision, operands);
  }

  static void draw(Queue<Cuda> /*queue*/, RandomLaw law, const RandomSource& source, Index samples,
                   Index size, T* out) {
    cuda::for_each_index(samples * divide_up(size, 4),
                         cuda::DrawNumbers<T>{law, source, size, out});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
