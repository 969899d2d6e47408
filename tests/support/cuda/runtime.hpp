// What every emulated call shares: the lock, the checks on entry, and the two ways to report.
#pragma once

#include <cuda_runtime_api.h>

#include <bit>
#include <cstdint>
#include <map>
#include <mutex>
#include <string_view>
#include <utility>

#include "support/cuda/emulator.hpp"

namespace emulator::detail {

/// The one T, made at first use and never destroyed, so that static objects may call in.
template <class T>
T& global() {
  static T& object = *new T{};
  return object;
}

/// Reports what would be undefined behaviour on a GPU, and aborts.
[[noreturn, gnu::format(printf, 1, 2)]] void fault(const char* format, ...);

/// Guards all of the emulator's state. Work runs under it too.
std::unique_lock<std::mutex> lock();

int current_device();

/// The status that a call returns before it reads its arguments: the process is exiting, there is
/// no driver or no device, or a test asked for a failure.
cudaError_t enter(std::string_view function);

/// Keeps a failure for cudaGetLastError, and returns it.
cudaError_t leave(cudaError_t status);

/// Runs the body of a runtime function.
template <class Body>
cudaError_t call(std::string_view function, Body body) {
  const auto guard = lock();
  const cudaError_t status = enter(function);
  return leave(status == cudaSuccess ? body() : status);
}

/// The live objects of one kind. No handle is given out twice, so a stale one is always noticed.
template <class Handle, class Object>
class Handles {
 public:
  Handle add(Object object) {
    last_ += 16;  // the handles 0, 1 and 2 name the default streams
    return objects_.emplace(std::bit_cast<Handle>(last_), std::move(object)).first->first;
  }

  Object* find(Handle handle) {
    const auto found = objects_.find(handle);
    return found == objects_.end() ? nullptr : &found->second;
  }

  bool remove(Handle handle) { return objects_.erase(handle) != 0; }

 private:
  std::map<Handle, Object> objects_;
  std::uintptr_t last_ = 0;
};

}  // namespace emulator::detail
