#pragma once

#include <cstddef>

#include "lamina/core/device.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::detail {

// Hands out pieces of a device's scratch memory. One with no memory only counts, so the code that
// carves a workspace is also the code that measures it.
class Workspace {
 public:
  Workspace() = default;
  explicit Workspace(std::byte* memory) : memory_(memory) {}

  template <class T>
  T* take(Index count) {
    void* piece = memory_ == nullptr ? nullptr : memory_ + used_;
    used_ += aligned(sizeof(T) * to_size(count));
    return static_cast<T*>(piece);
  }

  std::size_t used() const { return used_; }

 private:
  std::byte* memory_ = nullptr;
  std::size_t used_ = 0;
};

// Where a device's work runs: threads or a stream, and a `workspace`. It is passed by value, so
// what a callee takes from the workspace is free again when it returns. Each device supplies
// `current()`, the queue that the user's settings ask for, and `serial()`, which never locks.
template <concepts::Device D>
struct Queue;

}  // namespace lamina::detail
