// The life of the runtime: devices, the last error, planted failures and exit.
#include "support/cuda/runtime.hpp"

#include <charconv>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "support/cuda/blocks.hpp"
#include "support/cuda/memory.hpp"

namespace emulator::detail {
namespace {

struct PlannedFailure {
  std::string function;  // any, if empty
  std::size_t calls_left = 0;
};

bool exiting = false;
thread_local int chosen_device = 0;
thread_local cudaError_t last_error = cudaSuccess;

int device_count() {
  int installed = 1;
  if (const char* text = std::getenv("LAMINA_EMULATOR_DEVICES")) installed = std::atoi(text);
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return installed;

  int count = 0;
  for (std::string_view rest = visible; count < installed;) {
    const std::string_view item = rest.substr(0, rest.find(','));
    int index = -1;
    std::from_chars(item.data(), item.data() + item.size(), index);
    if (index < 0 || index >= installed) break;
    ++count;
    if (item.size() == rest.size()) break;
    rest.remove_prefix(item.size() + 1);
  }
  return count;
}

bool fails_now(std::string_view function) {
  auto& plan = global<PlannedFailure>();
  const bool counts = plan.calls_left > 0 && (plan.function.empty() || plan.function == function);
  return counts && --plan.calls_left == 0;
}

}  // namespace

void fault(const char* format, ...) {
  std::fputs("CUDA emulator: ", stderr);
  std::va_list arguments;
  va_start(arguments, format);
  std::vfprintf(stderr, format, arguments);
  va_end(arguments);
  std::fputc('\n', stderr);
  std::abort();
}

std::unique_lock<std::mutex> lock() {
  if (Running::on_this_thread()) fault("a kernel called the host's API");
  return std::unique_lock{global<std::mutex>()};
}

int current_device() { return chosen_device; }

cudaError_t enter(std::string_view function) {
  // Static objects made before the first call are destroyed after this handler has run.
  [[maybe_unused]] static const int registered = std::atexit([] {
    const std::scoped_lock guard{global<std::mutex>()};
    exiting = true;
  });
  if (exiting) return cudaErrorCudartUnloading;
  if (std::getenv("LAMINA_EMULATOR_NO_DRIVER")) return cudaErrorInsufficientDriver;
  if (device_count() <= 0) return cudaErrorNoDevice;
  if (!fails_now(function)) return cudaSuccess;
  const bool allocates = function == "cudaMalloc" || function == "cudaMallocHost";
  return allocates ? cudaErrorMemoryAllocation : cudaErrorUnknown;
}

cudaError_t leave(cudaError_t status) {
  if (status != cudaSuccess) last_error = status;
  return status;
}

}  // namespace emulator::detail

using namespace emulator::detail;

emulator::Counters emulator::counters() {
  const auto guard = lock();
  return global<Counters>();
}

void emulator::reset_counters() {
  const auto guard = lock();
  global<Counters>() = {};
}

void emulator::fail_call(std::size_t nth) { fail_call("", nth); }

void emulator::fail_call(std::string_view function, std::size_t nth) {
  const auto guard = lock();
  global<PlannedFailure>() = {std::string{function}, nth};
}

bool emulator::cancel_failure() {
  const auto guard = lock();
  return std::exchange(global<PlannedFailure>().calls_left, 0) > 0;
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaGetDeviceCount(int* count) {
  return call(__func__, [&] {
    if (count == nullptr) return cudaErrorInvalidValue;
    *count = device_count();
    return cudaSuccess;
  });
}

cudaError_t cudaGetDevice(int* device) {
  return call(__func__, [&] {
    if (device == nullptr) return cudaErrorInvalidValue;
    *device = chosen_device;
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int device) {
  return call(__func__, [&] {
    if (value == nullptr) return cudaErrorInvalidValue;
    if (device < 0 || device >= device_count()) return cudaErrorInvalidDevice;
    if (attr == cudaDevAttrMemoryPoolsSupported) {
      *value = std::getenv("LAMINA_EMULATOR_NO_POOLS") == nullptr ? 1 : 0;
      return cudaSuccess;
    }
    if (attr != cudaDevAttrMaxSharedMemoryPerBlockOptin)
      fault("attribute %d is not emulated", attr);
    *value = static_cast<int>(max_shared_bytes);
    return cudaSuccess;
  });
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaDeviceGetPCIBusId(char* address, int length, int device) {
  return call(__func__, [&] {
    if (address == nullptr || length < 13) return cudaErrorInvalidValue;
    if (device < 0 || device >= device_count()) return cudaErrorInvalidDevice;
    std::snprintf(address, static_cast<std::size_t>(length), "0000:%02X:00.0", device);
    return cudaSuccess;
  });
}

cudaError_t cudaSetDevice(int device) {
  return call(__func__, [&] {
    if (device < 0 || device >= device_count()) return cudaErrorInvalidDevice;
    chosen_device = device;
    return cudaSuccess;
  });
}
