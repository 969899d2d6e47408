// Implements the functions of traced code on the GPU. strided.hpp describes them. None allocates
// memory or waits for the GPU, so a CUDA graph can capture them all, and every result repeats
// exactly.
#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "lamina/backend/cuda/matrix_kernels.hpp"
#include "lamina/backend/cuda/strided/expressions.hpp"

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
  Divisor<dynamic> inner{maximum(slices.inner, Index{1})};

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
    return slice + (inner.quotient(slice) * (slices.length - 1) + i) * slices.inner;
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
// they are divided by `classes`, which is a power of two.
template <concepts::Element V>
struct IndexedCopy {
  // These number the arrays of the loops.
  enum : std::uint8_t { of_table, of_indices, of_listed };

  V* table;
  const std::int64_t* indices;
  V* listed;
  Index length;
  Index index_stride;
  // This is zero for a gather.
  Index classes;
  Divisor<dynamic> positions;
  Index visits;
  // Each axis has its extent in one of these two, and an extent of 1 in the other.
  DeviceLoop<3> parallel;
  DeviceLoop<3> serial;

  LAMINA_DEVICE void operator()(Index thread) const {
    const Index own_class = positions.quotient(thread);
    const Coordinates mine = parallel.locate(thread - own_class * positions.value());
    V* const row = table + parallel.offset_in(of_table, mine);
    const std::int64_t* const own_indices = indices + parallel.offset_in(of_indices, mine);
    V* const own_listed = listed + parallel.offset_in(of_listed, mine);
    if (classes == 0) {
      *own_listed = is_valid(*own_indices) ? row[*own_indices * index_stride] : V{0};
      return;
    }
    for (Index i = 0; i < visits; ++i) {
      const Coordinates at = serial.locate(i);
      const std::int64_t index = own_indices[serial.offset_in(of_indices, at)];
      if (!is_valid(index) || (index & (classes - 1)) != own_class) continue;
      add_wrapping(row[index * index_stride], own_listed[serial.offset_in(of_listed, at)]);
    }
  }

  LAMINA_DEVICE bool is_valid(std::int64_t index) const { return index >= 0 && index < length; }

  static void launch(IndexedOperands op, bool adds) {
    if (count_positions(op.loop) == 0 || (adds && op.length == 0)) return;
    const Index index_stride = std::exchange(op.table.strides[to_size(op.axis)], 0);
    LoopNest parallel = op.loop;
    LoopNest serial = op.loop;
    for (std::size_t axis = 0; axis < to_size(op.loop.rank); ++axis) {
      (adds && op.table.strides[axis] == 0 ? parallel : serial).extents[axis] = 1;
    }
    constexpr Index enough_threads = Index{1} << 16;
    const Index positions = count_positions(parallel);
    const Index visits = count_positions(serial);
    const Index useful = (std::min)({op.length, visits, divide_up(enough_threads, positions)});
    const Index classes = adds ? static_cast<Index>(std::bit_ceil(to_size(useful))) : 0;
    IndexedCopy kernel{static_cast<V*>(op.table.data) + op.table.offset,
                       static_cast<const std::int64_t*>(op.indices.data) + op.indices.offset,
                       static_cast<V*>(op.listed.data) + op.listed.offset,
                       op.length,
                       index_stride,
                       classes,
                       Divisor<dynamic>{positions},
                       visits,
                       DeviceLoop<3>{parallel},
                       DeviceLoop<3>{serial}};
    kernel.parallel.set_strides(of_table, op.table.strides);
    kernel.parallel.set_strides(of_indices, op.indices.strides);
    kernel.parallel.set_strides(of_listed, op.listed.strides);
    kernel.serial.set_strides(of_indices, op.indices.strides);
    kernel.serial.set_strides(of_listed, op.listed.strides);
    for_each_index(positions * (adds ? classes : 1), kernel);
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
  explicit DirectGemms(const StackedGemm<T>& p)
      : a(p.a),
        b(p.b),
        c(p.c),
        accumulate(p.accumulate),
        rows(p.c.rows),
        columns(p.c.columns),
        stack(p.stack) {
    stack.set_strides(0, p.a_strides);
    stack.set_strides(1, p.b_strides);
    stack.set_strides(2, p.c_strides);
  }

  Matrix<const T> a;
  Matrix<const T> b;
  Matrix<T> c;
  bool accumulate;
  Divisor<dynamic> rows;
  Divisor<dynamic> columns;
  DeviceLoop<3> stack;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index column = columns.remainder(i);
    const Index row = rows.remainder(columns.quotient(i));
    const Coordinates at = stack.locate(rows.quotient(columns.quotient(i)));
    const Index of_a = stack.offset_in(0, at) + row * a.row_stride;
    const Index of_b = stack.offset_in(1, at) + column * b.column_stride;
    T sum = 0;
    for (Index k = 0; k < a.columns; ++k) {
      sum += a.data[of_a + k * a.column_stride] * b.data[of_b + k * b.row_stride];
    }
    T& result = c.data[stack.offset_in(2, at) + row * c.row_stride + column];
    result = accumulate ? result + sum : sum;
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
  Divisor<dynamic> row_blocks;
  T* out;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index row = row_blocks.quotient(i);
    const Index block = row_blocks.remainder(i);
    const RandomBlock bits = source.stream().block(block, source.first_sample + row);
    LAMINA_DEVICE_LOOP
    for (Index n = 0; n < 4 && 4 * block + n < size; n += 2) {
      T u = uniform_number<T>(n == 0 ? bits[0] : bits[2]);
      T v = uniform_number<T>(n == 0 ? bits[1] : bits[3]);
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
    cuda::MapExpression<T>::launch(expression, out);
  }

  static void reduce(Queue<Cuda> /*queue*/, const Expression& expression, ReductionOp op,
                     const AxisSlices& slices, void* out) {
    if (is_held_as_real(expression.program->type)) {
      cuda::ReduceExpression<T, double>::launch(expression, op, slices, out);
    } else {
      cuda::ReduceExpression<T, std::int64_t>::launch(expression, op, slices, out);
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
    if (size == 0) return;
    const Divisor<dynamic> row_blocks{divide_up(size, 4)};
    cuda::for_each_index(samples * row_blocks.value(),
                         cuda::DrawNumbers<T>{law, source, size, row_blocks, out});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
