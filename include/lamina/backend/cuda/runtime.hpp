// Holds the CUDA state that the whole process shares: its GPU, streams, memory pool, cuBLAS handle
// and scratch memory.
//
// A process uses one GPU. All work is queued on one main stream while holding a `RuntimeLock`, so
// the work of all threads runs in a single order. A side stream uploads batches and captures CUDA
// graphs.
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <concepts>
#include <cstddef>
#include <cstdlib>
#include <mutex>
#include <string_view>

#include "lamina/backend/cuda/memory_pool.hpp"
#include "lamina/core/device.hpp"
#include "lamina/core/error.hpp"
#include "lamina/core/platform/process_state.hpp"
#include "lamina/core/platform/shared_library.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::cuda {

// Throws an `Error` that names `call`, unless cuBLAS reports success.
inline void check(cublasStatus_t status, std::string_view call) {
  if (status != CUBLAS_STATUS_SUCCESS) fail(call, " failed: ", cublasGetStatusString(status));
}

// Throws unless there is a GPU with this index.
inline void check_device(int device) {
  // cudaGetDeviceCount does not write the count if there is no driver.
  int count = 0;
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

// `blas_workspace_bytes` is the cuBLAS workspace that NVIDIA recommends for Hopper, the largest of
// any architecture.
inline constexpr std::size_t blas_workspace_bytes = std::size_t{32} << 20U;
inline constexpr std::size_t scratch_bytes = std::size_t{1} << 20U;
inline constexpr std::size_t result_bytes = 256;
inline constexpr std::size_t counter_count = std::size_t{1} << 14U;

// Holds the process's CUDA state, and is accessed through a `RuntimeLock`. The one instance is
// shared by all the shared libraries that use Lamina, so changing these members needs a new version
// of the `lamina_process` namespace (core/platform/process_state.hpp).
struct Runtime {
  std::recursive_mutex mutex;
  int device = 0;
  // `chosen` is true once `set_cuda_device` has been called.
  bool chosen = false;
  bool started = false;
  // The thread that holds the mutex has this many `RuntimeLock`s.
  int locks = 0;
  // Once the process is exiting, CUDA may have shut down, and calling it is undefined behaviour.
  bool exiting = false;
  // The main stream synchronises with the default stream, which keeps a user's own kernels in order
  // with Lamina's.
  cudaStream_t main = nullptr;
  // The side stream uploads batches and captures graphs.
  cudaStream_t side = nullptr;
  // New work is queued here. It is the main stream, except while a graph is being captured.
  cudaStream_t stream = nullptr;
  // A graph copies and zeroes memory with this kernel (see transfers.hpp).
  void (*captured_transfer)(void* to, const void* from, std::size_t bytes) = nullptr;
  cublasHandle_t blas = nullptr;
  // `blas_on_stream` says whether the cuBLAS handle is bound to `stream`, which a failed call can
  // leave untrue.
  bool blas_on_stream = false;
  // A block of a kernel can have at most this much shared memory on this GPU.
  std::size_t most_shared_bytes = 0;
  MemoryPool pool;
  std::byte* memory = nullptr;

  // These regions of `memory` serve all operations. The stream runs one kernel at a time, so
  // whoever holds the lock may use them.
  std::byte* blas_workspace() const { return memory; }
  std::byte* partial_sums() const { return memory + blas_workspace_bytes; }
  std::byte* scratch() const { return partial_sums() + scratch_bytes; }
  std::byte* result() const { return scratch() + scratch_bytes; }
  // The counters are for `is_last_block`, and are zero between kernels.
  unsigned* counters() const { return reinterpret_cast<unsigned*>(result() + result_bytes); }

  // Returns the process's runtime. It is never destroyed, so that a model at namespace scope can
  // outlive main().
  static Runtime& instance() {
    if (lamina_process::cuda_runtime == nullptr) {
      auto* const made = new Runtime;
      void* none = nullptr;
      if (!lamina_process::cuda_runtime.compare_exchange_strong(none, made)) delete made;
    }
    return *static_cast<Runtime*>(lamina_process::cuda_runtime.load());
  }

  // Creates the streams, the cuBLAS handle and the scratch memory. If it throws, a later call
  // continues from where it stopped.
  void start() {
    check_device(device);
    check(cudaSetDevice(device), "cudaSetDevice");
    if (main == nullptr)
      check(cudaStreamCreateWithFlags(&main, cudaStreamDefault), "cudaStreamCreate");
    if (side == nullptr)
      check(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking), "cudaStreamCreate");
    if (blas == nullptr) check(cublasCreate(&blas), "cublasCreate");
    int shared_bytes = 0;
    check(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
          "cudaDeviceGetAttribute");
    most_shared_bytes = static_cast<std::size_t>(shared_bytes);
    constexpr std::size_t counter_bytes = counter_count * sizeof(unsigned);
    pool.start(device, main);
    if (memory == nullptr) {
      memory = static_cast<std::byte*>(
          pool.allocate(blas_workspace_bytes + 2 * scratch_bytes + result_bytes + counter_bytes));
    }
    check(cudaMemsetAsync(counters(), 0, counter_bytes, main), "cudaMemsetAsync");
    use_stream(main);
    // If this code is in a shared library, dlclose would otherwise run the exit handler early.
    keep_loaded(note_exit);
    // CUDA has already registered its own exit handlers, so this one will run before them.
    if (std::atexit(note_exit) != 0) fail("cannot register an exit handler");
    started = true;
  }

  static void note_exit() {
    const std::lock_guard lock{instance().mutex};
    instance().exiting = true;
  }

  // Makes `target` the stream on which both kernels and cuBLAS calls are queued.
  void use_stream(cudaStream_t target) {
    stream = target;
    blas_on_stream = false;
    // The workspace must be set second, because cublasSetStream resets it.
    check(cublasSetStream(blas, target), "cublasSetStream");
    check(cublasSetWorkspace(blas, blas_workspace(), blas_workspace_bytes), "cublasSetWorkspace");
    blas_on_stream = true;
  }

  bool is_capturing() const { return stream == side; }

  // Blocks the host until all the queued work has finished.
  void wait() const { check(cudaStreamSynchronize(stream), "waiting for the GPU"); }
};

// Gives this thread exclusive access to the runtime, and initialises CUDA on first use. A thread
// may hold several of these locks at once.
class RuntimeLock {
 public:
  RuntimeLock() : runtime_(&Runtime::instance()), lock_(runtime_->mutex) {
    if (!runtime_->started) runtime_->start();
    // CUDA keeps a current device for each thread, so the outermost lock sets it.
    if (runtime_->locks == 0) check(cudaSetDevice(runtime_->device), "cudaSetDevice");
    if (!runtime_->blas_on_stream) runtime_->use_stream(runtime_->stream);
    ++runtime_->locks;
  }
  RuntimeLock(const RuntimeLock&) = delete;
  RuntimeLock& operator=(const RuntimeLock&) = delete;
  ~RuntimeLock() { --runtime_->locks; }

  Runtime* operator->() const { return runtime_; }

 private:
  Runtime* runtime_;
  std::lock_guard<std::recursive_mutex> lock_;
};

// Calls `release` to free a CUDA resource, unless the process is exiting. It is meant for
// destructors, so it ignores errors, which the next CUDA call will report.
void release_unless_exiting(const std::invocable auto& release) {
  Runtime& runtime = Runtime::instance();
  const std::lock_guard lock{runtime.mutex};
  // Without cudaSetDevice, a thread that has not used CUDA would create a context on GPU 0.
  if (!runtime.exiting && cudaSetDevice(runtime.device) == cudaSuccess) release();
}

// Works like `release_unless_exiting`, but first waits until no queued work can be using the
// resource.
void release_when_idle(const std::invocable auto& release) {
  release_unless_exiting([&] {
    const Runtime& runtime = Runtime::instance();
    if (cudaStreamSynchronize(runtime.main) != cudaSuccess) return;
    if (cudaStreamSynchronize(runtime.side) == cudaSuccess) release();
  });
}

}  // namespace detail::cuda

/// Returns the number of GPUs that `CUDA_VISIBLE_DEVICES` makes visible, or 0 if there is no
/// driver.
inline int cuda_device_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

/// Selects the visible GPU that the whole process uses. The default is 0. Throws if there is no
/// such GPU, or if a different one is already in use.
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

/// Waits for the GPU, and returns the memory that Lamina has freed but keeps for reuse, so that
/// other processes can have it. It is like `torch.cuda.empty_cache`.
inline void empty_cuda_cache() {
  detail::cuda::Runtime& runtime = detail::cuda::Runtime::instance();
  const std::lock_guard lock{runtime.mutex};
  if (!runtime.started || runtime.exiting) return;
  const detail::cuda::RuntimeLock locked;
  locked->pool.trim();
}

namespace detail {

// Selects a GPU for an MPI rank from its index on its host, unless the user has selected one. If
// the host has more ranks than GPUs, the ranks share them in rotation.
inline void take_gpu(int local_rank) {
  const int count = cuda_device_count();
  if (count == 0 || cuda::Runtime::instance().chosen) return;
  if (cuda::Runtime::instance().main != nullptr && local_rank % count != 0) {
    fail("MpiWorld must come before the first tensor or model on a GPU, to choose this rank's");
  }
  set_cuda_device(local_rank % count);
}

}  // namespace detail

}  // namespace lamina::inline LAMINA_ISA
