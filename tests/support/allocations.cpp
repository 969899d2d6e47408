// Replaces the global allocation functions with ones that count.
#include "support/allocations.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

#if defined(_WIN32)
#include <malloc.h>
#endif

namespace {

std::atomic<std::size_t> count{0};
std::atomic<std::size_t> total{0};

#if defined(_WIN32)
void* take(std::size_t unit, std::size_t bytes) { return _aligned_malloc(bytes, unit); }
void release(void* memory) { _aligned_free(memory); }
#else
// Not aligned_alloc, whose size must be rounded up, which would hide overruns from a sanitizer.
void* take(std::size_t unit, std::size_t bytes) {
  void* memory = nullptr;
  return posix_memalign(&memory, unit, bytes) == 0 ? memory : nullptr;
}
void release(void* memory) { std::free(memory); }
#endif

void* allocate(std::size_t bytes, std::align_val_t boundary) noexcept {
  // Any stronger order would tie the threads together, and so hide races from a sanitizer.
  count.fetch_add(1, std::memory_order_relaxed);
  total.fetch_add(bytes, std::memory_order_relaxed);
  const auto unit = (std::max)(static_cast<std::size_t>(boundary), sizeof(void*));
  return bytes + unit < bytes ? nullptr : take(unit, (std::max)(bytes, std::size_t{1}));
}

void* checked(void* memory) {
  if (memory == nullptr) throw std::bad_alloc{};
  return memory;
}

constexpr std::align_val_t usual{alignof(std::max_align_t)};

}  // namespace

std::size_t support::allocations() { return count; }
std::size_t support::allocated_bytes() { return total; }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void* operator new(std::size_t bytes) { return checked(allocate(bytes, usual)); }
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  return allocate(bytes, usual);
}
void* operator new(std::size_t bytes, std::align_val_t boundary) {
  return checked(allocate(bytes, boundary));
}
void* operator new(std::size_t bytes, std::align_val_t boundary, const std::nothrow_t&) noexcept {
  return allocate(bytes, boundary);
}

void operator delete(void* memory) noexcept { release(memory); }
void operator delete(void* memory, std::size_t) noexcept { release(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { release(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { release(memory); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
