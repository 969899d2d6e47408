// Defines the CPU's entry points for the functions of traced code. strided.hpp describes them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "lamina/backend/cpu/strided/draw.hpp"
#include "lamina/backend/cpu/strided/evaluator.hpp"
#include "lamina/backend/cpu/strided/indexing.hpp"
#include "lamina/backend/cpu/strided/reduce.hpp"
#include "lamina/backend/cpu/strided/stacked_gemm.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Scalar T>
struct StridedKernels<Cpu, T> {
  LAMINA_ONE_COPY static std::size_t workspace(Queue<Cpu> queue);
  LAMINA_ONE_COPY static void map(Queue<Cpu> queue, const Expression& expression,
                                  const StridedArray& out);
  LAMINA_ONE_COPY static void reduce(Queue<Cpu> queue, const Expression& expression, ReductionOp op,
                                     const AxisSlices& slices, void* out);
  LAMINA_ONE_COPY static void cumsum(Queue<Cpu> queue, const AxisSlices& slices, DType type,
                                     const void* in, void* out);
  LAMINA_ONE_COPY static void gather(Queue<Cpu> queue, const IndexedOperands& operands);
  LAMINA_ONE_COPY static void scatter_add(Queue<Cpu> queue, const IndexedOperands& operands);
  LAMINA_ONE_COPY static void gemm(Queue<Cpu> queue, const StackedGemm<T>& operands);
  LAMINA_ONE_COPY static void draw(Queue<Cpu> queue, RandomLaw law, const RandomSource& source,
                                   Index samples, Index size, T* out);
};

// These entry points are defined outside their class, so that lamina::precompiled can supply them.

template <concepts::Scalar T>
std::size_t StridedKernels<Cpu, T>::workspace(Queue<Cpu> queue) {
  // A map needs a part of what a reduction does, and a reduction needs the same for any type.
  Queue<Cpu> for_gemm = queue;
  cpu::take_gemm_scratch<T>(for_gemm);
  const cpu::StridedReduction<T, T> reduction{queue};
  return (std::max)(queue.workspace.used(), for_gemm.workspace.used());
}

template <concepts::Scalar T>
void StridedKernels<Cpu, T>::map(Queue<Cpu> queue, const Expression& expression,
                                 const StridedArray& out) {
  cpu::StridedMap<T>{expression, out}.run(queue);
}

template <concepts::Scalar T>
void StridedKernels<Cpu, T>::reduce(Queue<Cpu> queue, const Expression& expression, ReductionOp op,
                                    const AxisSlices& slices, void* out) {
  if (is_held_as_real(expression.program->type)) {
    cpu::StridedReduction<T, T>{queue}.run(expression, op, slices, out);
  } else {
    cpu::StridedReduction<T, std::int64_t>{queue}.run(expression, op, slices, out);
  }
}

template <concepts::Scalar T>
void StridedKernels<Cpu, T>::cumsum(Queue<Cpu> queue, const AxisSlices& slices, DType type,
                                    const void* in, void* out) {
  if (type == DType::i64) {
    cpu::cumulative_sums(queue, slices, static_cast<const std::int64_t*>(in),
                         static_cast<std::int64_t*>(out));
  } else {
    cpu::cumulative_sums(queue, slices, static_cast<const T*>(in), static_cast<T*>(out));
  }
}

template <concepts::Scalar T>
void StridedKernels<Cpu, T>::gather(Queue<Cpu> queue, const IndexedOperands& operands) {
  cpu::IndexedRows<T>{operands}.gather(queue);
}

template <concepts::Scalar T>
void StridedKernels<Cpu, T>::scatter_add(Queue<Cpu> queue, const IndexedOperands& operands) {
  cpu::IndexedRows<T>{operands}.scatter_add(queue);
}

template <concepts::Scalar T>
void StridedKernels<Cpu, T>::gemm(Queue<Cpu> queue, const StackedGemm<T>& operands) {
  cpu::stacked_gemm(queue, operands);
}

template <concepts::Scalar T>
void StridedKernels<Cpu, T>::draw(Queue<Cpu> queue, RandomLaw law, const RandomSource& source,
                                  Index samples, Index size, T* out) {
  if (samples * size == 0) return;
  cpu::parallel_for(
      queue, samples * divide_up(size, 4), 32 * cpu::streaming_cost,
      [&](Range blocks, Index /*part*/) { cpu::draw_blocks(law, source, blocks, size, out); });
}

}  // namespace lamina::inline LAMINA_ISA::detail
