// Layer normalisation, a few rows at a time, so that only the first pass over them leaves the
// cache.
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
  // Sums of this many terms stay in T. Totals over blocks are doubles, so that neither a long row
  // nor a long batch loses accuracy.
  static constexpr Index block = 32;
  static constexpr Index cached = 2048;  // scalars that stay in the first level between passes

  struct Scratch {
    Scratch(Queue<Cpu>& queue, Index channels)
        : gradients(queue, channels), sums(queue.workspace, queue.threads, 2 * channels) {}

    cpu::AffineGradients gradients;
    cpu::PerPart<T> sums;
  };

  // The sums along a row of the two packets that terms(position, lanes) gives. For a std::pair,
  // g++ on AArch64 would print a note about its calling convention.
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
        const Terms more = terms(i, cpu::Whole{});
        sums = {sums[0] + more[0], sums[1] + more[1]};
      }
      add(sums, cpu::Whole{});
    }
    if (whole < count) add(terms(whole, count - whole), count - whole);
    return totals;
  }

  // The variance is summed about a first estimate of the mean, which then cannot swamp it. Each
  // pass over a row waits for the one before, so all the rows take a pass before any takes the
  // next.
  static void normalise(const Operands op, Range rows) {
    const Index n = op.channels;
    std::array<T, block> origins;
    for (Index row = rows.begin; row < rows.end; ++row) {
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
      Statistics::of(origin, sum, squares, n, op.eps).write(op.statistics, row);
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
    const P offset = static_cast<T>(sum_g / static_cast<double>(n));
    const P slope = static_cast<T>(sum_gz / static_cast<double>(n));
    cpu::for_each_packet<T>(n, [&](Index i, auto lanes) {
      const P trend = multiply_add(z(i, lanes), slope, offset);
      ((g(i, lanes) - trend) * statistics.reciprocal).store(op.dx + row * n + i, lanes);
    });
  }

  static void parameter_gradients(const Operands op, Range rows, T* sums, double* totals) {
    const Index n = op.channels;
    cpu::for_each_packet<T>(n, [&](Index c, auto lanes) {
      P of_bias = T(0);
      P of_weight = T(0);
      for (Index row = rows.begin; row < rows.end; ++row) {
        const P x = P::load(op.x + row * n + c, lanes);
        const P dy = P::load(op.dy + row * n + c, lanes);
        of_bias += dy;
        of_weight = multiply_add(dy, Statistics::read(op.statistics, row).normalise(x), of_weight);
      }
      of_bias.store(sums + c, lanes);
      of_weight.store(sums + n + c, lanes);
    });
    for (Index i = 0; i < 2 * n; ++i) totals[i] += static_cast<double>(sums[i]);
  }
};

// These entry points are defined outside their class, so that lamina::precompiled can supply them.

template <concepts::Scalar T>
void LayerNormalisation<Cpu, T>::forward(Queue<Cpu> queue, const Operands& op) {
  cpu::parallel_for(queue, op.samples, op.channels * cost, [&](Range mine, Index /*part*/) {
    const Index together = std::clamp(cached / op.channels, Index{1}, block);
    for (Index first = mine.begin; first < mine.end; first += together) {
      normalise(op, {.begin = first, .end = (std::min)(first + together, mine.end)});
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
