// Defines the only two ways in which Lamina launches a kernel. `for_each_index` runs a functor with
// one thread for each element, and `for_each_block` runs one whose threads cooperate.
//
// The tests can also run the CUDA backend on the CPU, in an emulator. It supplies its own
// `launch_each` and `launch_blocks`, and the functions of warp.hpp. All other code is the same.
#pragma once

#include <cstddef>

#include "lamina/backend/cuda/memory.hpp"

// LAMINA_DEVICE_UNROLL fully unrolls a loop. An array stays in registers only if the loops over it
// are unrolled. LAMINA_DEVICE_LOOP keeps a loop from being unrolled at all.
#if defined(__CUDACC__)
#define LAMINA_DEVICE __device__
#define LAMINA_DEVICE_UNROLL _Pragma("unroll")
#define LAMINA_DEVICE_LOOP _Pragma("unroll 1")
#elif defined(LAMINA_CUDA_EMULATED)
#define LAMINA_DEVICE
#define LAMINA_DEVICE_UNROLL
#define LAMINA_DEVICE_LOOP
#else
#error "LAMINA_WITH_CUDA needs nvcc: compile this file as CUDA, with a .cu name or -x cu"
#endif

namespace lamina::inline LAMINA_ISA::detail::cuda {

inline constexpr int block_threads = 256;
inline constexpr Index max_blocks = (Index{1} << 31) - 1;
// Every GPU gives a block this much shared memory. `Runtime::most_shared_bytes` may be more.
inline constexpr std::size_t usual_shared_bytes = std::size_t{48} << 10U;

// A kernel may choose the size of its blocks with a static member `threads`.
template <class Kernel>
inline constexpr int threads_of = block_threads;
template <class Kernel>
  requires requires { Kernel::threads; }
inline constexpr int threads_of<Kernel> = Kernel::threads;

// With a static member `resident_blocks`, a kernel uses so few registers that this many of its
// blocks fit on a multiprocessor. Zero leaves the choice to the compiler.
template <class Kernel>
inline constexpr int resident_blocks_of = 0;
template <class Kernel>
  requires requires { Kernel::resident_blocks; }
inline constexpr int resident_blocks_of<Kernel> = Kernel::resident_blocks;

#if defined(__CUDACC__)

// From compute capability 9.0 on, a kernel is launched while the one before it is still running
// (programmatic dependent launch), which hides most of the gap between them. So every kernel begins
// by waiting here until the earlier work has finished.
__device__ inline void wait_for_earlier_kernels() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <class Functor>
__global__ void __launch_bounds__(block_threads) run_each(Index count, Functor functor) {
  wait_for_earlier_kernels();
  const Index i = Index{blockIdx.x} * block_threads + Index{threadIdx.x};
  if (i < count) functor(i);
}

template <class Kernel>
__global__ void __launch_bounds__(threads_of<Kernel>, resident_blocks_of<Kernel>)
    run_block(Kernel kernel) {
  extern __shared__ __align__(16) double shared[];
  wait_for_earlier_kernels();
  // This lets the compiler divide the thread's index by shifting.
  const int thread = static_cast<int>(threadIdx.x);
  __builtin_assume(thread >= 0 && thread < threads_of<Kernel>);
  kernel(Index{blockIdx.x}, thread, shared);
}

// Returns whether a kernel was compiled with the wait above. Its PTX may be for an older GPU.
inline bool waits_for_earlier_kernels(const void* kernel) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  // CUDA graphs can capture such a launch from CUDA 12.3 on. The driver may be older than the
  // toolkit, since any driver of CUDA 12 runs programs that were built with a later CUDA 12.
  constexpr int least_version = 12030;
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  return CUDART_VERSION >= least_version && driver >= least_version && attributes.ptxVersion >= 90;
}

inline void launch(const void* kernel, bool overlaps, cudaStream_t stream, Index blocks,
                   int threads, std::size_t shared_bytes, const void** arguments) {
  if (shared_bytes > usual_shared_bytes) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(Runtime::instance().most_shared_bytes)),
          "cudaFuncSetAttribute");
  }
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t configuration{.gridDim = static_cast<unsigned>(blocks),
                                         .blockDim = static_cast<unsigned>(threads),
                                         .dynamicSmemBytes = shared_bytes,
                                         .stream = stream,
                                         .attrs = &overlap,
                                         .numAttrs = overlaps ? 1U : 0U};
  check(cudaLaunchKernelExC(&configuration, kernel, const_cast<void**>(arguments)),
        "starting a kernel");
}

template <class Functor>
void launch_each(cudaStream_t stream, Index count, const Functor& functor) {
  const auto* kernel = reinterpret_cast<const void*>(run_each<Functor>);
  static const bool overlaps = waits_for_earlier_kernels(kernel);
  const void* arguments[] = {&count, &functor};
  launch(kernel, overlaps, stream, divide_up(count, block_threads), block_threads, 0, arguments);
}

template <class Kernel>
void launch_blocks(cudaStream_t stream, Index blocks, int threads, std::size_t shared_bytes,
                   const Kernel& functor) {
  const auto* kernel = reinterpret_cast<const void*>(run_block<Kernel>);
  static const bool overlaps = waits_for_earlier_kernels(kernel);
  const void* arguments[] = {&functor};
  launch(kernel, overlaps, stream, blocks, threads, shared_bytes, arguments);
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

// Queues a kernel that calls kernel(block, thread, shared memory) in each thread of each block. The
// shared memory is aligned to 16 bytes.
template <class Kernel>
void for_each_block(Index blocks, std::size_t shared_bytes, const Kernel& kernel) {
  if (blocks == 0) return;
  if (blocks > max_blocks) fail("a kernel cannot have ", blocks, " blocks");
  const RuntimeLock runtime;
  launch_blocks(runtime->stream, blocks, threads_of<Kernel>, shared_bytes, kernel);
  check(cudaGetLastError(), "starting a kernel");
}

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
