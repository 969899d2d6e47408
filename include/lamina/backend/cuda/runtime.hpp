// The process's one GPU, with the one stream that all work runs on.
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <concepts>
#include <cstddef>
#include <cstdlib>
#include <mutex>
#include <string_view>

#include "lamina/core/device.hpp"
#include "lamina/core/error.hpp"
#include "lamina/core/platform/process_state.hpp"
#include "lamina/core/platform/shared_library.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::cuda {

inline void check(cudaError_t status, std::string_view call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next launch is not blamed
  fail(call, " failed: ", cudaGetErrorString(status), " (", cudaGetErrorName(status), ")");
}

inline void check(cublasStatus_t status, std::string_view call) {
  if (status != CUBLAS_STATUS_SUCCESS) fail(call, " failed: ", cublasGetStatusString(status));
}

inline void* allocate(std::size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    fail("out of GPU memory: cannot allocate ", bytes, " bytes, with ", free, " of ", total,
         " free");
  }
  check(status, "cudaMalloc");
  return memory;
}

// Throws unless there is a GPU of this number.
inline void check_device(int device) {
  int count = 0;  // with no driver it is not written
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess) cudaGetLastError();
  if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary) {
    fail("there is no NVIDIA driver, or it is too old for CUDA ", CUDART_VERSION / 1000);
  }
  if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0)) {
    fail("there is no CUDA device, or CUDA_VISIBLE_DEVICES hides them all");
  }
  check(status, "cudaGetDeviceCount");
  if (device < 0 || device >= count) {
    fail("there is no CUDA device ", device, ": the visible ones are 0 to ", count - 1);
  }
}

// What NVIDIA recommends for Hopper, the most of any architecture.
inline constexpr std::size_t blas_workspace_bytes = std::size_t{32} << 20U;
inline constexpr std::size_t scratch_bytes = std::size_t{1} << 20U;
inline constexpr std::size_t result_bytes = 256;

// Libraries share this, so a change to its members needs a new version of lamina_process.
struct Runtime {
  std::recursive_mutex mutex;
  int device = 0;
  bool chosen = false;  // by the user
  bool started = false;
  bool exiting = false;  // then CUDA may be gone, and to call it is undefined
  // It blocks against the default stream, which keeps users' own kernels in order with ours.
  cudaStream_t main = nullptr;
  cudaStream_t side = nullptr;    // for uploads and for recording
  cudaStream_t stream = nullptr;  // where work goes: the main stream, unless it is being recorded
  cublasHandle_t blas = nullptr;
  bool blas_follows = false;  // whether it is on `stream`, which a failed call can leave untrue
  std::byte* memory = nullptr;

  // The stream runs one thing at a time, so whoever holds the lock may use these.
  std::byte* blas_workspace() const { return memory; }
  std::byte* partial_sums() const { return memory + blas_workspace_bytes; }
  std::byte* scratch() const { return partial_sums() + scratch_bytes; }
  std::byte* result() const { return scratch() + scratch_bytes; }

  // It is never destroyed, so a model at namespace scope can outlive main().
  static Runtime& instance() {
    if (lamina_process::cuda_runtime == nullptr) {
      auto* const made = new Runtime;
      void* none = nullptr;
      if (!lamina_process::cuda_runtime.compare_exchange_strong(none, made)) delete made;
    }
    return *static_cast<Runtime*>(lamina_process::cuda_runtime.load());
  }

  // After a failure, another call goes on from where this one stopped.
  void start() {
    check_device(device);
    check(cudaSetDevice(device), "cudaSetDevice");
    if (main == nullptr)
      check(cudaStreamCreateWithFlags(&main, cudaStreamDefault), "cudaStreamCreate");
    if (side == nullptr)
      check(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking), "cudaStreamCreate");
    if (blas == nullptr) check(cublasCreate(&blas), "cublasCreate");
    if (memory == nullptr) {
      memory = static_cast<std::byte*>(
          allocate(blas_workspace_bytes + 2 * scratch_bytes + result_bytes));
    }
    direct_to(main);
    keep_loaded(note_exit);  // or dlclose would call it
    // CUDA has registered its own handlers by now, so this one runs before them.
    if (std::atexit(note_exit) != 0) fail("cannot register an exit handler");
    started = true;
  }

  static void note_exit() {
    const std::lock_guard lock{instance().mutex};
    instance().exiting = true;
  }

  void direct_to(cudaStream_t target) {
    stream = target;
    blas_follows = false;
    // In this order, because a new stream resets the workspace.
    check(cublasSetStream(blas, target), "cublasSetStream");
    check(cublasSetWorkspace(blas, blas_workspace(), blas_workspace_bytes), "cublasSetWorkspace");
    blas_follows = true;
  }

  void wait() const { check(cudaStreamSynchronize(stream), "waiting for the GPU"); }
};

// This thread's turn with the GPU. Turns may nest.
class RuntimeLock {
 public:
  RuntimeLock() : runtime_(&Runtime::instance()), lock_(runtime_->mutex) {
    if (!runtime_->started) runtime_->start();
    // The current device belongs to the thread.
    check(cudaSetDevice(runtime_->device), "cudaSetDevice");
    if (!runtime_->blas_follows) runtime_->direct_to(runtime_->stream);
  }

  Runtime* operator->() const { return runtime_; }

 private:
  Runtime* runtime_;
  std::lock_guard<std::recursive_mutex> lock_;
};

// For destructors. It ignores errors, which show in the next call.
void release_unless_exiting(const std::invocable auto& release) {
  Runtime& runtime = Runtime::instance();
  const std::lock_guard lock{runtime.mutex};
  // A thread that has not chosen a device would make a context on the first.
  if (!runtime.exiting && cudaSetDevice(runtime.device) == cudaSuccess) release();
}

// The same once no queued work can be using what `release` frees.
void release_when_idle(const std::invocable auto& release) {
  release_unless_exiting([&] {
    const Runtime& runtime = Runtime::instance();
    if (cudaStreamSynchronize(runtime.main) != cudaSuccess) return;
    if (cudaStreamSynchronize(runtime.side) == cudaSuccess) release();
  });
}

}  // namespace detail::cuda

/// The number of GPUs that `CUDA_VISIBLE_DEVICES` leaves, which is 0 if there is no driver.
inline int cuda_device_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

/// Chooses which of those GPUs the whole process uses; the default is 0. Throws if there is no such
/// GPU, or if another is in use already.
inline void set_cuda_device(int device) {
  detail::cuda::Runtime& runtime = detail::cuda::Runtime::instance();
  const std::lock_guard lock{runtime.mutex};
  detail::cuda::check_device(device);
  if (runtime.main != nullptr && device != runtime.device) {
    detail::fail("set_cuda_device must come before the first tensor or model on a GPU, but device ",
                 runtime.device, " is in use");
  }
  runtime.device = device;
  runtime.chosen = true;
}

namespace detail {

// Gives the processes of one host a GPU each, or shares them out if there are too few.
inline void take_gpu(int place_on_host) {
  const int count = cuda_device_count();
  if (count == 0 || cuda::Runtime::instance().chosen) return;
  if (cuda::Runtime::instance().main != nullptr && place_on_host % count != 0) {
    fail("MpiWorld must come before the first tensor or model on a GPU, to choose this rank's");
  }
  set_cuda_device(place_on_host % count);
}

}  // namespace detail

}  // namespace lamina::inline LAMINA_ISA
