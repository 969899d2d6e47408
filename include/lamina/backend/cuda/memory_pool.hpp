// Defines the pool from which all of Lamina's GPU memory comes.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "lamina/core/error.hpp"
#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Throws an `Error` that names `call`, unless the status is success.
inline void check(cudaError_t status, std::string_view call) {
  if (status == cudaSuccess) return;
  // This clears the error, so that the next kernel launch does not report it again.
  cudaGetLastError();
  fail(call, " failed: ", cudaGetErrorString(status), " (", cudaGetErrorName(status), ")");
}

// Allocates and frees GPU memory in the order of one stream, so that neither waits for the GPU.
// Freed memory stays in the pool, and the work that is queued next may use it at once. Any other
// stream must wait for this one before it uses new memory, and be waited for before that is freed.
class MemoryPool {
 public:
  void start(int device, cudaStream_t stream) {
    stream_ = stream;
    int supported = 0;
    check(cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, device),
          "cudaDeviceGetAttribute");
    // Some virtual GPUs have no pools. They use cudaMalloc, and wait in every cudaFree.
    if (supported == 0) return;
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device;
    if (pool_ == nullptr) check(cudaMemPoolCreate(&pool_, &properties), "cudaMemPoolCreate");
    // By default a pool gives up its free memory whenever the host waits for the GPU.
    std::uint64_t kept = ~std::uint64_t{0};
    check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept),
          "cudaMemPoolSetAttribute");
  }

  // Throws if the GPU has too little memory.
  void* allocate(std::size_t bytes) const {
    if (void* memory = try_to_allocate(bytes)) return memory;
    // The pool cannot join pieces that queued work has yet to free.
    trim();
    if (void* memory = try_to_allocate(bytes)) return memory;
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    fail("out of GPU memory: cannot allocate ", bytes, " bytes, with ", free, " of ", total,
         " free");
  }

  // Destructors call this, so it leaves any error for the next CUDA call to report.
  void release(void* memory) const {
    if (pool_ != nullptr) {
      cudaFreeAsync(memory, stream_);
    } else if (cudaStreamSynchronize(stream_) == cudaSuccess) {
      cudaFree(memory);
    }
  }

  // Waits for the GPU, and gives all the free memory back to the driver.
  void trim() const {
    check(cudaStreamSynchronize(stream_), "waiting for the GPU");
    if (pool_ != nullptr) check(cudaMemPoolTrimTo(pool_, 0), "cudaMemPoolTrimTo");
  }

 private:
  void* try_to_allocate(std::size_t bytes) const {
    void* memory = nullptr;
    const cudaError_t status = pool_ != nullptr
                                   ? cudaMallocFromPoolAsync(&memory, bytes, pool_, stream_)
                                   : cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      return nullptr;
    }
    check(status, "allocating GPU memory");
    return memory;
  }

  cudaMemPool_t pool_ = nullptr;
  cudaStream_t stream_ = nullptr;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
