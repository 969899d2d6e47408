// Lists the kernels that the GPU runs, with their times, through NVIDIA's profiling library CUPTI.
#pragma once

#include <cuda_runtime_api.h>
#include <cupti.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iomanip>
#include <mutex>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>

namespace benchmarks {

class KernelList {
 public:
  // Returns what `work` runs on the GPU, as a JSON array of [start, nanoseconds, mangled name].
  static std::string of(const std::invocable auto& work) {
    check(cuptiActivityRegisterCallbacks(lend_buffer, read_buffer));
    for (const auto kind : kinds) check(cuptiActivityEnable(kind));
    work();
    cudaDeviceSynchronize();
    check(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    for (const auto kind : kinds) check(cuptiActivityDisable(kind));
    const std::lock_guard lock{mutex};
    const std::string found = std::exchange(entries, {}).str();
    return '[' + found.substr(found.empty() ? 0 : 1) + ']';
  }

 private:
  static constexpr CUpti_ActivityKind kinds[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                                 CUPTI_ACTIVITY_KIND_MEMSET,
                                                 CUPTI_ACTIVITY_KIND_MEMCPY};
  static constexpr std::size_t buffer_words = std::size_t{1} << 20U;
  // CUPTI calls `read_buffer` on a thread of its own.
  static inline std::mutex mutex;
  static inline std::ostringstream entries;

  static void check(CUptiResult status) {
    if (status != CUPTI_SUCCESS) throw std::runtime_error{"CUPTI error " + std::to_string(status)};
  }

  static void lend_buffer(std::uint8_t** buffer, std::size_t* bytes, std::size_t* most_records) {
    *buffer = reinterpret_cast<std::uint8_t*>(new std::uint64_t[buffer_words]);
    *bytes = buffer_words * sizeof(std::uint64_t);
    *most_records = 0;
  }

  static void add(const auto* activity, const char* name) {
    entries << ",[" << activity->start << ',' << activity->end - activity->start << ','
            << std::quoted(name) << ']';
  }

  // Later versions of these records only add members at the end.
  static void read_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                          std::size_t /*bytes*/, std::size_t used) {
    const std::lock_guard lock{mutex};
    CUpti_Activity* record = nullptr;
    while (cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
      if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
        add(reinterpret_cast<const CUpti_ActivityMemset4*>(record), "Memset");
      } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
        add(reinterpret_cast<const CUpti_ActivityMemcpy5*>(record), "Memcpy");
      } else if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
        const auto* kernel = reinterpret_cast<const CUpti_ActivityKernel9*>(record);
        add(kernel, kernel->name);
      }
    }
    delete[] reinterpret_cast<std::uint64_t*>(buffer);
  }
};

}  // namespace benchmarks
