// The emulator's side of the launch seam. The build includes this before everything else, and the
// library then leaves out the two launch functions that it defines under nvcc.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#define LAMINA_CUDA_EMULATED

/// Waits for every thread of the block. The line tells one barrier from another, which a return
/// address cannot, since the compiler may duplicate a call.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
void __syncthreads(int line = __builtin_LINE());

namespace emulator {

/// What a launch can hand to the device: it travels as bytes, in 4 KB of parameter space.
template <class T>
concept KernelArgument = std::is_trivially_copyable_v<T> && sizeof(T) <= 4096;

namespace detail {

/// The largest alignment that the emulator's copy of a functor keeps.
inline constexpr std::size_t storage_alignment = 64;

/// A functor without its type.
struct Argument {
  const void* object;
  std::size_t bytes;
  /// Zeroes the padding of a copy, where a stale address could pass for a pointer. Returns false
  /// if the compiler cannot, or if the functor declares `has_raw_bytes`, which may hold padding.
  bool (*clear_padding)(void* copy);
};

template <class T>
bool clear_padding([[maybe_unused]] void* copy) {
  static_assert(KernelArgument<T>, "a kernel's functor is trivially copyable and at most 4 KB");
  static_assert(alignof(T) <= storage_alignment);
  if constexpr (requires { T::has_raw_bytes; }) return false;
#if __has_builtin(__builtin_clear_padding)
  // After an array of structs that is longer than 64 bytes, g++ 12 clears the wrong bytes. Only
  // large functors have such arrays.
  if (sizeof(T) > 128) return false;
  __builtin_clear_padding(static_cast<T*>(copy));
  return true;
#else
  return std::has_unique_object_representations_v<T>;
#endif
}

using RunRange = void (*)(const void* functor, std::ptrdiff_t first, std::ptrdiff_t end,
                          std::ptrdiff_t step);
using RunThread = void (*)(const void* kernel, std::ptrdiff_t block, int thread, void* shared);

template <class Functor>
void run_range(const void* functor, std::ptrdiff_t first, std::ptrdiff_t end, std::ptrdiff_t step) {
  for (auto i = first; i != end; i += step) (*static_cast<const Functor*>(functor))(+i);
}

template <class Kernel>
void run_thread(const void* kernel, std::ptrdiff_t block, int thread, void* shared) {
  (*static_cast<const Kernel*>(kernel))(block, thread, shared);
}

struct Grid {
  std::ptrdiff_t blocks;
  int threads;
  std::size_t shared_bytes;
};

void queue_each(cudaStream_t stream, std::ptrdiff_t count, Argument functor, RunRange run);
void queue_blocks(cudaStream_t stream, Grid grid, Argument kernel, RunThread run);

const void* gather_in_warp(const void* value, std::size_t bytes);
[[noreturn]] void misaligned(std::size_t alignment);

}  // namespace detail

/// Returns the index of the running thread in its warp.
int lane();

/// Waits for the 32 threads of the warp, and returns an array of their values. The array lasts
/// until this thread's next call.
template <class T>
  requires std::is_trivially_copyable_v<T>
const T* gather_in_warp(const T& value) {
  return static_cast<const T*>(detail::gather_in_warp(&value, sizeof(T)));
}

/// Copies bytes as one of a GPU's wide loads or stores does, which faults at a misaligned address.
template <std::size_t Alignment>
void copy_aligned(void* to, const void* from, std::size_t bytes) {
  const auto both = reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from);
  if (both % Alignment != 0) detail::misaligned(Alignment);
  std::memcpy(to, from, bytes);
}

/// Returns the bits of the nearest float whose mantissa has only `kept_bits` bits.
std::uint32_t round_mantissa(float value, unsigned kept_bits);

/// Runs one instruction of the tensor cores, on this thread's registers and those of its warp.
void multiply_add(bool bfloat16, float* c, const std::uint32_t* a, const std::uint32_t* b);

/// Queues `functor(i)` for every i in [0, count), in no promised order. An error is left for
/// cudaGetLastError.
template <class Functor>
void launch_each(cudaStream_t stream, std::ptrdiff_t count, const Functor& functor) {
  detail::queue_each(stream, count, {&functor, sizeof functor, detail::clear_padding<Functor>},
                     detail::run_range<Functor>);
}

/// Queues `kernel(block, thread, shared)` for every thread of every block. An error is left for
/// cudaGetLastError.
template <class Kernel>
void launch_blocks(cudaStream_t stream, std::ptrdiff_t blocks, int threads,
                   std::size_t shared_bytes, const Kernel& kernel) {
  detail::queue_blocks(stream, {blocks, threads, shared_bytes},
                       {&kernel, sizeof kernel, detail::clear_padding<Kernel>},
                       detail::run_thread<Kernel>);
}

}  // namespace emulator
