// This lists the entry points of the CPU's kernels.
// precompiled.hpp explains the lists.
#pragma once

#include <cstdint>

#include "lamina/backend/attention_kernels.hpp"
#include "lamina/backend/backend.hpp"
#include "lamina/backend/classification_kernels.hpp"
#include "lamina/backend/embedding_kernels.hpp"
#include "lamina/backend/group_norm_kernels.hpp"
#include "lamina/backend/locally_connected_kernels.hpp"
#include "lamina/backend/recurrence_kernels.hpp"
#include "lamina/backend/recurrent_cells.hpp"
#include "lamina/backend/strided_kernels.hpp"

namespace lamina::inline LAMINA_ISA::detail {

LAMINA_INSTANCE Index cpu::run_in_parts(const Queue<Cpu>&, Index, Index, cpu::Task, const void*);

#define LAMINA_CROSS_ENTROPY(T, Slices, Target)                                  \
  LAMINA_INSTANCE void Classification<Cpu, T>::cross_entropy<SliceKind::Slices>( \
      Queue<Cpu>, const CrossEntropy<T, Target>&, Score*);

#define LAMINA_ELEMENTWISE(Functor, ...) \
  LAMINA_INSTANCE void Elementwise<Cpu>::apply(Queue<Cpu>, Index, const Functor&, __VA_ARGS__);

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define LAMINA_INSTANCES_FOR(T)                                                       \
  LAMINA_INSTANCE void Elementwise<Cpu>::zero(Queue<Cpu>, Index, T*);                 \
  LAMINA_ELEMENTWISE(Activate, T*, const T*)                                          \
  LAMINA_ELEMENTWISE(ActivationGradient, T*, const T*, const T*)                      \
  LAMINA_ELEMENTWISE(cpu::AddTo, T*, const T*)                                        \
  LAMINA_INSTANCE struct MatrixKernels<Cpu, T>;                                       \
  LAMINA_INSTANCE struct cpu::ConvolutionPasses<T, cpu::Implementation::direct>;      \
  LAMINA_INSTANCE struct cpu::ConvolutionPasses<T, cpu::Implementation::depthwise>;   \
  LAMINA_INSTANCE struct cpu::ConvolutionPasses<T, cpu::Implementation::gemm>;        \
  LAMINA_INSTANCE struct cpu::ConvolutionPasses<T, cpu::Implementation::winograd3x3>; \
  LAMINA_INSTANCE struct cpu::ConvolutionPasses<T, cpu::Implementation::winograd5x5>; \
  LAMINA_INSTANCE struct LocallyConnectedKernels<Cpu, T>;                             \
  LAMINA_INSTANCE struct Pooling<Cpu, T>;                                             \
  LAMINA_INSTANCE struct BatchNormalisation<Cpu, T>;                                  \
  LAMINA_INSTANCE struct LayerNormalisation<Cpu, T>;                                  \
  LAMINA_INSTANCE struct GroupNormalisation<Cpu, T>;                                  \
  LAMINA_INSTANCE struct Softmaxes<Cpu, T>;                                           \
  LAMINA_INSTANCE struct Masking<Cpu, T>;                                             \
  LAMINA_INSTANCE struct Embeddings<Cpu, T>;                                          \
  LAMINA_INSTANCE struct StridedKernels<Cpu, T>;                                      \
  LAMINA_INSTANCE struct Attention<Cpu, T>;                                           \
  LAMINA_INSTANCE struct Recurrence<Cpu, LstmCell, T>;                                \
  LAMINA_INSTANCE struct Recurrence<Cpu, GruCell, T>;                                 \
  LAMINA_INSTANCE struct Classification<Cpu, T>;                                      \
  LAMINA_CROSS_ENTROPY(T, short_rows, std::int64_t)                                   \
  LAMINA_CROSS_ENTROPY(T, rows, std::int64_t)                                         \
  LAMINA_CROSS_ENTROPY(T, any, std::int64_t)                                          \
  LAMINA_CROSS_ENTROPY(T, rows, T)                                                    \
  LAMINA_CROSS_ENTROPY(T, any, T)
// NOLINTEND(bugprone-macro-parentheses)
LAMINA_INSTANCES_FOR(float)
LAMINA_INSTANCES_FOR(double)
#undef LAMINA_INSTANCES_FOR
#undef LAMINA_ELEMENTWISE
#undef LAMINA_CROSS_ENTROPY

}  // namespace lamina::inline LAMINA_ISA::detail
