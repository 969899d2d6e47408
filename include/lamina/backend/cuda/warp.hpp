// Provides the ways in which a kernel's threads cooperate, other than a barrier: shuffles within a
// warp, and a way for the last block to finish what all the blocks have begun.
#pragma once

#include <cstring>
#include <type_traits>

#include "lamina/backend/cuda/launch.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

inline constexpr int warp_threads = 32;

// Returns the `value` of the thread with the index `lane` in this warp. All 32 threads must call
// this together, as they must `shuffle_xor` and `sync_warp`.
template <class T>
  requires std::is_trivially_copyable_v<T>
LAMINA_DEVICE T shuffle(T value, int lane) {
#if defined(__CUDACC__)
  unsigned words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
  LAMINA_DEVICE_UNROLL
  for (unsigned& word : words) word = __shfl_sync(~0U, word, lane);
  memcpy(static_cast<void*>(&value), words, sizeof(T));
  return value;
#else
  return emulator::gather_in_warp(value)[lane % warp_threads];
#endif
}

// Returns the `value` of the thread whose index differs from this one's in the bits of `mask`.
template <class T>
  requires std::is_trivially_copyable_v<T>
LAMINA_DEVICE T shuffle_xor(T value, int mask) {
#if defined(__CUDACC__)
  return shuffle(value, static_cast<int>(threadIdx.x) ^ mask);
#else
  return shuffle(value, emulator::lane() ^ mask);
#endif
}

// A barrier for the threads of one warp, which also orders their accesses to shared memory.
LAMINA_DEVICE inline void sync_warp() {
#if defined(__CUDACC__)
  __syncwarp();
#else
  emulator::gather_in_warp(0);
#endif
}

// Returns the sum of `value` over each group of `Lanes` adjacent threads, to each thread of it.
template <int Lanes = warp_threads, class T>
LAMINA_DEVICE T sum_in_warp(T value) {
  LAMINA_DEVICE_UNROLL
  for (int mask = Lanes / 2; mask > 0; mask /= 2) value = value + shuffle_xor(value, mask);
  return value;
}

// Returns true to every thread of the last of `blocks` blocks that call this with the same counter.
// That block then sees all that the others wrote before their calls, so it can merge their partial
// results in a fixed order, with no second launch. This is a barrier for the block.
//
// The counter is one of `Runtime::counters()`. It is zero before the first call and after the last.
LAMINA_DEVICE inline bool is_last_block(unsigned* counter, unsigned blocks, int thread) {
#if defined(__CUDACC__)
  __syncthreads();
  bool last = false;
  if (thread == 0) {
    unsigned before = 0;
#if __CUDA_ARCH__ >= 700
    asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(counter), "r"(blocks - 1)
                 : "memory");
#else
    // Before compute capability 7.0, an atomic operation cannot order other accesses.
    __threadfence();
    before = atomicInc(counter, blocks - 1);
    __threadfence();
#endif
    last = before == blocks - 1;
  }
  return __syncthreads_or(last) != 0;
#else
  __syncthreads();
  if (thread == 0) *counter = *counter >= blocks - 1 ? 0 : *counter + 1;
  __syncthreads();
  return *counter == 0;
#endif
}

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
