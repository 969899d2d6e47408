// Defines the two kernels that end a step on a GPU without the host's help. The first checks the
// step, and undoes it if it failed. The second updates the parameters. step_queue.hpp explains the
// status that they share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "lamina/train/step/step_queue.hpp"

#if defined(LAMINA_WITH_CUDA)
#include "lamina/backend/cuda/elementwise.hpp"
#include "lamina/backend/cuda/transfers.hpp"
#include "lamina/backend/cuda/warp.hpp"
#endif

namespace lamina::inline LAMINA_ISA::detail {

// What the check of a step reads and writes. All of it is in device memory.
template <concepts::Scalar T>
struct CheckOperands {
  StepStatus* status;
  const StepRules* rules;
  // These are the records of a bad input to the model and to the loss. Either may be null.
  const DeviceError* device_error;
  const DeviceError* loss_error;
  // The gradients and both copies of the buffers are whole cache lines.
  const T* gradients;
  Index size;
  std::int64_t* buffers;
  const std::int64_t* buffers_before;
  Index buffer_words;
};

// An asynchronous device specialises this with the following functions.
// - check(operands) finds the norm of the gradients, completes the status, and copies it to
//   `rules->report`. It restores the buffers if the step failed, and otherwise counts the pass.
// - update(status, rule, ranges, arrays...) applies a rule in device memory to these ranges of the
//   parameters, the gradients and the state, unless the step failed or was empty.
template <concepts::Device D>
struct StepKernels;

#if defined(LAMINA_WITH_CUDA)
namespace cuda {

// Each block adds up the squares of some gradients, and the last one to finish does the rest. Each
// block has one warp that meanwhile reads the other results of the step.
template <concepts::Scalar T>
struct CheckStep {
  using Reducer = NormReducer<T>;
  using Squares = typename Reducer::State;

  static constexpr int threads = 512;
  static constexpr int warps = threads / warp_threads;
  static constexpr int adders = threads - warp_threads;
  static constexpr int width = widest_access / sizeof(T);
  static constexpr int loads = 4;
  static constexpr int block_elements = adders * loads * width;
  static constexpr int most_blocks = 128;

  struct Shared {
    StepStatus status;
    double max_norm;
    StepStatus* report;
    std::int64_t passes;
    Squares of_warp[warps];
  };

  CheckOperands<T> op;
  int blocks;
  Squares* partials;
  unsigned* counter;

  LAMINA_DEVICE void operator()(Index block, int thread, void* memory) const {
    Shared& shared = *static_cast<Shared*>(memory);
    Squares squares{};
    if (thread < adders) squares = own_squares(block, thread);
    if (thread == adders) read_results(shared);
    squares = sum_in_block(squares, thread, shared);
    if (blocks > 1) {
      if (thread == 0) partials[block] = squares;
      if (!is_last_block(counter, static_cast<unsigned>(blocks), thread)) return;
      squares = sum_in_block(thread < blocks ? partials[thread] : Squares{}, thread, shared);
    }
    if (thread == 0) decide(Reducer{}.finish(squares, op.size), shared);
    __syncthreads();
    publish(shared.status, shared.report, thread);
    if (shared.status.blocked) {
      LAMINA_DEVICE_LOOP
      for (Index i = thread; i < op.buffer_words; i += threads)
        op.buffers[i] = op.buffers_before[i];
    }
  }

  LAMINA_DEVICE Squares own_squares(Index block, int thread) const {
    Squares squares{};
    for (Index first = block * block_elements + thread * width; first < op.size;
         first += blocks * block_elements) {
      Pack<T, width> packs[loads] = {};
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < loads; ++i) {
        const Index at = first + i * adders * width;
        if (at < op.size) packs[i] = Pack<T, width>::load(op.gradients + at);
      }
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < loads * width; ++i) {
        squares = Reducer{}.merge(squares, Reducer{}.take(0, packs[i / width][i % width]));
      }
    }
    return squares;
  }

  template <int Lanes>
  LAMINA_DEVICE static Squares sum_in_lanes(Squares squares) {
    squares.plain = sum_in_warp<Lanes>(squares.plain);
    if constexpr (Reducer::rescales) {
      squares.shrunk = sum_in_warp<Lanes>(squares.shrunk);
      squares.enlarged = sum_in_warp<Lanes>(squares.enlarged);
    }
    return squares;
  }

  // Only the first thread gets the sum.
  LAMINA_DEVICE static Squares sum_in_block(Squares squares, int thread, Shared& shared) {
    squares = sum_in_lanes<warp_threads>(squares);
    if (thread % warp_threads == 0) shared.of_warp[thread / warp_threads] = squares;
    __syncthreads();
    return thread < warp_threads ? sum_in_lanes<warps>(shared.of_warp[thread % warps]) : squares;
  }

  // Decides whether the step was empty, or has failed for any reason but its gradients.
  LAMINA_DEVICE void read_results(Shared& shared) const {
    StepStatus status = *op.status;
    shared.max_norm = op.rules->max_norm;
    shared.report = op.rules->report;
    // The buffers start with the count of training passes.
    shared.passes = op.buffers_before[0];
    status.miscounted = status.empty_steps - op.rules->empty_steps;
    if (status.score.weight == 0) ++status.empty_steps;
    const DeviceError* error = op.device_error;
    if (error == nullptr || (op.loss_error != nullptr && error->kind == DeviceErrorKind::none)) {
      error = op.loss_error;
    }
    status.device_error = error != nullptr ? *error : DeviceError{};
    if (!std::isfinite(status.score.loss) || status.score.bad_sample >= 0 ||
        status.device_error.kind != DeviceErrorKind::none) {
      status.blocked = true;
    }
    shared.status = status;
  }

  LAMINA_DEVICE void decide(GradientNorm norm, Shared& shared) const {
    StepStatus& status = shared.status;
    status.norm = norm;
    status.scale = scale_to_mean<T>(status.score.weight, norm, shared.max_norm);
    if (!std::isfinite(norm.value)) status.blocked = true;
    if (!status.blocked) op.buffers[0] = shared.passes + 1;
    status.updates = !status.blocked && status.score.weight != 0;
  }

  // Adjacent threads store adjacent words, so the status crosses the bus in a few packets.
  LAMINA_DEVICE void publish(const StepStatus& status, StepStatus* report, int thread) const {
    using Words = Pack<std::uint32_t, 2>;
    const int at = 2 * thread;
    if (at >= static_cast<int>(sizeof(StepStatus) / sizeof(std::uint32_t))) return;
    const Words words = Words::load(reinterpret_cast<const std::uint32_t*>(&status) + at);
    words.store(reinterpret_cast<std::uint32_t*>(report) + at);
    words.store(reinterpret_cast<std::uint32_t*>(op.status) + at);
  }
};

// Updates several ranges of the parameters, so that a group which is spread over the whole model,
// such as its biases, takes one launch.
template <class Rule, concepts::Scalar T, class Operands>
struct UpdateRanges {
  static constexpr int most = 48;
  static constexpr int block_elements = block_threads * Operands::width;

  const StepStatus* status;
  const Rule* rule;
  Operands arrays;
  bool wide;
  BlockTable<most> table{};
  Index begins[most] = {};
  Index ends[most] = {};

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    const bool updates = status->updates;
    WithMeanGradient<Rule, T> update{*rule, status->scale};
    if constexpr (RuleWithStepCount<Rule>) correct_step_number(update.rule, thread, shared);
    const auto place = table.find(block);
    const Index first =
        begins[place.part] + Index{place.block} * block_elements + thread * Operands::width;
    const Index left = ends[place.part] - first;
    if (left > 0 && updates) arrays.call_on_pack(update, first, left, wide);
  }

  // Lowers the step number in the rule of Adam or Adagrad by the empty steps that the host counted.
  LAMINA_DEVICE void correct_step_number(Rule& own, int thread, void* shared) const {
    const Index miscounted = status->miscounted;
    if (miscounted <= 0 || own.step <= miscounted) return;
    if (thread == 0) {
      own.set_step(own.step - miscounted);
      *static_cast<Rule*>(shared) = own;
    }
    __syncthreads();
    own = *static_cast<const Rule*>(shared);
  }
};

}  // namespace cuda

template <>
struct StepKernels<Cuda> {
  template <concepts::Scalar T>
  static void check(const CheckOperands<T>& operands) {
    using Kernel = cuda::CheckStep<T>;
    const Index blocks =
        std::clamp<Index>(divide_up(operands.size, Kernel::block_elements), 1, Kernel::most_blocks);
    const cuda::RuntimeLock runtime;
    auto* partials = reinterpret_cast<typename Kernel::Squares*>(runtime->partial_sums());
    cuda::for_each_block(blocks, sizeof(typename Kernel::Shared),
                         Kernel{operands, static_cast<int>(blocks), partials, runtime->counters()});
  }

  template <class Rule, concepts::Scalar T, std::same_as<T>... More>
  static void update(const StepStatus* status, const Rule* rule, std::span<const Range> ranges,
                     T* parameters, More*... arrays) {
    using Operands = cuda::Arrays<T, More...>;
    using Kernel = cuda::UpdateRanges<Rule, T, Operands>;
    // Every range starts on a cache line.
    Kernel kernel{status, rule, Operands{parameters, arrays...},
                  cuda::are_aligned(parameters, arrays...)};
    for (const Range& range : ranges) {
      const int part = kernel.table.add(divide_up(range.size(), Kernel::block_elements));
      kernel.begins[part] = range.begin;
      kernel.ends[part] = range.end;
      if (!kernel.table.is_full() && &range != &ranges.back()) continue;
      cuda::for_each_block(kernel.table.blocks(), sizeof(Rule), kernel);
      kernel.table = {};
    }
  }
};
#endif

}  // namespace lamina::inline LAMINA_ISA::detail
