// Implements layer norm and RMS norm on the CPU, where each sample is a contiguous row.
// backend/group_norm.hpp gives the equations. The kernels make all their passes over a few rows
// before they move on, so that only the first pass reads from beyond the cache.
#pragma once

#include <algorithm>
#include <array>

#include "lamina/backend/cpu/norm/affine_gradients.hpp"
#include "lamina/backend/cpu/simd/packet.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Scalar T>
struct LayerNormalisation<Cpu, T> {
  using Operands = GroupNormOperands<T>;

  static std::size_t workspace(Queue<Cpu> queue, const Operands& op) {
    const Scratch scratch{queue, op.channels};
    return queue.workspace.used();
  }

  LAMINA_ONE_COPY static void forward(Queue<Cpu> queue, const Operands& op);
  LAMINA_ONE_COPY static void backward(Queue<Cpu> queue, const Operands& op);

 private:
  using P = cpu::Packet<T>;
  using Statistics = GroupStatistics<T>;
  using Terms = std::array<P, 2>;

  static constexpr Index cost = 2 * cpu::streaming_cost;
  // A block of this many terms is summed in T. The blocks' sums are added in doubles, so that
  // neither a long row nor a long batch loses accuracy.
  static constexpr Index block = 32;
  // About this many scalars stay in the L1 cache from one pass to the next.
  static constexpr Index l1_scalars = 2048;

  struct Scratch {
    Scratch(Queue<Cpu>& queue, Index channels)
        : gradients(queue, channels), sums(queue.workspace, queue.threads, 2 * channels) {}

    cpu::AffineGradients gradients;
    cpu::PerPart<T> sums;
  };

  // Returns two sums along a row, whose terms are the two SIMD vectors that terms(position, lanes)
  // returns. The result is an array because, for a std::pair, g++ on AArch64 would print a note
  // about its calling convention.
  LAMINA_INLINE static std::array<double, 2> sum_row(Index count, const auto& terms) {
    const Index whole = count - count % P::size;
    std::array<double, 2> totals{};
    const auto add = [&](const Terms& sums, auto lanes) {
      totals[0] += static_cast<double>(sums[0].sum(lanes));
      totals[1] += static_cast<double>(sums[1].sum(lanes));
    };
    for (Index i = 0; i < whole;) {
      Terms sums{T(0), T(0)};
      for (const Index end = (std::min)(whole, i + block * P::size); i < end; i += P::size) {
        const Terms more = terms(i, cpu::AllLanes{});
        sums = {sums[0] + more[0], sums[1] + more[1]};
      }
      add(sums, cpu::AllLanes{});
    }
    if (whole < count) add(terms(whole, count - whole), count - whole);
    return totals;
  }

  // Normalises up to `block` rows in three passes. The first estimates the mean, the second sums
  // the deviations from that estimate so that a large mean does not destroy the variance's
  // precision, and the third writes y. A row's pass must wait for the result of its previous one,
  // so each pass covers all the rows, which lets the processor overlap them.
  static void normalise(const Operands op, Range rows) {
    const Index n = op.channels;
    std::array<T, block> origins{};
    for (Index row = rows.begin; op.centred && row < rows.end; ++row) {
      const T* x = op.x + row * n;
      const double sum =
          cpu::sum_packets<T>(n, [=](Index i, auto lanes) { return P::load(x + i, lanes); });
      origins[to_size(row - rows.begin)] = static_cast<T>(sum / static_cast<double>(n));
    }
    for (Index row = rows.begin; row < rows.end; ++row) {
      const T origin = origins[to_size(row - rows.begin)];
      const auto [sum, squares] = sum_row(n, [&](Index i, auto lanes) {
        const P deviation = P::load(op.x + row * n + i, lanes) - origin;
        return Terms{deviation, deviation * deviation};
      });
      Statistics::of(origin, op.centred ? sum : 0, squares, n, op.eps).write(op.statistics, row);
    }
    for (Index row = rows.begin; row < rows.end; ++row) {
      const Statistics statistics = Statistics::read(op.statistics, row);
      cpu::for_each_packet<T>(n, [&](Index i, auto lanes) {
        const P z = statistics.normalise(P::load(op.x + row * n + i, lanes));
        multiply_add(z, cpu::load_or(1, op.weight, i, lanes), cpu::load_or(0, op.bias, i, lanes))
            .store(op.y + row * n + i, lanes);
      });
    }
  }

  // Writes one row of dx = (g - mean(g) - z mean(g z)) / std, where g = dy * weight and z is the
  // normalised input.
  static void input_gradient(const Operands op, Index row) {
    const Index n = op.channels;
    const Statistics statistics = Statistics::read(op.statistics, row);
    const auto g = [&](Index i, auto lanes) {
      return P::load(op.dy + row * n + i, lanes) * cpu::load_or(1, op.weight, i, lanes);
    };
    const auto z = [&](Index i, auto lanes) {
      return statistics.normalise(P::load(op.x + row * n + i, lanes));
    };
    const auto [sum_g, sum_gz] = sum_row(n, [&](Index i, auto lanes) {
      const P gradient = g(i, lanes);
      return Terms{gradient, gradient * z(i, lanes)};
    });
    const P offset = op.centred ? static_cast<T>(sum_g / static_cast<double>(n)) : 0;
    const P slope = static_cast<T>(sum_gz / static_cast<double>(n));
    cpu::for_each_packet<T>(n, [&](Index i, auto lanes) {
      const P trend = multiply_add(z(i, lanes), slope, offset);
      ((g(i, lanes) - trend) * statistics.reciprocal).store(op.dx + row * n + i, lanes);
    });
  }

  // Adds some rows' terms to `totals`, which has dbias followed by dweight. `sums` is scratch
  // memory of the same length.
  static void parameter_gradients(const Operands op, Range rows, T* sums, double* totals) {
    const Index n = op.channels;
    cpu::for_each_packet<T>(n, [&](Index c, auto lanes) {
      P dbias = T(0);
      P dweight = T(0);
      for (Index row = rows.begin; row < rows.end; ++row) {
        const P x = P::load(op.x + row * n + c, lanes);
        const P dy = P::load(op.dy + row * n + c, lanes);
        dbias += dy;
        dweight = multiply_add(dy, Statistics::read(op.statistics, row).normalise(x), dweight);
      }
      dbias.store(sums + c, lanes);
      dweight.store(sums + n + c, lanes);
    });
    for (Index i = 0; i < 2 * n; ++i) totals[i] += static_cast<double>(sums[i]);
  }
};

// These entry points are defined outside their class, so that lamina::precompiled can supply them.

template <concepts::Scalar T>
void LayerNormalisation<Cpu, T>::forward(Queue<Cpu> queue, const Operands& op) {
  cpu::parallel_for(queue, op.samples, op.channels * cost, [&](Range mine, Index /*part*/) {
    const Index rows_at_once = std::clamp(l1_scalars / op.channels, Index{1}, block);
    for (Index first = mine.begin; first < mine.end; first += rows_at_once) {
      normalise(op, {.begin = first, .end = (std::min)(first + rows_at_once, mine.end)});
    }
  });
}

template <concepts::Scalar T>
void LayerNormalisation<Cpu, T>::backward(Queue<Cpu> queue, const Operands& op) {
  const Scratch scratch{queue, op.channels};
  const auto work = [&](Range mine, Index part) {
    double* totals = op.learns() ? scratch.gradients.cleared(part) : nullptr;
    for (Index first = mine.begin; first < mine.end; first += block) {
      const Range rows{.begin = first, .end = (std::min)(first + block, mine.end)};
      if (op.dx != nullptr) {
        for (Index row = rows.begin; row < rows.end; ++row) input_gradient(op, row);
      }
      if (totals != nullptr) parameter_gradients(op, rows, scratch.sums[part], totals);
    }
  };
  scratch.gradients.add_to(op, cpu::parallel_for(queue, op.samples, op.channels * cost, work));
}

}  // namespace lamina::inline LAMINA_ISA::detail
