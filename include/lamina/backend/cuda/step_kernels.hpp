// Implements the two kernels that end a training step without the host's help. The first checks the
// step, and undoes it if it failed. The second updates the parameters. backend/timeline.hpp
// describes their arguments.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <span>

#include "lamina/backend/cuda/elementwise.hpp"
#include "lamina/backend/cuda/transfers.hpp"
#include "lamina/backend/cuda/warp.hpp"
#include "lamina/backend/timeline.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// Each block adds up the squares of some gradients, and the last one to finish does the rest. Each
// block has one warp that meanwhile reads the other results of the step.
template <concepts::Scalar T, class Check>
struct CheckStep {
  using Reducer = typename Check::Reducer;
  using Squares = typename Reducer::State;

  static constexpr int threads = 512;
  static constexpr int warps = threads / warp_threads;
  static constexpr int adders = threads - warp_threads;
  static constexpr int width = widest_access / sizeof(T);
  static constexpr int loads = 4;
  static constexpr int block_elements = adders * loads * width;
  static constexpr int most_blocks = 128;

  struct Shared {
    typename Check::Findings findings;
    Squares of_warp[warps];
  };

  Check check;
  const T* gradients;
  Index size;
  int blocks;
  Squares* partials;
  unsigned* counter;

  LAMINA_DEVICE void operator()(Index block, int thread, void* memory) const {
    Shared& shared = *static_cast<Shared*>(memory);
    Squares squares{};
    if (thread < adders) squares = own_squares(block, thread);
    if (thread == adders) shared.findings = check.read();
    squares = sum_in_block(squares, thread, shared);
    if (blocks > 1) {
      if (thread == 0) partials[block] = squares;
      if (!is_last_block(counter, static_cast<unsigned>(blocks), thread)) return;
      squares = sum_in_block(thread < blocks ? partials[thread] : Squares{}, thread, shared);
    }
    if (thread == 0) check.decide(Reducer{}.finish(squares, size), shared.findings);
    __syncthreads();
    check.conclude(shared.findings, thread, threads);
  }

  LAMINA_DEVICE Squares own_squares(Index block, int thread) const {
    Squares squares{};
    for (Index first = block * block_elements + thread * width; first < size;
         first += blocks * block_elements) {
      Pack<T, width> packs[loads] = {};
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < loads; ++i) {
        const Index at = first + i * adders * width;
        if (at < size) packs[i] = Pack<T, width>::load(gradients + at);
      }
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < loads * width; ++i) {
        squares = Reducer{}.merge(squares, Reducer{}.take(0, packs[i / width][i % width]));
      }
    }
    return squares;
  }

  template <int Lanes>
  LAMINA_DEVICE static Squares merge_lanes(Squares squares) {
    LAMINA_DEVICE_UNROLL
    for (int mask = Lanes / 2; mask > 0; mask /= 2) {
      squares = Reducer{}.merge(squares, shuffle_xor(squares, mask));
    }
    return squares;
  }

  // Only the first thread gets the sum.
  LAMINA_DEVICE static Squares sum_in_block(Squares squares, int thread, Shared& shared) {
    squares = merge_lanes<warp_threads>(squares);
    if (thread % warp_threads == 0) shared.of_warp[thread / warp_threads] = squares;
    __syncthreads();
    return thread < warp_threads ? merge_lanes<warps>(shared.of_warp[thread % warps]) : squares;
  }
};

// Updates several ranges of the parameters, so that a group which is spread over the whole model,
// such as its biases, takes one launch.
template <class Update, class Operands>
struct UpdateRanges {
  static constexpr int most = 48;
  static constexpr int block_elements = block_threads * Operands::width;

  Update update;
  Operands arrays;
  bool wide;
  BlockTable<most> table{};
  Index begins[most] = {};
  Index ends[most] = {};

  LAMINA_DEVICE void operator()(Index block, int thread, void* /*shared*/) const {
    const bool is_due = update.is_due();
    const auto functor = update.functor();
    const auto place = table.find(block);
    const Index first =
        begins[place.part] + Index{place.block} * block_elements + thread * Operands::width;
    const Index left = ends[place.part] - first;
    if (left > 0 && is_due) arrays.call_on_pack(functor, first, left, wide);
  }
};

}  // namespace cuda

template <>
struct StepKernels<Cuda> {
  template <class Check, concepts::Scalar T>
  static void check(const Check& check, const T* gradients, Index size) {
    using Kernel = cuda::CheckStep<T, Check>;
    const Index blocks =
        std::clamp<Index>(divide_up(size, Kernel::block_elements), 1, Kernel::most_blocks);
    const cuda::RuntimeLock runtime;
    auto* partials = reinterpret_cast<typename Kernel::Squares*>(runtime->partial_sums());
    cuda::for_each_block(
        blocks, sizeof(typename Kernel::Shared),
        Kernel{check, gradients, size, static_cast<int>(blocks), partials, runtime->counters()});
  }

  template <class Update, concepts::Scalar T, std::same_as<T>... More>
  static void update(const Update& update, std::span<const Range> ranges, T* parameters,
                     More*... arrays) {
    using Operands = cuda::Arrays<T, More...>;
    using Kernel = cuda::UpdateRanges<Update, Operands>;
    // Every range starts on a cache line.
    Kernel kernel{update, Operands{parameters, arrays...},
                  cuda::are_aligned(parameters, arrays...)};
    for (const Range& range : ranges) {
      const int part = kernel.table.add(divide_up(range.size(), Kernel::block_elements));
      kernel.begins[part] = range.begin;
      kernel.ends[part] = range.end;
      if (!kernel.table.is_full() && &range != &ranges.back()) continue;
      cuda::for_each_block(kernel.table.blocks(), 0, kernel);
      kernel.table = {};
    }
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
