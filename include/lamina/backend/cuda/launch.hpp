// Defines the only two ways in which Lamina launches a kernel. `for_each_index` runs a functor with
// one thread for each element, and `for_each_block` runs one whose threads cooperate through shared
// memory.
//
// The tests can also run the CUDA backend on the CPU, in an emulator. It supplies its own
// `launch_each` and `launch_blocks`, and all the other code is the same.
#pragma once

#include <cstddef>

#include "lamina/backend/cuda/memory.hpp"

#if defined(__CUDACC__)
#define LAMINA_DEVICE __device__
#elif defined(LAMINA_CUDA_EMULATED)
#define LAMINA_DEVICE
#else
#error "LAMINA_WITH_CUDA needs nvcc: compile this file as CUDA, with a .cu name or -x cu"
#endif

namespace lamina::inline LAMINA_ISA::detail::cuda {

inline constexpr int block_threads = 256;
inline constexpr Index max_blocks = (Index{1} << 31) - 1;

#if defined(__CUDACC__)

template <class Functor>
__global__ void run_each(Index count, Functor functor) {
  const Index i = Index{blockIdx.x} * block_threads + Index{threadIdx.x};
  if (i < count) functor(i);
}

template <class Functor>
void launch_each(cudaStream_t stream, Index count, const Functor& functor) {
  const auto blocks = static_cast<unsigned>((count - 1) / block_threads + 1);
  run_each<<<blocks, block_threads, 0, stream>>>(count, functor);
}

template <class Kernel>
__global__ void run_block(Kernel kernel) {
  extern __shared__ double shared[];
  kernel(Index{blockIdx.x}, static_cast<int>(threadIdx.x), shared);
}

template <class Kernel>
void launch_blocks(cudaStream_t stream, Index blocks, int threads, std::size_t shared_bytes,
                   const Kernel& kernel) {
  run_block<<<static_cast<unsigned>(blocks), static_cast<unsigned>(threads), shared_bytes,
              stream>>>(kernel);
}

#else

using emulator::launch_blocks;
using emulator::launch_each;

#endif

// Queues a kernel that calls functor(i) for each i below `count`, each in its own thread.
template <class Functor>
void for_each_index(Index count, const Functor& functor) {
  if (count == 0) return;
  if (count > max_blocks * block_threads) fail("a kernel cannot have ", count, " threads");
  const RuntimeLock runtime;
  launch_each(runtime->stream, count, functor);
  check(cudaGetLastError(), "starting a kernel");
}

// Queues a kernel that calls kernel(block, thread, shared memory) in each of the `block_threads`
// threads of each block.
template <class Kernel>
void for_each_block(Index blocks, std::size_t shared_bytes, const Kernel& kernel) {
  if (blocks == 0) return;
  if (blocks > max_blocks) fail("a kernel cannot have ", blocks, " blocks");
  const RuntimeLock runtime;
  launch_blocks(runtime->stream, blocks, block_threads, shared_bytes, kernel);
  check(cudaGetLastError(), "starting a kernel");
}

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
