// Defines `Queue`, the first argument of every backend operation. It says how the device should run
// the work, and carries the `Workspace` from which the operation takes its scratch memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lamina/core/device.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A bump allocator over a device's scratch memory. A workspace without memory returns null pointers
// and only counts bytes, so the same code can both measure a workspace and divide it up.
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

// How far a device may round the float inputs of a GEMM or a convolution.
enum class Precision : std::uint8_t { full, tf32, bf16 };

// Each device specialises this with its settings, such as the CPU's thread count, and a `workspace`
// member. A queue is passed by value, so whatever a function takes from the workspace is free again
// when it returns. Each specialisation also has these static functions:
// - current(precision) returns the queue that the user's settings ask for.
// - samples_at_once(bytes) returns how many samples to predict together, if each needs that much
//   memory.
// - fetch<R>(work) calls work(R*) with a pointer to device memory, and returns to the host the
//   value that was written there.
template <concepts::Device D>
struct Queue;

}  // namespace lamina::inline LAMINA_ISA::detail
