// Defines the `Cuda` device tag, with its specialisations of `Memory`, which allocates and copies,
// and of `Queue`, which every backend operation takes as its first argument.
#pragma once

#include <thrust/device_ptr.h>

#include <algorithm>
#include <cstddef>

#include "lamina/backend/cuda/runtime.hpp"
#include "lamina/backend/queue.hpp"

namespace lamina::inline LAMINA_ISA {

/// An NVIDIA GPU. Work on it is queued and runs asynchronously, but copying to or from the host
/// waits for it. The first use throws if there is no driver or no GPU.
struct Cuda {};

namespace detail {

struct Geometry;

namespace cuda {

struct ConvolutionPasses;

// A device tag for pinned (page-locked) host memory, which the GPU can copy in the background.
struct Pinned {};

// Queues a copy, and does not wait for it.
inline void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  if (bytes == 0) return;
  const RuntimeLock runtime;
  check(cudaMemcpyAsync(to, from, bytes, kind, runtime->stream), "cudaMemcpyAsync");
}

}  // namespace cuda

template <>
struct Memory<Cuda> {
  static void* allocate(std::size_t bytes) {
    const cuda::RuntimeLock runtime;
    if (runtime->is_capturing()) fail("cannot allocate GPU memory while a CUDA graph is captured");
    return runtime->pool.allocate(bytes);
  }
  static void release(void* memory) {
    cuda::release_unless_exiting([=] { cuda::Runtime::instance().pool.release(memory); });
  }
  static void zero(void* memory, std::size_t bytes) {
    if (bytes == 0) return;
    const cuda::RuntimeLock runtime;
    if (runtime->is_capturing()) {
      runtime->captured_transfer(memory, nullptr, bytes);
    } else {
      cuda::check(cudaMemsetAsync(memory, 0, bytes, runtime->stream), "cudaMemsetAsync");
    }
  }
  static void copy(void* to, const void* from, std::size_t bytes) {
    if (bytes == 0) return;
    const cuda::RuntimeLock runtime;
    if (runtime->is_capturing()) {
      runtime->captured_transfer(to, from, bytes);
    } else {
      cuda::copy(to, from, bytes, cudaMemcpyDeviceToDevice);
    }
  }

  // This waits for the copy, because the source may be pinned memory, which would otherwise be read
  // after the caller had changed it.
  static void upload(void* to, const void* host, std::size_t bytes) {
    const cuda::RuntimeLock runtime;
    cuda::copy(to, host, bytes, cudaMemcpyHostToDevice);
    runtime->wait();
  }

  static void download(void* host, const void* from, std::size_t bytes) {
    const cuda::RuntimeLock runtime;
    cuda::copy(host, from, bytes, cudaMemcpyDeviceToHost);
    runtime->wait();
  }

  template <class T>
  static thrust::device_ptr<T> iterator(T* element) {
    return thrust::device_ptr<T>(element);
  }
};

template <>
struct Memory<cuda::Pinned> {
  static void* allocate(std::size_t bytes) {
    const cuda::RuntimeLock runtime;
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
  // If this is set, it gives the kernels with which a convolution uses the tensor cores.
  cuda::ConvolutionPasses (*tensor_core_passes)(const Geometry&) = nullptr;

  static Queue current(Precision allowed = {}) { return {.precision = allowed}; }

  // Returns how many samples to predict together if each needs `bytes` of memory.
  static Index samples_at_once(std::size_t bytes) {
    constexpr std::size_t budget = std::size_t{512} << 20U;
    return (std::max)(static_cast<Index>(budget / (bytes + 1)), Index{1});
  }

  // Calls `work` with a pointer to device memory, waits, and returns the value that was written
  // there.
  template <class Result>
  static Result fetch(const std::invocable<Result*> auto& work) {
    static_assert(sizeof(Result) <= cuda::result_bytes);
    const cuda::RuntimeLock runtime;
    work(reinterpret_cast<Result*>(runtime->result()));
    Result result{};
    Memory<Cuda>::download(&result, runtime->result(), sizeof(Result));
    return result;
  }
};

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
