// Implements attention on the GPU, by choosing among the fused kernels in attention/. They read the
// heads where they are, and keep the weights out of global memory, as FlashAttention does. Each
// pass is one launch, and a mask's gradient is one more.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>

#include "lamina/backend/cuda/attention/backward.hpp"
#include "lamina/backend/cuda/attention/decoding.hpp"
#include "lamina/backend/cuda/attention/forward.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// This tiling fits the shared memory of every GPU.
template <concepts::Scalar T>
using CompactTiling = Tiling<T, 16, 32, 32>;

// Launches a kernel if its tiles fit in shared memory, and returns whether they do.
template <class Kernel, concepts::Scalar T>
bool launch_if_it_fits(const AttentionJob<T>& job) {
  const RuntimeLock runtime;
  if (Kernel::shared_bytes > runtime->most_shared_bytes) return false;
  const Kernel kernel{job};
  for_each_block(kernel.blocks(), Kernel::shared_bytes, kernel);
  return true;
}

// Launches a kernel with the narrowest tiles that hold a whole head, or else the widest that fit.
// It compiles no tiling that is wider than `Widest`.
template <template <class, class> class Kernel, int Widest = 128, concepts::Scalar T>
void launch_tiled(const AttentionJob<T>& job) {
  if constexpr (std::same_as<T, float>) {
    if constexpr (Widest > 32) {
      const int depth = (std::max)(job.depth, job.value_depth);
      if (depth > 64 && launch_if_it_fits<Kernel<Tiling<T, 64, 32, 128>, T>>(job)) return;
      if (depth > 32 && launch_if_it_fits<Kernel<Tiling<T, 64, 64, 64>, T>>(job)) return;
    }
    if (launch_if_it_fits<Kernel<Tiling<T, 64, 64, 32>, T>>(job)) return;
  }
  // The last of those tilings fits on every GPU that has tensor cores.
  if constexpr (!std::same_as<T, float> || !has_tensor_cores()) {
    if (launch_if_it_fits<Kernel<CompactTiling<T>, T>>(job)) return;
  }
  fail("this GPU has too little shared memory for attention");
}

}  // namespace cuda

template <concepts::Scalar T>
struct Attention<Cuda, T> {
  using Operands = AttentionOperands<T>;

  static std::size_t workspace(Queue<Cuda> queue, const Operands& /*op*/, bool /*training*/) {
    return queue.workspace.used();
  }

  static void forward(Queue<Cuda> queue, const Operands& op) {
    if (op.batch == 0) return;
    const cuda::AttentionJob<T> job{op, queue.precision};
    if (op.queries > most_decoded_queries || op.statistics != nullptr || op.drops()) {
      cuda::launch_tiled<cuda::AttentionForward>(job);
      return;
    }
    const cuda::RuntimeLock runtime;
    const cuda::AttentionDecoding<T> kernel{job, reinterpret_cast<T*>(runtime->partial_sums()),
                                            runtime->counters()};
    cuda::for_each_block(kernel.blocks(), kernel.shared_bytes, kernel);
  }

  static void backward(Queue<Cuda> queue, const Operands& op) {
    const cuda::AttentionJob<T> job{op, queue.precision};
    cuda::launch_tiled<cuda::AttentionBackward>(job);
    if (op.mask.dbias != nullptr) cuda::launch_tiled<cuda::AttentionMaskBackward, 32>(job);
  }

 private:
  static constexpr Index most_decoded_queries = 4;
};

}  // namespace lamina::inline LAMINA_ISA::detail
