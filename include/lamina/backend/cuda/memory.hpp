// The Cuda device: its memory and its queue.
#pragma once

#include <thrust/device_ptr.h>

#include <algorithm>
#include <cstddef>

#include "lamina/backend/cuda/runtime.hpp"
#include "lamina/backend/queue.hpp"

namespace lamina::inline LAMINA_ISA {

/// An NVIDIA GPU. Work on it is queued. Copying to or from the host and freeing memory wait. The
/// first use throws if there is no driver or no device.
struct Cuda {};

namespace detail {
namespace cuda {

// Page-locked host memory, which the GPU can copy from and to in the background.
struct Pinned {};

inline void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  if (bytes == 0) return;
  const RuntimeLock turn;
  check(cudaMemcpyAsync(to, from, bytes, kind, turn->stream), "cudaMemcpyAsync");
}

}  // namespace cuda

template <>
struct Memory<Cuda> {
  static void* allocate(std::size_t bytes) {
    const cuda::RuntimeLock turn;
    return cuda::allocate(bytes);
  }
  static void release(void* memory) {
    cuda::release_when_idle([=] { cudaFree(memory); });
  }
  static void zero(void* memory, std::size_t bytes) {
    if (bytes == 0) return;
    const cuda::RuntimeLock turn;
    cuda::check(cudaMemsetAsync(memory, 0, bytes, turn->stream), "cudaMemsetAsync");
  }
  static void copy(void* to, const void* from, std::size_t bytes) {
    cuda::copy(to, from, bytes, cudaMemcpyDeviceToDevice);
  }

  // It waits, since the caller may change the host's memory next, and that may be page-locked.
  static void upload(void* to, const void* host, std::size_t bytes) {
    const cuda::RuntimeLock turn;
    cuda::copy(to, host, bytes, cudaMemcpyHostToDevice);
    turn->wait();
  }

  static void download(void* host, const void* from, std::size_t bytes) {
    const cuda::RuntimeLock turn;
    cuda::copy(host, from, bytes, cudaMemcpyDeviceToHost);
    turn->wait();
  }

  template <class T>
  static thrust::device_ptr<T> iterator(T* element) {
    return thrust::device_ptr<T>(element);
  }
};

template <>
struct Memory<cuda::Pinned> {
  static void* allocate(std::size_t bytes) {
    const cuda::RuntimeLock turn;
    void* memory = nullptr;
    cuda::check(cudaMallocHost(&memory, bytes),
                text("page-locking ", bytes, " bytes of host memory"));
    return memory;
  }
  static void release(void* memory) {
    cuda::release_when_idle([=] { cudaFreeHost(memory); });
  }
};

template <>
struct Queue<Cuda> {
  Precision precision = Precision::full;
  Workspace workspace{};

  static Queue current(Precision allowed = {}) { return {.precision = allowed}; }

  static Index samples_at_once(std::size_t bytes) {
    constexpr std::size_t budget = std::size_t{512} << 20U;
    return (std::max)(static_cast<Index>(budget / (bytes + 1)), Index{1});
  }

  template <class Result>
  static Result fetch(const std::invocable<Result*> auto& work) {
    static_assert(sizeof(Result) <= cuda::result_bytes);
    const cuda::RuntimeLock turn;
    work(reinterpret_cast<Result*>(turn->result()));
    Result result{};
    Memory<Cuda>::download(&result, turn->result(), sizeof(Result));
    return result;
  }
};

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
