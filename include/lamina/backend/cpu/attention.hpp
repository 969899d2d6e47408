// Implements scaled dot-product attention on the CPU. backend/attention.hpp gives the equations and
// the layouts of the arrays, and the folder attention/ has the kernels. This file divides their
// work among the threads. No sum depends on that division, so neither do the results.
#pragma once

#include <algorithm>
#include <cstddef>

#include "lamina/backend/cpu/attention/few_queries.hpp"
#include "lamina/backend/cpu/attention/query_block.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Scalar T>
struct Attention<Cpu, T> {
  using Operands = AttentionOperands<T>;

  // The result is also enough for any fewer queries or keys.
  static std::size_t workspace(Queue<Cpu> queue, Operands op, bool training) {
    Queue<Cpu> other = queue;
    const cpu::BlockScratch<T> blocks{queue, op, training};
    op.queries = (std::min)(op.queries, cpu::FewQueries<T>::most_queries);
    const cpu::FewQueries<T> few{other, op};
    return (std::max)(queue.workspace.used(), other.workspace.used());
  }

  LAMINA_ONE_COPY static void forward(Queue<Cpu> queue, const Operands& op);
  LAMINA_ONE_COPY static void backward(Queue<Cpu> queue, const Operands& op);

 private:
  // Estimates the cost of one head, for a pass that has this many GEMMs.
  static Index cost(const Operands& op, Index gemms) {
    return round_up(op.queries, cpu::Packet<T>::size) * op.keys *
           (gemms * op.depth + 2 * cpu::streaming_cost);
  }

  // Runs the backward pass of all the queries that add to one head of dk and dv.
  static void backward_of_group(const Operands& op, Index sample, Index key_head,
                                const cpu::BlockScratch<T>& scratch, Index part) {
    const Index depth = scratch.padded_depth;
    for (T* sums : {scratch.dk[part], scratch.dv[part]}) std::fill_n(sums, op.keys * depth, T(0));
    const cpu::AttentionHead<T> first{op, sample, key_head * op.group()};
    for (Index head = first.head; head < first.head + op.group(); ++head) {
      for (Index block = divide_up(op.queries, cpu::query_block); block-- > 0;) {
        cpu::QueryBlock<T>{{op, sample, head}, block, scratch, part}.backward();
      }
    }
    const Range keys{0, op.keys};
    if (op.k.gradient != nullptr) copy_rows(scratch.dk[part], depth, first.k(op.k.gradient, keys));
    if (op.v.gradient != nullptr) copy_rows(scratch.dv[part], depth, first.v(op.v.gradient, keys));
  }

  LAMINA_NOINLINE static void copy_rows(const T* from, Index stride, const Matrix<T> to) {
    for (Index row = 0; row < to.rows; ++row, from += stride) {
      cpu::for_each_packet<T>(to.columns, [&](Index i, auto lanes) {
        cpu::Packet<T>::load(from + i).store(to.data + row * to.row_stride + i, lanes);
      });
    }
  }
};

// These entry points are defined outside their class, so that lamina::precompiled can supply them.

template <concepts::Scalar T>
void Attention<Cpu, T>::forward(Queue<Cpu> queue, const Operands& op) {
  if (cpu::FewQueries<T>::suits(op)) {
    const cpu::FewQueries<T> kernel{queue, op};
    kernel.run(queue);
    return;
  }
  const cpu::BlockScratch<T> scratch{queue, op, false};
  const Index blocks = divide_up(op.queries, cpu::query_block);
  const Index tasks = op.batch * op.heads * blocks;
  cpu::parallel_for(queue, tasks, cost(op, 2) / blocks, [&](Range mine, Index part) {
    for (Index task = mine.begin; task < mine.end; ++task) {
      // Later causal blocks see more keys. Taking them from both ends in turn balances the threads.
      const Index turn = task % blocks;
      const Index block = turn % 2 == 0 ? turn / 2 : blocks - 1 - turn / 2;
      const cpu::AttentionHead<T> its_head{op, task / blocks / op.heads, task / blocks % op.heads};
      cpu::QueryBlock<T>{its_head, block, scratch, part}.forward();
    }
  });
}

// One task runs all the samples and heads that add to the same elements of the mask's gradient.
template <concepts::Scalar T>
void Attention<Cpu, T>::backward(Queue<Cpu> queue, const Operands& op) {
  const cpu::BlockScratch<T> scratch{queue, op, true};
  const bool learns_mask = op.mask.dbias != nullptr;
  if (learns_mask) std::fill_n(op.mask.dbias, op.mask.size(), T(0));
  const Index samples = learns_mask && op.mask.samples == 1 ? op.batch : 1;
  const Index heads = learns_mask && op.mask.heads == 1 ? op.key_heads : 1;
  const Index across = op.key_heads / heads;
  const Index task_cost = samples * heads * op.group() * cost(op, 5);
  cpu::parallel_for(queue, op.batch / samples * across, task_cost, [&](Range mine, Index part) {
    for (Index task = mine.begin; task < mine.end; ++task) {
      for (Index i = 0; i < samples * heads; ++i) {
        backward_of_group(op, task / across + i / heads, task % across + i % heads, scratch, part);
      }
    }
  });
}

}  // namespace lamina::inline LAMINA_ISA::detail
