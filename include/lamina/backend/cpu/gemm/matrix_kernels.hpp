// Matrix products, row sums and transposition on the CPU. No result depends on the number of
// threads, because the shape alone decides how a sum is cut.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "lamina/backend/cpu/gemm/gemm_blocks.hpp"
#include "lamina/backend/cpu/gemm/packing.hpp"
#include "lamina/backend/cpu/gemm/row_sums.hpp"
#include "lamina/backend/cpu/gemm/skinny_gemm.hpp"
#include "lamina/backend/cpu/parallel.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cpu {

// Shares a product out among the threads.
template <concepts::Scalar T>
class ParallelGemm {
  using P = Packet<T>;

 public:
  explicit ParallelGemm(Queue<Cpu>& queue)
      : scratch_(queue.workspace, queue.threads, block_scratch<T>),
        partials_(queue.workspace.take<T>(room)),
        queue_(queue) {}

  LAMINA_INLINE void run(const Product<T>& p) const {
    const Index depth = p.a.columns;
    if (p.packed != nullptr) {
      in_shares(p, 1);
      return;
    }
    if (const bool rows = suits_dotted_rows(p); rows || suits_dotted_columns(p)) {
      multiply_dotted(queue_, p, rows, scratch_);
    } else if (suits_turning(p)) {
      turned(p);
    } else if (depth <= panel_depth && depth * p.b.row_stride <= nearby &&
               depth * p.c.columns <= nearby && cost_of(p) < 2 * least_for_a_thread) {
      // So small a product would notice the cost of planning its blocks.
      multiply_factor(p.a, factor_of(p.b, false, scratch_[0]), p.c, p.epilogue);
    } else if (slabs_of(p) > 1) {
      const Matrix<const T> sums = into_partials(p.a, p.b);
      finish_sums(sums.data, sums.row_stride, p.c, p.epilogue);
    } else {
      in_shares(p, 1);
    }
  }

 private:
  static constexpr Index room = Index{1} << 16;                   // for partial results
  static constexpr Index nearby = (Index{32} << 10) / sizeof(T);  // fits in the first-level cache

  static Index cost_of(const Product<T>& p) {
    return (p.c.rows + streaming_cost / 2) * (p.a.columns + streaming_cost / 2) *
           round_up(p.c.columns, P::size);
  }

  // A small result of a great depth, such as a weight's gradient over many samples, is the sum of
  // several products, so that no thread has to read all of a factor.
  static Index slabs_of(const Product<T>& p) {
    constexpr Index least_depth = 512;
    const Index most = (std::min)(
        {Index{32}, p.a.columns / least_depth, room / Factor<T>::scalars(p.c.rows, p.c.columns)});
    return static_cast<Index>(std::bit_floor(to_size(most) | 1U));
  }

  // The transpose of a narrow result fills its packets, and reads A in the order that it is stored.
  static bool suits_turning(const Product<T>& p) {
    return p.a.row_stride == 1 && p.c.columns <= few_rows && p.c.rows >= 2 * P::size &&
           p.a.columns >= 4 * p.c.columns && p.epilogue.activation == Activation::none &&
           p.epilogue.bias == nullptr;
  }

  LAMINA_NOINLINE void turned(const Product<T>& p) const {
    constexpr Index height = room / 16;
    static_assert(few_rows <= 16);
    for (Index first = 0; first < p.c.rows; first += height) {
      const Range rows{first, (std::min)(first + height, p.c.rows)};
      const Matrix<const T> sums =
          into_partials(p.b.transposed(), block_of(p.a, rows, {0, p.a.columns}).transposed());
      for (Index column = 0; column < p.c.columns; ++column) {
        const T* from = sums.data + column * sums.row_stride;
        T* to = p.c.data + first * p.c.row_stride + column;
        const Index stride = p.c.row_stride;
        if (!p.epilogue.accumulate) {
          for (Index row = 0; row < rows.size(); ++row) to[row * stride] = 0;
        }
        for (Index row = 0; row < rows.size(); ++row) to[row * stride] += from[row];
      }
    }
  }

  // a b, in rows of whole packets.
  LAMINA_NOINLINE Matrix<const T> into_partials(const Matrix<const T>& a,
                                                const Matrix<const T>& b) const {
    const Index stride = round_up(b.columns, P::size);
    const Matrix<T> first{partials_, a.rows, b.columns, stride};
    const Epilogue<T> nothing{};
    const Product<T> p{a, b, first, nothing};
    const Index slabs = slabs_of(p);
    const Index size = a.rows * stride;
    if (stride != b.columns) std::fill_n(partials_, slabs * size, T(0));
    in_shares(p, slabs);
    for (Index i = 0; i < size && slabs > 1; i += P::size) {
      P total = T(0);
      for (Index slab = 0; slab < slabs; ++slab) total += P::load(partials_ + slab * size + i);
      total.store(partials_ + i);
    }
    return {partials_, a.rows, b.columns, stride};
  }

  // How many of `shares` lie side by side, so that the slowest has least to compute and to read.
  static Index strips_for(const Product<T>& p, Index shares) {
    const Index panels = divide_up(p.c.columns, panel_width<T>);
    Index best = 1;
    Index least = -1;
    for (Index strips = 1; strips <= (std::min)(shares, panels); ++strips) {
      if (shares % strips != 0) continue;
      const Index rows = divide_up(p.c.rows, shares / strips);
      const Index columns = (std::min)(p.c.columns, divide_up(panels, strips) * panel_width<T>);
      // B is copied, but A is only read.
      Index cost = rows * columns + streaming_cost * (rows / 2 + columns);
      // Where two threads meet in a row of C, each one's prefetcher takes the other's lines.
      if (strips > 1) cost += rows * 128 * streaming_cost / p.a.columns;
      if (least < 0 || cost < least) {
        least = cost;
        best = strips;
      }
    }
    return best;
  }

  // Each slab of the depth has a result of its own, and they follow one another.
  LAMINA_NOINLINE void in_shares(const Product<T>& p, Index slabs) const {
    const Index cost = cost_of(p);
    if (slabs == 1 && (queue_.threads == 1 || cost < 2 * least_for_a_thread)) {
      multiply_blocks(p, {0, p.c.rows}, {0, p.c.columns}, scratch_[0]);
      return;
    }
    const Index parts = parts_for(queue_, cost, 1);
    const Index shares = parts / std::gcd(parts, slabs);
    const Index strips = strips_for(p, shares);
    const Index panels = divide_up(p.c.columns, panel_width<T>);
    const Index tasks = slabs * shares;
    parallel_for(queue_, tasks, divide_up(cost, tasks), [&](Range mine, Index part) {
      for (Index task = mine.begin; task < mine.end; ++task) {
        const Index slab = task / shares;
        const Range inner = share_of(p.a.columns, slab, slabs);
        const Range rows = share_of(p.c.rows, task % shares / strips, shares / strips);
        const Range own = share_of(panels, task % strips, strips);
        if (rows.size() == 0) continue;
        Matrix<T> result = p.c;
        result.data += slab * p.c.rows * p.c.row_stride;
        multiply_blocks<T>(
            {block_of(p.a, {0, p.a.rows}, inner), block_of(p.b, inner, {0, p.b.columns}), result,
             p.epilogue, p.packed},
            rows, {own.begin * panel_width<T>, (std::min)(own.end * panel_width<T>, p.c.columns)},
            scratch_[part]);
      }
    });
  }

  PerPart<T> scratch_;
  T* partials_;
  const Queue<Cpu>& queue_;
};

}  // namespace cpu

template <concepts::Scalar T>
struct MatrixKernels<Cpu, T> {
  // For any product.
  static std::size_t workspace(Queue<Cpu> queue) {
    const cpu::ParallelGemm<T> multiplier{queue};
    return queue.workspace.used();
  }

  LAMINA_ONE_COPY static void gemm(Queue<Cpu> queue, const Matrix<const T>& a,
                                   const Matrix<const T>& b, const Matrix<T>& c,
                                   const Epilogue<T>& epilogue, const T* prepared = nullptr);
  LAMINA_ONE_COPY static Index prepare(const Matrix<const T>& b, T* to);
  LAMINA_ONE_COPY static void add_rows(Queue<Cpu> queue, const Matrix<const T>& a, T* sums);
  LAMINA_ONE_COPY static void undo_activation(Queue<Cpu> queue, Activation activation, const T* y,
                                              const Matrix<const T>& dy, T* dz, T* sums);
  LAMINA_ONE_COPY static void transpose(Queue<Cpu> queue, const T* in, T* out, Index count,
                                        Index rows, Index columns);
};

// These entry points are defined outside their class, so that lamina::precompiled can supply them.

template <concepts::Scalar T>
void MatrixKernels<Cpu, T>::gemm(Queue<Cpu> queue, const Matrix<const T>& a,
                                 const Matrix<const T>& b, const Matrix<T>& c,
                                 const Epilogue<T>& epilogue, const T* prepared) {
  if (c.rows == 0 || c.columns == 0) return;
  const cpu::ParallelGemm<T> multiplier{queue};
  if (a.columns > 0) {
    multiplier.run({a, b, c, epilogue, prepared});
    return;
  }
  // Operands of no depth may be null, so they are not touched.
  const std::array<T, to_size(cpu::Packet<T>::size)> zeros{};
  for (Index i = 0; i * cpu::Packet<T>::size < c.columns; ++i) {
    const Range columns = cpu::piece_of(c.columns, i, cpu::Packet<T>::size);
    cpu::finish_sums(zeros.data(), 0, cpu::block_of(c, {0, c.rows}, columns),
                     cpu::from_column(epilogue, columns.begin));
  }
}

template <concepts::Scalar T>
Index MatrixKernels<Cpu, T>::prepare(const Matrix<const T>& b, T* to) {
  if (to != nullptr) cpu::pack_factor(b, to);
  return cpu::Factor<T>::scalars(b.rows, b.columns);
}

template <concepts::Scalar T>
void MatrixKernels<Cpu, T>::add_rows(Queue<Cpu> queue, const Matrix<const T>& a, T* sums) {
  cpu::RowSums<T>{a}.add_to(queue, sums);
}

template <concepts::Scalar T>
void MatrixKernels<Cpu, T>::undo_activation(Queue<Cpu> queue, Activation activation, const T* y,
                                            const Matrix<const T>& dy, T* dz, T* sums) {
  cpu::RowSums<T>{dy, activation, y, dz}.add_to(queue, sums);
}

template <concepts::Scalar T>
void MatrixKernels<Cpu, T>::transpose(Queue<Cpu> queue, const T* in, T* out, Index count,
                                      Index rows, Index columns) {
  const Index size = rows * columns;
  cpu::parallel_for(queue, count, size * cpu::streaming_cost, [&](Range mine, Index /*part*/) {
    for (Index i = mine.begin; i < mine.end; ++i) {
      cpu::transpose_into<T>({in + i * size, rows, columns}, out + i * size, rows);
    }
  });
}

}  // namespace lamina::inline LAMINA_ISA::detail
