// What tests can see and change in the CUDA emulator.
//
// The emulator defines the runtime and cuBLAS functions that Lamina calls. Work is queued, and runs
// only when the host waits for it. A broken rule that has a documented status returns that status.
// One that is undefined behaviour on a GPU prints "CUDA emulator: ..." and aborts.
//
// The environment describes the machine, and is read at every call:
//   LAMINA_EMULATOR_NO_DRIVER   if set, calls return cudaErrorInsufficientDriver
//   LAMINA_EMULATOR_NO_POOLS    if set, the devices say that they have no memory pools
//   LAMINA_EMULATOR_DEVICES     the number of devices; 1 by default
//   LAMINA_EMULATOR_STALLS      if set, cudaEventQuery never reports that work has finished
//   CUDA_VISIBLE_DEVICES        indices of devices, read up to the first invalid one
//
// The first call registers an exit handler, after which calls return cudaErrorCudartUnloading.
#pragma once

#include <cublas_v2.h>

#include <cstddef>
#include <optional>
#include <string_view>

namespace emulator {

/// Calls that succeeded since the last reset_counters(). Launches, copies and products count when
/// they are queued; those that a graph captures or replays do not.
struct Counters {
  /// Calls of cudaMalloc, and allocations for which a pool had to grow.
  std::size_t device_allocations = 0;
  std::size_t device_frees = 0;
  std::size_t pool_allocations = 0;
  std::size_t pool_frees = 0;
  std::size_t pinned_allocations = 0;
  std::size_t pinned_frees = 0;

  std::size_t stream_synchronizations = 0;
  std::size_t device_synchronizations = 0;
  std::size_t event_synchronizations = 0;

  std::size_t launches = 0;  ///< kernels, memsets and products
  std::size_t graph_instantiations = 0;
  std::size_t graph_launches = 0;
  std::size_t graph_nodes =
      0;  ///< the kernels, copies and products of the graphs that were launched
  std::size_t executable_graph_frees = 0;

  std::size_t pinned_uploads = 0;
  std::size_t pageable_uploads = 0;
  std::size_t pinned_downloads = 0;
  std::size_t pageable_downloads = 0;
  std::size_t device_copies = 0;

  /// These two include captured products. Without a workspace cuBLAS allocates its own.
  std::size_t gemms_without_workspace = 0;
  std::optional<cublasComputeType_t> last_compute_type{};
  std::optional<cudaDataType> last_operand_type{};
};

Counters counters();
void reset_counters();

/// Which of the orders that streams and events allow is taken when the host waits.
enum class Schedule {
  only_needed,  ///< nothing runs unless the wait depends on it, so a late producer shows
  others_first  ///< other streams run as far ahead as they may, so an early overwrite shows
};

/// Returns the schedule that was in force. The first is Schedule::only_needed.
Schedule set_schedule(Schedule schedule);

/// Runs all queued work and trims the pools. Then it resizes the current device so that `bytes` are
/// free, and returns how many were.
std::size_t set_free_memory(std::size_t bytes);

/// Makes the `nth` next call fail, counting from 1. Launches count; cudaGetLastError and the
/// functions that name a status do not. cudaMalloc and cudaMallocHost report
/// cudaErrorMemoryAllocation, another runtime call cudaErrorUnknown, and cuBLAS
/// CUBLAS_STATUS_EXECUTION_FAILED.
void fail_call(std::size_t nth);

/// The same among the calls of one function, such as "cudaMalloc", "cublasCreate" or "launch_each".
void fail_call(std::string_view function, std::size_t nth = 1);

/// Withdraws the failure asked for. Returns true if it had not happened yet.
bool cancel_failure();

/// Runs all queued work, and lets the host read and write device memory while it lives. Thrust's
/// host system needs this to work on a device_ptr. Like any wait, it invalidates a capture.
class HostAccess {
 public:
  HostAccess();
  HostAccess(const HostAccess&) = delete;
  HostAccess& operator=(const HostAccess&) = delete;
  ~HostAccess();
};

}  // namespace emulator
