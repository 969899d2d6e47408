// What every operation is given: a device's queue, with its scratch memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lamina/core/device.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA::detail {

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

// How far a device may round the factors of a product of floats.
enum class Precision : std::uint8_t { full, tf32, bf16 };

// Where a device's work runs, with a `workspace`. It is passed by value, so what a callee takes
// from the workspace is free again when it returns. Each device supplies:
//   current(precision)      the queue that the user's settings ask for
//   samples_at_once(bytes)  how many samples of this size to predict together
//   fetch<R>(work)          calls work(R*) with room on the device, and returns what it left there
template <concepts::Device D>
struct Queue;

}  // namespace lamina::inline LAMINA_ISA::detail
