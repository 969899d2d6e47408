// Replaces the global allocation functions with ones that count.
#include "support/allocations.hpp"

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
void* take(std::size_t unit, std::size_t bytes) { return std::aligned_alloc(unit, bytes); }
void release(void* memory) { std::free(memory); }
#endif

void* allocate(std::size_t bytes, std::align_val_t boundary) noexcept {
  ++count;
  total += bytes;
  const auto unit = static_cast<std::size_t>(boundary);
  return bytes + unit < bytes ? nullptr : take(unit, (bytes / unit + 1) * unit);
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
