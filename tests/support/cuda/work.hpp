// A unit of queued work: a kernel, a copy, a product or a whole graph.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <utility>
#include <vector>

#include "support/cuda/launch.hpp"
#include "support/cuda/runtime.hpp"

namespace emulator::detail {

/// Bypasses operator new, so that a test that counts a step's allocations does not count ours.
template <class T>
struct Uncounted {
  using value_type = T;

  Uncounted() = default;
  template <class Other>
  Uncounted(const Uncounted<Other>&) {}

  T* allocate(std::size_t count) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
    const std::size_t units = count * sizeof(T) / storage_alignment + 1;
    void* memory = std::aligned_alloc(storage_alignment, units * storage_alignment);
    if (memory == nullptr) fault("the host is out of memory");
    return static_cast<T*>(memory);
  }
  void deallocate(T* memory, std::size_t) { std::free(static_cast<void*>(memory)); }

  bool operator==(const Uncounted&) const = default;
};

template <class T>
using List = std::vector<T, Uncounted<T>>;

inline List<std::byte> copy_bytes(const void* source, std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(source);
  return {first, first + bytes};
}

/// Like std::function<void()>, but copies share the closure, as the replays of a graph do.
class Work {
 public:
  Work() = default;

  template <class Closure>
  static Work from(Closure closure) {
    Work work;
    work.closure_ = std::allocate_shared<Closure>(Uncounted<Closure>{}, std::move(closure));
    work.run_ = [](void* stored) { (*static_cast<Closure*>(stored))(); };
    return work;
  }

  bool exists() const { return run_ != nullptr; }

  void operator()() const {
    if (run_) run_(closure_.get());
  }

 private:
  std::shared_ptr<void> closure_;
  void (*run_)(void*) = nullptr;
};

}  // namespace emulator::detail
