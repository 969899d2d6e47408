// Defines the `Cpu` device and `Memory<Device>`, through which the library allocates and copies
// memory on any device. A device is an empty type that serves as a template argument. The `Cuda`
// device is in backend/cuda/.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstring>
#include <new>

#include "lamina/core/error.hpp"
#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/platform/memory_hints.hpp"

namespace lamina::inline LAMINA_ISA {

/// `Cpu` is the device that runs on the host's processors. It is a different type for each
/// instruction set, so passing a model between files that were built with different `-march` fails
/// to link.
struct Cpu {};

namespace detail {

// Every allocation is aligned to this many bytes, which is the size of a cache line and of the
// widest SIMD vector. The value does not depend on the instruction set.
inline constexpr std::size_t alignment = 64;

// Rounds `bytes` up to a multiple of the alignment.
constexpr std::size_t aligned(std::size_t bytes) {
  return (bytes + alignment - 1) / alignment * alignment;
}

// Each device specialises this with the functions of `Memory<Cpu>`. Any device but the CPU also has
// `upload(to, host, bytes)` and `download(host, from, bytes)`.
template <class Device>
struct Memory;

template <>
struct Memory<Cpu> {
  LAMINA_NOINLINE static void* allocate(std::size_t bytes) {
    void* memory = ::operator new(bytes, std::align_val_t{alignment}, std::nothrow);
    if (memory == nullptr) fail("out of memory: cannot allocate ", bytes, " bytes");
    prefer_huge_pages(memory, bytes);
    return memory;
  }
  static void release(void* memory) { ::operator delete(memory, std::align_val_t{alignment}); }
  static void zero(void* memory, std::size_t bytes) {
    if (bytes > 0) std::memset(memory, 0, bytes);
  }
  static void copy(void* to, const void* from, std::size_t bytes) {
    if (bytes > 0) std::memmove(to, from, bytes);
  }
  // Returns the iterator that a tensor's `begin()` gives for this address.
  template <class T>
  static T* iterator(T* element) {
    return element;
  }
};

}  // namespace detail

namespace concepts {

/// `Device` accepts a device that holds tensors and runs computations: `Cpu`, or `Cuda` in a build
/// that has it.
template <class D>
concept Device = requires(std::size_t bytes) {
  { detail::Memory<D>::allocate(bytes) } -> std::same_as<void*>;
};

}  // namespace concepts

namespace detail {

// Copies bytes within one device, or between the host and another device. When this returns, any
// host memory has been fully read or written.
template <concepts::Device To, concepts::Device From>
void transfer(void* to, const void* from, std::size_t bytes) {
  if constexpr (std::same_as<To, From>) {
    Memory<To>::copy(to, from, bytes);
  } else if constexpr (std::same_as<From, Cpu>) {
    Memory<To>::upload(to, from, bytes);
  } else {
    Memory<From>::download(to, from, bytes);
  }
}

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
