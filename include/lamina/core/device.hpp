// Devices, and how each one holds memory.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstring>
#include <new>

#include "lamina/core/error.hpp"
#include "lamina/core/platform/compiler.hpp"
#include "lamina/core/platform/memory_hints.hpp"

namespace lamina::inline LAMINA_ISA {

/// The host's processors. The type differs between instruction sets, so the linker refuses a
/// function that takes a model from a file built with another `-march`.
struct Cpu {};

namespace detail {

// A cache line, and the widest packet. It is the same in every build.
inline constexpr std::size_t alignment = 64;

constexpr std::size_t aligned(std::size_t bytes) {
  return (bytes + alignment - 1) / alignment * alignment;
}

// Another device's also has upload(to, host, bytes) and download(host, from, bytes).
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
  template <class T>
  static T* iterator(T* element) {
    return element;
  }
};

}  // namespace detail

namespace concepts {

/// Where tensors live and work runs.
template <class D>
concept Device = requires(std::size_t bytes) {
  { detail::Memory<D>::allocate(bytes) } -> std::same_as<void*>;
};

}  // namespace concepts

namespace detail {

// Copies between devices, one of which is the host if they differ. The host's side is complete when
// this returns.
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
