// Implements embedding lookups on the CPU. The forward pass copies one row of the weight for each
// token, and the backward pass adds each row of dy to its token's row of dweight.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/elementwise.hpp"
#include "lamina/backend/embedding.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Scalar T>
struct Embeddings<Cpu, T> {
  using Operands = EmbeddingOperands<T>;

  static std::size_t workspace(Queue<Cpu> queue, const Operands& /*o*/) {
    return queue.workspace.used();
  }

  LAMINA_ONE_COPY static void forward(Queue<Cpu> queue, const Operands& o);

  // Each row of dweight is owned by one thread, which adds its terms in batch order, so the sums
  // need no atomics and are reproducible. Rows are assigned round-robin, because the most frequent
  // tokens usually have the lowest indices.
  LAMINA_ONE_COPY static void backward(Queue<Cpu> queue, const Operands& o);
  // Writes y = x + row, where `row` is broadcast over the rows of x.
  LAMINA_ONE_COPY static void add_to_rows(Queue<Cpu> queue, const Matrix<const T>& x, const T* row,
                                          T* y);
};

// These entry points are defined outside their class, so that lamina::precompiled can supply them.

template <concepts::Scalar T>
void Embeddings<Cpu, T>::forward(Queue<Cpu> queue, const Operands& o) {
  cpu::parallel_for(queue, o.rows, o.width * cpu::streaming_cost, [&](Range mine, Index) {
    for (Index row = mine.begin; row < mine.end; ++row) {
      std::copy_n(o.weight + o.token(row) * o.width, o.width, o.y + row * o.width);
    }
  });
}

template <concepts::Scalar T>
void Embeddings<Cpu, T>::backward(Queue<Cpu> queue, const Operands& o) {
  const Index owners = queue.threads;
  const Index cost = o.rows * o.width * cpu::streaming_cost / owners;
  cpu::parallel_for(queue, owners, cost, [&](Range mine, Index /*part*/) {
    for (Index row = 0; row < o.rows; ++row) {
      const Index token = o.token(row);
      const Index owner = token % owners;
      if (token == o.padding || owner < mine.begin || owner >= mine.end) continue;
      cpu::apply_serially(o.width, cpu::AddTo{}, o.dweight + token * o.width, o.dy + row * o.width);
    }
  });
}

template <concepts::Scalar T>
void Embeddings<Cpu, T>::add_to_rows(Queue<Cpu> queue, const Matrix<const T>& x, const T* row,
                                     T* y) {
  const auto add = [](auto& sum, auto a, auto b) { sum = a + b; };
  cpu::parallel_for(queue, x.rows, x.columns * cpu::streaming_cost, [&](Range mine, Index) {
    for (Index i = mine.begin; i < mine.end; ++i) {
      cpu::apply_serially(x.columns, add, y + i * x.columns, x.data + i * x.columns, row);
    }
  });
}

}  // namespace lamina::inline LAMINA_ISA::detail
